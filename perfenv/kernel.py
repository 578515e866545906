"""All the Numba plumbing.

A *kernel* is a function of one `Struct` (and at most one float), compiled once. Python calls it
a sample at a time, and compiled loops call the same machine code by its address. The two engines
therefore agree bit for bit, and n problems with m agents need n + m compilations, not n × m.

A `Struct` lends compiled code its arrays and generators without owning them, so no reference is
counted in a loop. This leans on Numba's internals, which is why pyproject.toml bounds its version.
"""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, imputils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_jitable,
    register_model,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_GENERATOR_WORDS = ("state", "next_uint64", "next_uint32", "next_double")
_SIGNATURE = types.float64(types.intp, types.float64)


class CompileError(TypeError):
    """A problem says `compiled = True`, but one of its methods does not compile."""


def helper(function: Function) -> Function:
    """Let kernels call `function`, which stays a plain function for Python."""
    return register_jitable(**_OPTIONS)(function)


class Struct:
    """Named numbers, C-contiguous arrays, generators and structs that kernels use in place."""

    address: int

    def __init__(self, **members: Any) -> None:
        kind = _struct_type(tuple((name, _type_of(value)) for name, value in members.items()))
        words = np.zeros(kind.size, np.int64)
        vars(self).update(_type=kind, _words=words, _reals=words.view(float))
        vars(self).update(address=words.ctypes.data)
        for name, value in members.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        # Only numbers get here: the other members are kept alive as ordinary attributes.
        if name.startswith("_") or name not in self._type.slots:
            raise AttributeError(name)
        kind, slot = self._type.slots[name]
        if kind is types.float64:
            return self._reals.item(slot)
        return bool(self._words[slot]) if kind is types.boolean else self._words.item(slot)

    def __setattr__(self, name: str, value: Any) -> None:
        kind, slot = self._type.slots[name]
        if kind is types.float64:
            self._reals[slot] = value
        elif kind is types.int64 or kind is types.boolean:
            self._words[slot] = value
        elif _type_of(value) is kind:
            words = _words_of(value)
            self._words[slot : slot + len(words)] = words
            vars(self)[name] = value
        else:
            raise TypeError(f"{name} must stay {kind}, got {_type_of(value)}")

    def members(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._type.slots}

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_struct, (self.members(),)


def _rebuild_struct(members: dict[str, Any]) -> Struct:
    # Unpickled arrays may be read-only views of the pickle's own buffer.
    return Struct(
        **{
            name: np.require(value, requirements=["C", "W", "A"])
            if isinstance(value, np.ndarray)
            else value
            for name, value in members.items()
        }
    )


class Kernel:
    """`body(struct)` or `body(struct, x)`, compiled. It returns a float.

    Python calls `kernel.call(struct.address, x)`, and other kernels `invoke(kernel.entry, ...)`.
    """

    def __init__(self, body: Callable[..., float], struct: Struct, owner: type | None = None):
        self.call, self.entry = _compile(body, struct._type, owner)


@intrinsic
def invoke(typing: Any, entry: Any, address: Any, x: Any) -> Any:
    """From compiled code, call the kernel at `entry`, and pass on whatever it raises."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, result, parameters = context.call_conv, _SIGNATURE.return_type, _SIGNATURE.args
        pointer_type = convention.get_function_type(result, parameters).as_pointer()
        callee = builder.inttoptr(arguments[0], pointer_type)
        status, value = convention.call_function(builder, callee, result, parameters, arguments[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return types.float64(types.intp, types.intp, types.float64), emit


def fields_of(problem: Any) -> Struct:
    """The numeric fields of a problem: what its compiled methods get as `self`."""
    names = [field.name for field in dataclasses.fields(problem)]
    members: dict[str, Any] = {}
    for name in names:
        value = getattr(problem, name, None)
        if isinstance(value, int | float | np.integer | np.floating | np.bool_):
            members[name] = value
        elif isinstance(value, tuple | list | np.ndarray):
            with contextlib.suppress(ValueError):  # ragged, so not numeric
                array = np.ascontiguousarray(value)
                if array.dtype.kind in "biuf":
                    members[name] = read_only(array)
    return Struct(**members)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def problem_kernel(
    problem: Any,
    factory: Callable[..., Callable[..., float]],
    names: tuple[str, ...],
    struct: Struct,
) -> Kernel | None:
    """Compile `factory(*methods)` for the methods of `problem` called `names`.

    Returns None for a problem that stays in Python: one that makes no promise to compile, or
    that only inherits the promise and has methods which break it.
    """
    owner: Any = type(problem)
    if not getattr(problem, "compiled", False):
        return None
    methods: list[Any] = []
    try:
        methods += (_method(owner, name, _frozen(getattr(owner, name))) for name in names)
        return Kernel(_problem_body(factory, tuple(methods)), struct, owner)
    except Exception as error:  # Numba's errors share no base class
        if "compiled" not in vars(owner):
            return None
        untyped = (
            name for name, method in zip(names, methods, strict=False) if not method.overloads
        )
        culprit = next(untyped, names[-1])
        raise CompileError(
            f"{owner.__name__}.{culprit} does not compile: {_reason(error)}. Compiled methods can "
            "use NumPy, `rng` and the numeric fields of `self`. Rewrite it so, or set "
            "`compiled = False` to run any Python on the step engine."
        ) from None


def _reason(error: Exception) -> str:
    lines = [re.sub(r"\x1b\[\d+m", "", line).strip() for line in str(error).splitlines()]
    reason = next((line for line in lines if line and not line.startswith("Failed in")), "")
    return re.sub(r"of type Struct\w+", "among the numeric fields", reason)[:160].rstrip(".:")


def _frozen(function: Any) -> tuple[Any, ...]:
    """What Numba bakes into a function, so that changing it in a notebook compiles afresh."""
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    data = [
        np.asarray(value).tobytes()
        for value in values
        if isinstance(value, int | float | np.generic | np.ndarray)
    ]
    data += [repr(value).encode() for value in values if isinstance(value, tuple)]
    helpers = [value.py_func.__code__ for value in values if hasattr(value, "py_func")]
    return function.__code__, _digest(b"".join(data)), *helpers


@functools.cache
def _method(owner: type, name: str, frozen: tuple[Any, ...]) -> Any:
    # A stray index in a user's method must raise, not corrupt memory. Our own are tested.
    return numba.njit(boundscheck=not _is_ours(owner), **_OPTIONS)(getattr(owner, name))


@functools.cache
def _problem_body(factory: Callable[..., Any], methods: tuple[Any, ...]) -> Any:
    return factory(*methods)


@functools.cache
def _compile(body: Any, kind: "_StructType", owner: type | None) -> tuple[Any, int]:
    inner = numba.njit(**_OPTIONS)(body)

    @intrinsic
    def view(typing: Any, address: Any) -> Any:
        return kind(types.intp), lambda context, builder, signature, arguments: arguments[0]

    def with_argument(address: int, x: float) -> float:
        return inner(view(address), x)

    def without_argument(address: int, x: float) -> float:
        return inner(view(address))

    entry = with_argument if body.__code__.co_argcount == 2 else without_argument
    name = (body.__module__, body.__qualname__, owner and owner.__qualname__, kind.name)
    entry.__qualname__ = f"{body.__name__}_{_digest(repr(name).encode())}"
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True)(entry)
    sources = [body] if owner is None else [body, owner]
    if all(map(_is_ours, sources)):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile every time
            dispatcher._cache = _SourceCache(entry, sources)
    with _short_loops():
        call = dispatcher.compile(_SIGNATURE)
    result = dispatcher.overloads[_SIGNATURE.args]
    _KEEP_ALIVE.append(dispatcher)
    return call, result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


_KEEP_ALIVE: list[Any] = []


@contextlib.contextmanager
def _short_loops() -> Iterator[None]:
    """θ has a handful of entries, so a vectorised loop's set-up costs more than it saves."""
    with global_compiler_lock:
        before, numba.config.LOOP_VECTORIZE = numba.config.LOOP_VECTORIZE, False
        try:
            yield
        finally:
            numba.config.LOOP_VECTORIZE = before


def _is_ours(source: Any) -> bool:
    return source.__module__.partition(".")[0] in ("perfenv", "agents")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _package_digest(package: str) -> str:
    folder = Path(inspect.getfile(sys.modules[package])).parent
    return _digest(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


class _SourceCache(caching.FunctionCache):
    """Numba's disk cache with one file to a kernel, valid while the source around it is unchanged.

    The stock cache misses on closures, and goes stale when a callee in another file changes.
    Users' code is never cached, because we cannot know what it depends on.
    """

    def __init__(self, entry: Callable[..., float], sources: list[Any]) -> None:
        super().__init__(entry)
        packages = {source.__module__.partition(".")[0] for source in [entry, *sources]}
        self._cache_file._source_stamp = sorted(map(_package_digest, packages))

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return codegen.magic_tuple()


class _StructType(types.Type):
    """A struct as Numba sees it: the address of a row of 64-bit words."""

    def __init__(self, members: tuple[tuple[str, Any], ...]) -> None:
        self.slots: dict[str, tuple[Any, int]] = {}
        self.size = 0
        for name, kind in members:
            self.slots[name] = kind, self.size
            self.size += (
                len(_GENERATOR_WORDS) if kind is _GENERATOR else 1 + getattr(kind, "ndim", 0)
            )
        super().__init__(f"Struct{_digest(repr(members).encode())}")


_struct_type = functools.cache(_StructType)


@functools.cache
def _array_type(dtype: np.dtype, ndim: int, writeable: bool) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C", readonly=not writeable)


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return _array_type(value.dtype, value.ndim, value.flags.writeable)
    if isinstance(value, bool | np.bool_):
        return types.boolean
    if isinstance(value, int | np.integer):
        return types.int64
    if isinstance(value, float | np.floating):
        return types.float64
    if isinstance(value, np.random.Generator):
        return _GENERATOR
    if isinstance(value, Struct):
        return value._type
    raise TypeError(f"a Struct cannot hold {value!r}")


def _words_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        return value.ctypes.data, *value.shape
    if isinstance(value, Struct):
        return (value.address,)
    interface = value.bit_generator.ctypes
    return tuple(
        ctypes.cast(getattr(interface, name), ctypes.c_void_p).value for name in _GENERATOR_WORDS
    )


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, _WORD)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return struct.slots[name][0] if name in struct.slots else None


def _pointer(builder: Any, address: Any, slot: int, to: Any = _WORD) -> Any:
    words = builder.inttoptr(address, _WORD.as_pointer())
    return builder.bitcast(builder.gep(words, [_WORD(slot)], inbounds=True), to.as_pointer())


@lower_getattr_generic(_StructType)
def _read_member(context: Any, builder: Any, struct: Any, address: Any, name: str) -> Any:
    kind, slot = struct.slots[name]

    def fixed_word(offset: int) -> Any:
        word = builder.load(_pointer(builder, address, slot + offset))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        shape = [fixed_word(1 + axis) for axis in range(kind.ndim)]
        itemsize = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        strides = [itemsize]
        for extent in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        data = builder.inttoptr(fixed_word(0), array.data.type)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
        )
        value = array._getvalue()
    elif kind is _GENERATOR:
        generator = cgutils.create_struct_proxy(kind)(context, builder)
        bits_type = types.NumPyRandomBitGeneratorType("bit_generator")
        bits = cgutils.create_struct_proxy(bits_type)(context, builder)
        for offset, word in enumerate(_GENERATOR_WORDS):
            setattr(bits, word if word == "state" else f"fnptr_{word}", fixed_word(offset))
        generator.bit_generator = bits._getvalue()
        value = generator._getvalue()
    elif isinstance(kind, _StructType):
        value = fixed_word(0)
    elif kind is types.boolean:
        value = builder.trunc(builder.load(_pointer(builder, address, slot)), ir.IntType(1))
    else:
        value = builder.load(_pointer(builder, address, slot, context.get_value_type(kind)))
    return imputils.impl_ret_untracked(context, builder, kind, value)


@lower_setattr_generic(_StructType)
def _write_member(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, slot = signature.args[0].slots[name]
    if kind not in (types.int64, types.float64):
        raise TypeError(f"compiled code cannot assign to '{name}'")
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    builder.store(value, _pointer(builder, arguments[0], slot, value.type))
