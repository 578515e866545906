"""Compiling the methods of a problem."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from perfenv.compiled.cache import digest
from perfenv.compiled.kernels import INLINED, Kernel
from perfenv.compiled.structs import Struct
from perfenv.core.errors import CompileError
from perfenv.core.user_code import is_ours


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
    return function.__code__, digest(b"".join(data)), *helpers


@functools.cache
def _method(owner: type, name: str, frozen: tuple[Any, ...]) -> Any:
    # A stray index in a user's method must raise, not corrupt memory. Our own are tested.
    return numba.njit(boundscheck=not is_ours(owner.__module__), **INLINED)(getattr(owner, name))


@functools.cache
def _problem_body(factory: Callable[..., Any], methods: tuple[Any, ...]) -> Any:
    return factory(*methods)
