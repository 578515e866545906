"""Settings as JSON that changes whenever they do, users' code and data included."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import json
import math
import pickle
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfenv.core.user_code import closed_over, is_ours, is_users, names_in
from perfenv.study.manifest import Json

_SHORT_ARRAY = 64
# Our code that only presents results, so that editing it repeats no run.
_PRESENTATION = ("cli", "live", "study/report")


def digest(description: Json) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


def source_digest() -> str:
    """Of all of perfenv and its agents that a result can depend on."""
    folders = [Path(inspect.getfile(sys.modules[name])).parent for name in ("perfenv", "agents")]
    texts = [
        path.read_text(encoding="utf-8")
        for folder in folders
        for path in folder.rglob("*.py")
        if not any(path.is_relative_to(folder / part) for part in _PRESENTATION)
    ]
    return digest(sorted(texts))


def describe(value: object, within: tuple[int, ...] = ()) -> Json:
    """Our code is described by its name, a library's by its file, and a user's by what it does."""
    return Description(within).of(value)


class Description:
    """The walk over a value and all that it reaches."""

    incidental = frozenset(
        {"_abc_impl", "_np_random", "_np_random_seed", "_cached_spec", "_random_state"}
    )
    """Caches and bookkeeping, which differ between processes and change no result."""

    def __init__(self, within: tuple[int, ...] = ()) -> None:
        self._open = set(within)
        self._code: dict[object, str] = {}
        self._in_code = False

    def of(self, value: object) -> Json:
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            return self._of_code(value)
        if id(value) in self._open:
            return "..."
        self._open.add(id(value))
        described = self._of_data(value)
        self._open.remove(id(value))
        # Code can tell a list from a tuple, and one dtype from another. A setting does not.
        if self._in_code and isinstance(value, list | tuple | dict | set | frozenset):
            return [self.of(type(value)), described]
        if self._in_code and isinstance(value, np.ndarray | np.generic):
            return [str(value.dtype), described]
        return described

    def _of_data(self, value: Any) -> Json:
        match value:
            case float() if not math.isfinite(value):
                return str(value)
            case None | bool() | int() | float() | str():
                return value
            case np.generic():
                return self.of(value.item())
            case np.ndarray() if value.size > _SHORT_ARRAY and not value.dtype.hasobject:
                return f"array{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:24]}"
            case np.ndarray():
                return self.of(value.tolist())
            case pd.DataFrame():
                return self.of([list(value.columns), pd.util.hash_pandas_object(value).to_numpy()])
            case list() | tuple():
                return [self.of(item) for item in value]
            case set() | frozenset():
                return sorted(map(self.of, value), key=repr)
            case dict() | types.MappingProxyType():
                items = [
                    (self.of(k), self.of(item))
                    for k, item in value.items()
                    if k not in self.incidental
                ]
                return items if self._in_code else {str(key): item for key, item in items}
            case Path() | bytes() | np.dtype():
                return str(value)
            case _:
                return self.of(_parts(value))

    def _of_code(self, code: type | types.FunctionType | types.ModuleType) -> str:
        """Each is read once, however many others reach it."""
        if code not in self._code:
            name = code.__name__ if isinstance(code, types.ModuleType) else code.__qualname__
            self._code[code], outer, self._in_code = name, self._in_code, True
            if behaviour := _behaviour(code):
                self._code[code] = f"{name} {digest(self.of(behaviour))}"
            self._in_code = outer
        return self._code[code]


def _behaviour(code: type | types.FunctionType | types.ModuleType) -> list[object]:
    """All that `code` depends on."""
    if isinstance(code, types.ModuleType):
        return [_members(code)] if is_users(code) else []
    if isinstance(code, type):
        if is_users(sys.modules.get(code.__module__)):
            return [type(code), code.__bases__, _members(code)]
        patches = inspect.getmembers_static(code, _is_patch)
        return [*_library_file(code.__module__), *patches]
    cells = closed_over(code)
    if not is_users_function(code):  # though it may wrap one that is
        held = [vars(code)] if "__wrapped__" in vars(code) else cells
        return [*_library_file(code.__globals__.get("__name__", "")), *held]
    names = names_in(code.__code__)
    used = {name: code.__globals__[name] for name in names if name in code.__globals__}
    imported = list(_users_imports(code))
    return [
        code.__code__,
        code.__defaults__,
        code.__kwdefaults__,
        vars(code),
        used,
        imported,
        cells,
    ]


def is_users_function(value: object) -> bool:
    """By where it was written: `functools.wraps` gives a wrapper another's `__module__`."""
    if not isinstance(value, types.FunctionType):
        return False
    return is_users(sys.modules.get(value.__globals__.get("__name__", "")))


def _is_patch(member: object) -> bool:
    return is_users_function(member.fget if isinstance(member, property) else member)


def _members(owner: type | types.ModuleType) -> dict[str, object]:
    return {
        name: member
        for name, member in sorted(vars(owner).items())
        if not name.startswith("__")
        or isinstance(member, types.FunctionType | staticmethod | classmethod)
    }


def _library_file(module: str) -> list[object]:
    """The digest of an installed module's source. Ours has `source_digest`."""
    if is_ours(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return []
    try:
        return [_file_digest(inspect.getfile(sys.modules[module]))]
    except (KeyError, OSError, TypeError):  # it has no file
        return []


@functools.cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path.endswith(".py") else ""


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _users_imports(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The user's modules that `function` imports for itself, and may not have imported yet."""
    for code in _nested(function.__code__):
        for name in _imported_names(code):
            with contextlib.suppress(Exception):  # no module; or the run will meet the same error
                name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
                if name != "__main__" and is_users(_package_of(name)):
                    yield importlib.import_module(name)


def _imported_names(code: types.CodeType) -> Iterator[str]:
    if {"import_module", "__import__"} & set(code.co_names):
        yield from (constant for constant in code.co_consts if isinstance(constant, str))
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            module = "." * level.argval + step.argval
            prefix = f"{module}." if step.argval else module
            yield from (prefix + member for member in members.argval or ())
            yield module


def _package_of(module: str) -> types.ModuleType | None:
    """The top package of `module`, without running a library that nobody has imported."""
    top = module.partition(".")[0]
    if top in sys.modules:
        return sys.modules[top]
    spec = importlib.util.find_spec(top)
    if spec is None or not (spec.origin or ".py").endswith(".py"):
        return None
    return importlib.util.module_from_spec(spec)


def _parts(value: Any) -> object:
    """What an object of any other type is made of."""
    torch = sys.modules.get("torch")
    match value:
        case types.CodeType():
            instructions = value.co_code.hex(), value.co_exceptiontable.hex()
            return [instructions, value.co_consts, value.co_names, value.co_varnames]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return value.func
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return value.__func__
        case np.random.Generator():
            return value.bit_generator.state
        case _ if torch and isinstance(value, torch.Tensor):
            return value.detach().cpu().numpy()
        case _ if torch and isinstance(value, torch.nn.Module):
            return [[_layer(module) for module in value.modules()], dict(value.state_dict())]
    attributes = vars(value) if type(value).__dictoffset__ else {}
    if "__wrapped__" in attributes:  # a cache, or Numba's
        return attributes["__wrapped__"]
    try:
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except (TypeError, pickle.PicklingError):
        return [type(value), attributes]
    if isinstance(reduced, str):
        return reduced
    return [type(value), *reduced[1:3], *(list(items or ()) for items in reduced[3:5])]


def _layer(module: Any) -> list[object]:
    """A torch layer's class, settings and constants. Acting changes its other attributes."""
    kept = int | float | str | tuple | np.ndarray | sys.modules["torch"].Tensor
    plain = {
        name: value
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if isinstance(value, kept) and getattr(value, "grad_fn", None) is None
    }
    return [type(module), plain | {"training": None}]
