"""Functions of one `Struct` (and at most one float), compiled once.

Python calls a kernel a sample at a time, and compiled loops call the same machine code by its
address. The two engines therefore agree bit for bit, and n problems with m agents need n + m
compilations, not n × m.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import cgutils, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import (
    intrinsic,
    register_jitable,
)

from perfenv.compiled.cache import SourceCache, digest
from perfenv.compiled.linking import optimising_once
from perfenv.compiled.structs import DEBUGGING, Struct, StructType
from perfenv.core.user_code import is_ours

Function = TypeVar("Function", bound=Callable[..., Any])

INLINED = {
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
HELPERS: set[Callable[..., Any]] = set()
_SIGNATURE = types.float64(types.intp, types.float64)


def helper(function: Function) -> Function:
    """Let kernels call `function`, which stays a plain function for Python."""
    HELPERS.add(function)
    return register_jitable(**INLINED)(function)


def is_left_out(argument: Any) -> bool:
    return not isinstance(argument, types.Type) or isinstance(
        argument, types.Omitted | types.NoneType
    )


def function_from(source: str, names: dict[str, Any]) -> Callable[..., Any]:
    """The one function that `source` defines. Numba needs code written out for each signature."""
    defined: dict[str, Any] = {}
    exec(source, {"__name__": __name__} | names, defined)
    (function,) = defined.values()
    function.__qualname__ += digest(source.encode())
    return function


class Kernel:
    """`body(struct)` or `body(struct, x)`, compiled. It returns a float.

    Python calls `kernel.call(struct.address, x)`, and other kernels `invoke(kernel.entry, ...)`.
    """

    def __init__(self, body: Callable[..., float], struct: Struct, owner: type | None = None):
        self.call: Callable[[int, float], float]
        self.call, self.entry = (
            _interpret(body) if DEBUGGING else _compile(body, struct._type, owner)
        )


@functools.cache
def _interpret(body: Callable[..., float]) -> tuple[Callable[[int, float], float], int]:
    def call(address: int, x: float) -> float:
        with np.errstate(all="ignore"):
            return float(body(*(Struct.at(address), np.float64(x))[: body.__code__.co_argcount]))

    _KEEP_ALIVE.append(call)
    return call, len(_KEEP_ALIVE)


def _invoke_interpreted(entry: int, address: int, x: float) -> float:
    return _KEEP_ALIVE[entry - 1](address, x)


@intrinsic
def _invoke_compiled(typing: Any, entry: Any, address: Any, x: Any) -> Any:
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


invoke = _invoke_interpreted if DEBUGGING else _invoke_compiled


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        # It gives generators their methods, and is too slow to import for a kernel that is cached.
        importlib.import_module("perfenv.compiled.choices")
        self.state.typingctx.refresh()
        return super().compile_extra(function)


@functools.cache
def _compile(body: Any, kind: "StructType", owner: type | None) -> tuple[Any, int]:
    inner = numba.njit(**INLINED)(body)

    @intrinsic
    def view(typing: Any, address: Any) -> Any:
        return kind(types.intp), lambda context, builder, signature, arguments: arguments[0]

    def with_argument(address: int, x: float) -> float:
        return inner(view(address), x)

    def without_argument(address: int, x: float) -> float:
        return inner(view(address))

    entry = with_argument if body.__code__.co_argcount == 2 else without_argument
    name = (body.__module__, body.__qualname__, owner and owner.__qualname__, kind.name)
    entry.__qualname__ = f"{body.__name__}_{digest(repr(name).encode())}"
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, pipeline_class=_Compiler)(
        entry
    )
    sources = [body] if owner is None else [body, owner]
    if all(is_ours(source.__module__) for source in sources):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile every time
            dispatcher._cache = SourceCache(entry, sources)
    with _short_loops(), optimising_once(), _interruptible():
        call = dispatcher.compile(_SIGNATURE)
    result = dispatcher.overloads[_SIGNATURE.args]
    _KEEP_ALIVE.append(dispatcher)
    return call, result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


_KEEP_ALIVE: list[Any] = []


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """LLVM calls back into Python, which drops a KeyboardInterrupt raised there. Raise it again."""
    dropped, report = [], sys.unraisablehook

    def note(unraisable: Any) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            dropped.append(unraisable)
        else:
            report(unraisable)

    sys.unraisablehook = note
    try:
        yield
    finally:
        sys.unraisablehook = report
        if dropped:
            raise KeyboardInterrupt from None


@contextlib.contextmanager
def _short_loops() -> Iterator[None]:
    """θ has a handful of entries, so a vectorised loop's set-up costs more than it saves."""
    with global_compiler_lock:
        before, numba.config.LOOP_VECTORIZE = numba.config.LOOP_VECTORIZE, False
        try:
            yield
        finally:
            numba.config.LOOP_VECTORIZE = before
