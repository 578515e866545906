"""Compiling a user's function as it was written.

One pass is added to Numba's own, with the rules of `rewriting.py`. It works from bytecode, so it
needs no source file, and errors keep the user's lines.
"""

import sys
from types import FunctionType
from typing import Any

import numba
from numba.core import compiler, interpreter, ir, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from perfenv.compiled import idioms
from perfenv.compiled.kernels import HELPERS, INLINED
from perfenv.compiled.reach import is_library
from perfenv.compiled.rewriting import Rewriter
from perfenv.core.user_code import is_ours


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

    def dispatchers(self) -> list[tuple[FunctionType, Dispatcher]]:
        return [(dispatcher.py_func, dispatcher) for dispatcher in self._done.values()]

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
        Rewriter(state, state.translator.translated, state.translator.packages).rewrite()
        state.typingctx.refresh()  # it may have made new intrinsics
        state.targetctx.refresh()
        return True
