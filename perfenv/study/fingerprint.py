"""Settings as JSON that changes whenever they do, users' code and data included."""

import functools
import hashlib
import json
import math
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfenv.core.user_code import is_users

_SHORT_ARRAY = 64
# Caches and bookkeeping, which differ between processes and change no result.
_INCIDENTAL = {"_abc_impl", "_np_random", "_np_random_seed", "_cached_spec", "_random_state"}


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


def describe(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A library's code is described by its name, and a user's by a digest of what it does."""
    if id(value) in within:
        return "..."
    each = functools.partial(describe, within=(*within, id(value)))
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return each(value.item())
        case np.ndarray() if value.size > _SHORT_ARRAY and not value.dtype.hasobject:
            return f"array{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:24]}"
        case np.ndarray():
            return each(value.tolist())
        case pd.DataFrame():
            return each([list(value.columns), pd.util.hash_pandas_object(value).to_numpy()])
        case list() | tuple():
            return [each(item) for item in value]
        case set() | frozenset():
            return sorted(map(each, value), key=repr)
        case dict():
            return {str(key): each(item) for key, item in value.items() if key not in _INCIDENTAL}
        case Path() | bytes() | np.dtype():
            return str(value)
        case types.ModuleType():
            return each(_public(value)) if is_users(value) else value.__name__
        case type() | types.FunctionType():
            if not is_users(sys.modules.get(value.__module__)):
                return value.__qualname__
            return f"{value.__qualname__} {digest(each(_behaviour(value)))}"
        case types.CodeType():
            return each([value.co_code.hex(), value.co_consts, value.co_names])
        case _:
            return each(_parts(value))


def _public(owner: Any) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(owner).items()
        if not name.startswith("__") or isinstance(member, types.FunctionType)
    }


def _behaviour(value: Any) -> Any:
    if isinstance(value, type):
        return [value.__bases__, _public(value)]
    used = {
        name: value.__globals__[name] for name in _names(value.__code__) & value.__globals__.keys()
    }
    # A module that the function imports for itself is not among its globals.
    imported = _names(value.__code__) - {"__main__"}
    used |= {name: sys.modules[name] for name in imported if is_users(sys.modules.get(name))}
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]


def _names(code: types.CodeType) -> set[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _parts(value: Any) -> Any:
    for attribute in ("py_func", "__wrapped__", "fget", "__func__"):  # wrappers of functions
        if hasattr(type(value), attribute) or attribute in getattr(value, "__dict__", ()):
            return [getattr(value, attribute), getattr(value, "__self__", None)]
    if isinstance(value, functools.cached_property):
        return value.func
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if hasattr(type(value), "state_dict"):  # a torch network
        return {name: tensor.cpu().numpy() for name, tensor in value.state_dict().items()}
    try:
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except (TypeError, pickle.PicklingError):
        return type(value)
    if isinstance(reduced, str):
        return reduced
    return [type(value), *reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
