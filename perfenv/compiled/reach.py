"""All the code and the constants that a problem's methods reach.

Numba bakes a global's value into machine code, so that code may be used again only while all of
these are the same.
"""

import dataclasses
import enum
import functools
import sys
import sysconfig
import weakref
from collections.abc import Hashable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher

from perfenv.compiled.cache import digest
from perfenv.core.user_code import closed_over, is_ours, names_in

METHODS = ("transition", "observe", "loss", "loss_gradient")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_LONG = 100
_MOST_BYTES_BAKED_IN = 10**6  # Numba reads a larger array where it lies, and so sees its edits
_PLAIN = (int, float, complex, str, bytes, range, slice, np.generic)
_STANDARD = sysconfig.get_path("stdlib")
_CHECKED: weakref.WeakKeyDictionary[Dispatcher, Hashable] = weakref.WeakKeyDictionary()


class Reach:
    """What `methods` of a problem reach.

    Attributes:
        names: Every global and attribute name in that code.
        is_ours: Whether none of it is a user's.
        tables: The arrays and long lists among its constants.
    """

    def __init__(self, problem: object, methods: tuple[str, ...] = METHODS) -> None:
        self.names, self.is_ours = set(methods), True
        self.packages = frozenset(cls.__module__.partition(".")[0] for cls in type(problem).__mro__)
        self._found: list[Hashable] = []
        self.tables: list[object] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._holders: set[int] = set()
        self._unread: list[tuple[Mapping[str, object], set[str]]] = []
        self._jitted: list[Dispatcher] = []
        self._add_holder(problem)
        # An attribute is read once some function names it, and may lead to more functions.
        while news := [
            (space, done, name)
            for space, done in self._unread
            for name in sorted((space.keys() & self.names) - done)
        ]:
            for space, done, name in news:
                done.add(name)
                self._found.append(name)
                self._add(space[name])

    @functools.cached_property
    def key(self) -> tuple[Hashable, ...]:
        """Equal to another's only if the same machine code would do for both."""
        return *self._found, *map(_table_key, self.tables)

    @property
    def has_jitted_helpers(self) -> bool:
        return bool(self._jitted)

    def check_users_jitted_helpers(self) -> None:
        """Make them check indices and see today's globals, also when Python calls them."""
        if all(_CHECKED.get(helper) == self.key for helper in self._jitted):
            return
        for helper in reversed(self._jitted):  # callees first
            _CHECKED[helper] = self.key
            helper.targetoptions["boundscheck"] = True
            helper._cache = NullCache()
            if helper._can_compile:
                helper._reset_overloads()
            else:
                helper.recompile()

    def _add_holder(self, holder: object) -> None:
        """The problem, or a record among its fields. Its numbers are not baked in."""
        if id(holder) in self._holders:
            return
        self._holders.add(id(holder))
        if isinstance(holder, dict):
            values = list(holder.values())
        else:
            for cls in type(holder).__mro__[:-1]:
                self._add(cls)
            values = list(holder) if isinstance(holder, tuple) else _attributes(holder)
        for value in values:
            if isinstance(value, FunctionType | Dispatcher):
                self._add(value)
            elif not isinstance(value, type) and (
                isinstance(value, dict)
                or dataclasses.is_dataclass(value)
                or (isinstance(value, tuple) and hasattr(value, "_fields"))
            ):
                self._add_holder(value)

    def _add(self, value: Any) -> None:
        if value is None or isinstance(value, _PLAIN):
            self._found.append(repr(value))
        elif id(value) in self._seen:
            self._found.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            for inner in self._parts(value):
                self._add(inner)

    def _parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, np.ndarray) or _is_long_table(value):
            self._found.append("a table")
            self.tables.append(value)  # read only if the key is asked for, as it may be large
        elif isinstance(value, tuple | list):
            yield from (type(value), len(value), *value)
            if isinstance(value, list):  # it is compiled as one array, and so copied however large
                yield from (digest(row.tobytes()) for row in value if isinstance(row, np.ndarray))
        elif isinstance(value, dict):
            yield from (len(value), *value, *value.values())
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, Dispatcher):
            if not is_library(value.py_func, self.packages):
                self._jitted.append(value)
            yield value.py_func
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, ModuleType):
            self._found.append(value.__name__)
            self._unread.append((vars(value), set()))
        elif not hasattr(value, "__dict__") or is_library(value, self.packages):
            self._found.append(_Identity(value))
        else:
            self._unread.append((vars(value), set()))
            if isinstance(value, enum.Enum):
                yield value.name
            if isinstance(value, type):
                self._found.append(value)
                self.is_ours &= is_ours(value.__module__)
                yield from value.__bases__
            else:
                yield type(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        if is_library(function, self.packages):
            self._found.append(_Identity(function))
            return
        self._found.append(function.__code__)
        self.is_ours &= is_ours(function.__module__ or "")
        if (function.__module__ or "").startswith(("perfenv.compiled", "perfenv.core")):
            return
        names = names_in(function.__code__)
        self.names.update(names)
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from (function.__globals__[name] for name in names if name in function.__globals__)
        yield from closed_over(function)


class _Identity:
    """Equal to another only if both hold the very same object, whatever its own `==` does."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def _table_key(table: Any) -> Hashable:
    if isinstance(table, np.ndarray) and table.nbytes > _MOST_BYTES_BAKED_IN:
        return _Identity(table), table.ctypes.data, table.dtype, table.shape, table.strides
    array = np.asarray(table)
    return array.dtype, array.shape, digest(array.tobytes())


def _attributes(holder: Any) -> list[object]:
    if hasattr(holder, "__dict__"):
        return list(vars(holder).values())
    return [getattr(holder, field.name, None) for field in dataclasses.fields(holder)]


def _is_long_table(value: object) -> bool:
    if not (isinstance(value, tuple | list) and len(value) > _LONG):
        return False
    return set(map(type, value)) <= {int, float}


def is_library(value: object, packages: frozenset[str]) -> bool:
    """Whether a function, class or module is an installed library's, other than `packages`."""
    if isinstance(value, FunctionType):
        module, file = value.__module__ or "", value.__code__.co_filename
    elif isinstance(value, ModuleType | type):
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        if module in ("abc", "types") and not hasattr(sys.modules[module], value.__name__):
            return isinstance(value, ModuleType)  # a class made by a call is put down to these
    else:
        return callable(value) and is_library(type(value), packages)
    return _is_installed(module, file, packages)


@functools.lru_cache(4096)
def _is_installed(module: str, file: str, packages: frozenset[str]) -> bool:
    package = module.partition(".")[0]
    if package in ("builtins", "abc") or package in sys.builtin_module_names:
        return True
    installed = file.startswith(_STANDARD) or any(folder in file for folder in _LIBRARY_FOLDERS)
    return installed and package not in packages
