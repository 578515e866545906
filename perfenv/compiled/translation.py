"""Compiling a user's function as it was written.

A pass over Numba's intermediate form turns calls of methods and plain functions into calls of
their own translations, dicts and dataclasses into records, and idioms into their compiled forms.
It works from bytecode, so it needs no source file, and errors keep the user's lines.
"""

import copy
import dataclasses
import enum
import inspect
import operator
import sys
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import compiler, interpreter, ir, ir_utils, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from perfenv.compiled import idioms, records
from perfenv.compiled.kernels import HELPERS, INLINED
from perfenv.compiled.reach import is_library
from perfenv.compiled.records import Cell, Record, refuse
from perfenv.compiled.structs import StructType
from perfenv.core.problem import declared, rng_parameter
from perfenv.core.user_code import is_ours


def observed(problem: object, state: Any, rng: np.random.Generator) -> Any:
    """The sample of `state`, whichever `observe` the problem has. Compiled code may call it."""
    observe = declared(problem).observe
    return state if observe is None else observe(state, rng)


class Translator:
    """Makes each function that some methods reach a Numba function, once."""

    def __init__(self, packages: frozenset[str]) -> None:
        self.packages = packages
        self.failures: list[tuple[Exception, Any]] = []
        """Each with the code that was being compiled, the innermost first."""
        self._done: dict[object, Dispatcher] = {}
        self._pipeline = type("Pipeline", (_Pipeline,), {"translator": self})

    def translated(self, value: Any) -> Any:
        """What compiled code should use in place of `value`."""
        special = sys.modules.get("scipy.special")
        for name, substitute in idioms.SCIPY_SPECIAL.items():
            if special and value is getattr(special, name):
                return substitute
        jitted = isinstance(value, Dispatcher)
        function = value.py_func if jitted else value
        if not isinstance(function, FunctionType) or is_library(function, self.packages):
            return value
        if jitted and not value._can_compile:  # its signatures convert its arguments
            return value
        if (
            not jitted
            and function not in HELPERS
            and function in cpu_target.typing_context._globals
        ):
            return value
        if value not in self._done:
            # A stray index in a user's code must raise, not corrupt memory. Our own are tested.
            options = INLINED | {"boundscheck": not is_ours(function.__module__ or "")}
            if jitted:
                options["error_model"] = value.targetoptions.get("error_model", "python")
                options["fastmath"] = value.targetoptions.get("fastmath", False)
            self._done[value] = numba.njit(pipeline_class=self._pipeline, **options)(function)
        return self._done[value]

    def forget_failures(self) -> None:
        """Numba remembers a failure and raises it again, which would pass `failures` by."""
        self.failures.clear()
        for dispatcher in self._done.values():
            dispatcher._compiler._failed_cache.clear()


class _Pipeline(compiler.CompilerBase):
    translator: Translator

    def define_pipelines(self) -> list[Any]:
        self.state.translator = self.translator
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes[0] = _ReadBytecode, "reading bytecode"
        passes.add_pass_after(_Translate, untyped_passes.InlineClosureLikes)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: FunctionType) -> Any:
        try:
            return super().compile_extra(function)
        except Exception as error:
            self.translator.failures.append((error, function.__code__))
            raise


class _Interpreter(interpreter.Interpreter):
    def op_DICT_UPDATE(self, inst: Any, target: str, value: str, updatevar: str, res: str) -> None:
        """{**other} as a call of `update`. Numba's own allows only dicts written out."""
        self.store(ir.Expr.getattr(self.get(target), "update", self.loc), updatevar)
        self.store(ir.Expr.call(self.get(updatevar), [self.get(value)], (), self.loc), res)


@register_pass(mutates_CFG=True, analysis_only=False)
class _ReadBytecode(untyped_passes.TranslateByteCode):
    _name = "perfenv_read_bytecode"

    def run_pass(self, state: Any) -> bool:
        state["func_ir"] = _Interpreter(state["func_id"]).interpret(state["bc"])
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Translate(FunctionPass):
    _name = "perfenv_translate"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        _Rewriter(state).rewrite()
        state.typingctx.refresh()  # it may have made new intrinsics
        state.targetctx.refresh()
        return True


class _Instance(NamedTuple):
    """What is known of a variable that holds a struct or a record."""

    cls: type
    kind: Any = None


class _Attribute(NamedTuple):
    """An attribute that has been looked up, perhaps to be called."""

    of: ir.Var
    name: str
    statement: ir.Assign
    method: Any = None


class _Rewriter:
    def __init__(self, state: Any) -> None:
        self._ir, self._argument_types = state.func_ir, state.args
        self._function: FunctionType = state.func_id.func
        self._translator: Translator = state.translator
        self._definitions = ir_utils.build_definitions(self._ir.blocks)
        self._constants: dict[str, Any] = {}
        self._instances: dict[str, _Instance] = {}
        self._attributes: dict[str, _Attribute] = {}
        self._body: list[Any] = []

    def rewrite(self) -> None:
        for label in ir_utils.find_topo_order(self._ir.blocks):
            self._block = block = self._ir.blocks[label]
            self._body = []
            for statement in block.body:
                self._loc = statement.loc
                try:
                    rewritten = self._statement(statement)
                except numba.core.errors.TypingError as error:
                    raise numba.core.errors.TypingError(error.msg, loc=self._loc) from None
                self._body.append(rewritten)
            block.body = [kept for kept in self._body if not isinstance(kept, ir.Del)]
        self._ir._definitions = ir_utils.build_definitions(self._ir.blocks)
        numba.core.postproc.PostProcessor(self._ir).run()

    def _statement(self, statement: Any) -> Any:
        if isinstance(statement, ir.SetAttr):
            changes = self._record(dict, {statement.attr: statement.value})
            return self._assign(self._update(statement.target, self._variable(changes)))
        if isinstance(statement, ir.SetItem) and (key := self._text(statement.index)):
            changes = self._record(dict, {key: statement.value})
            return self._assign(self._update(statement.target, self._variable(changes)))
        if isinstance(statement, ir.Assign):
            statement.value = self._expression(statement)
            self._learn(statement.target.name, statement.value)
        return statement

    def _learn(self, name: str, value: Any) -> None:
        """Note what a variable holds. A constant is known only if nothing else is assigned."""
        once = len(self._definitions[name]) == 1
        if isinstance(value, ir.Arg):
            self._note_instance(name, self._argument_types[value.index])
        elif isinstance(value, ir.Var):
            if value.name in self._instances:
                self._instances[name] = self._instances[value.name]
            if once and value.name in self._constants:
                self._constants[name] = self._constants[value.name]
            if once and value.name in self._attributes:
                self._attributes[name] = self._attributes[value.name]

    def _note_instance(self, name: str, kind: Any) -> None:
        if isinstance(kind, StructType) and kind.origin is not None:
            self._instances[name] = _Instance(kind.origin.cls, kind)
        elif isinstance(kind, Record | Cell):
            self._instances[name] = _Instance(kind.record.instance_class, kind)

    def _expression(self, statement: ir.Assign) -> Any:
        value, target = statement.value, statement.target.name
        if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
            return self._constant(target, value.value, value)
        match _operation(value):
            case "getattr":
                return self._attribute(statement)
            case "getitem" if isinstance(table := self._constants.get(value.value.name), dict):
                if (key := self._text(value.index)) in table:
                    return self._constant(target, table[key])
            case "getitem" if self._is_struct(value.value) and (key := self._text(value.index)):
                statement.value = ir.Expr.getattr(value.value, key, self._loc)
                return self._attribute(statement)
            case "call" if value.vararg is None and value.varkwarg is None:
                return self._call(target, value) or value
            case "build_map":
                keys = [self._text(key) for key, _ in value.items]
                if all(keys) and (keys or self._is_filled_by_name(target)):
                    return self._record(
                        dict, dict(zip(keys, dict(value.items).values(), strict=True))
                    )
            case "binop" | "inplace_binop" if not is_ours(self._function.__module__ or ""):
                return self._arithmetic(value)
        return value

    def _constant(self, target: str, value: Any, original: Any = None) -> Any:
        if len(self._definitions[target]) == 1:
            self._constants[target] = value
        if value is None or type(value) in (bool, int, float, str):
            return ir.Const(value, self._loc)
        if self._is_namespace(value) or any(value is own for own in _REWRITTEN):
            return ir.Global(getattr(original, "name", "constant"), None, self._loc)
        if isinstance(value, list):
            value = np.array(value)
        translated = self._translator.translated(value)
        if original is not None and translated is original.value:
            return original
        return ir.Global(getattr(value, "__name__", "constant"), translated, self._loc)

    def _is_namespace(self, value: object) -> bool:
        """Whether it is only there to be looked into or called, which this pass does."""
        if isinstance(value, type):
            return dataclasses.is_dataclass(value) or (
                not issubclass(value, enum.Enum | BaseException)
                and not hasattr(value, "class_type")  # a jitclass
                and not is_library(value, self._translator.packages)
            )
        if isinstance(value, dict):
            return True
        plain = not (callable(value) or isinstance(value, ModuleType | enum.Enum | tuple))
        return plain and hasattr(value, "__dict__")

    def _attribute(self, statement: ir.Assign) -> Any:
        value, target = statement.value, statement.target.name
        holder, name = value.value, value.attr
        self._attributes[target] = _Attribute(holder, name, statement)
        known = self._constants.get(holder.name)
        if isinstance(known, _Super):
            return self._method(statement, known.instance, known.cls, known.after) or value
        if isinstance(known, ModuleType) or self._is_namespace(known):
            if not hasattr(known, name):
                return value
            del self._attributes[target]
            return self._constant(target, getattr(known, name))
        if (instance := self._instances.get(holder.name)) is None:
            return value
        if isinstance(instance.kind, StructType):
            if name in (constants := dict(instance.kind.origin.constants)):  # type: ignore[union-attr]
                del self._attributes[target]
                return self._constant(target, constants[name])
            if name in instance.kind.slots:
                self._note_instance(target, instance.kind.slots[name][0])
                return value
        elif instance.kind is not None:
            self._note_instance(target, instance.kind.record.by_name.get(name))
        return self._method(statement, holder, instance.cls) or value

    def _method(
        self, statement: ir.Assign, holder: ir.Var, cls: type, after: type | None = None
    ) -> Any:
        name, target = statement.value.attr, statement.target.name
        bases = cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]
        member = next((vars(base)[name] for base in bases if name in vars(base)), None)
        if isinstance(member, staticmethod):
            del self._attributes[target]
            return self._constant(target, member.__func__)
        if isinstance(member, property):
            return self._calling(self._translator.translated(member.fget), holder)
        if isinstance(member, FunctionType) and name != "_replace":
            self._attributes[target] = _Attribute(holder, name, statement, member)
            return ir.Global(name, self._translator.translated(member), self._loc)
        return None

    def _call(self, target: str, call: Any) -> Any:
        arguments, named = list(call.args), dict(call.kws)
        if (attribute := self._attributes.get(call.func.name)) is not None:
            if attribute.method is not None:
                return ir.Expr.call(call.func, [attribute.of, *arguments], call.kws, self._loc)
            if rewritten := self._library_method(target, attribute, arguments, named):
                attribute.statement.value = ir.Const(None, self._loc)
            return rewritten
        function = self._constants.get(call.func.name)
        if function is super and not arguments:
            own = ir.Var(self._block.scope, self._ir.arg_names[0], self._loc)
            cells = zip(
                self._function.__code__.co_freevars, self._function.__closure__ or (), strict=True
            )
            after = dict(cells)["__class__"].cell_contents
            self._constants[target] = _Super(own, self._instances[own.name].cls, after)
            return ir.Const(None, self._loc)
        if function is observed:
            return self._observe(*arguments)
        if function is dataclasses.replace or (function is dict and arguments):
            return self._replace(target, arguments[0], named)
        if function is dict and named:
            return self._record(dict, named)
        if function is copy.copy:
            return self._calling(idioms.copied, *arguments)
        if function is np.clip and len(arguments) == 3 and not named:
            return self._calling(idioms.clip, *arguments)
        if function is np.mean and len(arguments) + len(named) == 2:
            return self._calling(idioms.mean, *arguments, **named)
        if isinstance(function, type) and self._is_namespace(function):
            self._instances[target] = _Instance(function)
            return self._construct(function, arguments, named)
        return None

    def _library_method(
        self, target: str, attribute: _Attribute, arguments: list[ir.Var], named: dict[str, ir.Var]
    ) -> Any:
        holder = attribute.of
        match attribute.name, len(arguments) + len(named):
            case "_replace", _:
                return self._replace(target, holder, named)
            case "copy", 0:
                return self._calling(idioms.copied, holder)
            case "mean", 1:
                return self._calling(idioms.mean, holder, *arguments, **named)
            case "update", _:
                return self._update(
                    holder, arguments[0] if arguments else self._variable(self._record(dict, named))
                )
        return None

    def _observe(self, problem: ir.Var, state: ir.Var, rng: ir.Var) -> Any:
        observe = getattr(self._instances[problem.name].cls, "observe", None)
        if observe is None:
            return state
        named = {name: rng} if (name := rng_parameter(observe, 2)) else {}
        return self._calling(self._translator.translated(observe), problem, state, **named)

    def _replace(self, target: str, record: ir.Var, named: dict[str, ir.Var]) -> Any:
        if instance := self._instances.get(record.name):
            _require_no_post_init(instance.cls)
            self._instances[target] = instance
        return self._calling(records.merged, record, self._variable(self._record(dict, named)))

    def _construct(self, cls: type, arguments: list[ir.Var], named: dict[str, ir.Var]) -> Any:
        if not (dataclasses.is_dataclass(cls) or issubclass(cls, tuple)):
            refuse(f"it builds a {cls.__name__}. Make that a dataclass or a NamedTuple")
        _require_no_post_init(cls)
        given = inspect.signature(cls).bind(*arguments, **named).arguments
        members = {}
        for name in getattr(cls, "_fields", None) or [f.name for f in dataclasses.fields(cls)]:
            if name not in given:
                given[name] = self._variable(
                    ir.Global(name, default := _default(cls, name), self._loc)
                )
                if isinstance(default, np.ndarray):  # a constant array is read-only
                    given[name] = self._variable(self._calling(idioms.copied, given[name]))
            members[name] = given[name]
        return self._record(cls, members)

    def _arithmetic(self, value: Any) -> Any:
        if value.fn is operator.pow:
            exponent = self._constants.get(value.rhs.name)
            if isinstance(exponent, int | float) and exponent >= 0:
                return value
            made = (self._definitions[value.rhs.name] or [None])[-1]
            negated = _operation(made) == "unary" or isinstance(exponent, int)
            power = idioms.negative_power if negated else idioms.power
            return self._calling(power, value.lhs, value.rhs)
        if value.op == "inplace_binop":
            value.rhs = self._variable(self._calling(idioms.apart, value.lhs, value.rhs))
        return value

    def _update(self, record: ir.Var, changes: ir.Var) -> Any:
        """A record that this function made is a value, so its variable takes the changed one."""
        if all(self._is_borrowed(value) for value in self._definitions[record.name]):
            return self._calling(records.update, record, changes)
        self._body.append(
            ir.Assign(self._calling(records.updated, record, changes), record, self._loc)
        )
        return ir.Const(None, self._loc)

    def _is_borrowed(self, value: Any) -> bool:
        if isinstance(value, ir.Var):
            named = not value.name.startswith("$")
            return named or all(map(self._is_borrowed, self._definitions[value.name]))
        return isinstance(value, ir.Arg) or _operation(value) in ("getattr", "getitem")

    def _is_filled_by_name(self, name: str) -> bool:
        """Whether an empty dict is the start of {**other} or is given only keys written out."""
        statements = [statement for block in self._ir.blocks.values() for statement in block.body]
        assigned = [s for s in statements if isinstance(s, ir.Assign)]
        names = {name} | {
            s.target.name for s in assigned if isinstance(s.value, ir.Var) and s.value.name == name
        }
        keys = [s.index for s in statements if isinstance(s, ir.SetItem) and s.target.name in names]
        return all(isinstance(self._definitions[key.name][0], ir.Const) for key in keys) and all(
            isinstance(self._definitions[key.name][0].value, str) for key in keys
        )

    def _is_struct(self, variable: ir.Var) -> bool:
        return isinstance(self._instances.get(variable.name, _Instance(object)).kind, StructType)

    def _text(self, variable: ir.Var) -> str | None:
        value = self._constants.get(variable.name)
        return value if isinstance(value, str) else None

    def _record(self, cls: type, members: dict[Any, ir.Var]) -> Any:
        values = self._variable(ir.Expr.build_tuple(list(members.values()), self._loc))
        return self._calling(records.maker(cls, tuple(members)), values)

    def _calling(self, function: Any, /, *arguments: ir.Var, **named: ir.Var) -> Any:
        callee = self._variable(ir.Global("translated", function, self._loc))
        return ir.Expr.call(callee, list(arguments), list(named.items()), self._loc)

    def _assign(self, value: Any) -> ir.Assign:
        name = ir_utils.mk_unique_var("$translated")
        return ir.Assign(value, self._block.scope.redefine(name, self._loc), self._loc)

    def _variable(self, value: Any) -> ir.Var:
        self._body.append(statement := self._assign(value))
        return statement.target


class _Super(NamedTuple):
    instance: ir.Var
    cls: type
    after: type


_REWRITTEN = (super, dataclasses.replace, copy.copy, observed)


def _operation(value: object) -> str | None:
    return value.op if isinstance(value, ir.Expr) else None


def _require_no_post_init(cls: type) -> None:
    if hasattr(cls, "__post_init__"):
        refuse(f"it builds a {cls.__name__}, which has __post_init__. Move that work to a function")


def _default(cls: Any, name: str) -> object:
    if not dataclasses.is_dataclass(cls):
        return cls._field_defaults[name]
    field = cls.__dataclass_fields__[name]
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )
