"""All the code and the constants that a problem's methods reach.

Numba bakes a global's value into machine code, so that code may be used again only while all of
these are the same.
"""

import dataclasses
import functools
import sys
import sysconfig
import weakref
from collections.abc import Hashable, Iterator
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
_STANDARD = sysconfig.get_path("stdlib")
_CHECKED: weakref.WeakKeyDictionary[Dispatcher, Hashable] = weakref.WeakKeyDictionary()


class Reach:
    """What `methods` of a problem reach.

    Attributes:
        names: Every global and attribute name in that code.
        is_ours: Whether none of it is a user's.
    """

    def __init__(self, problem: object, methods: tuple[str, ...] = METHODS) -> None:
        self.names, self.is_ours = set(methods), True
        self.packages = frozenset(cls.__module__.partition(".")[0] for cls in type(problem).__mro__)
        self._found: list[Hashable] = []
        self._tables: list[object] = []
        self._seen: dict[int, object] = {}
        self._unread: list[tuple[object, set[str]]] = []
        self._jitted: list[Dispatcher] = []
        self._add_holder(problem)
        # An attribute is read once some function names it, and may lead to more functions.
        while news := [(h, done, n) for h, done in self._unread for n in sorted(self.names - done)]:
            for holder, done, name in news:
                done.add(name)
                self._add_attribute(holder, name)

    @functools.cached_property
    def key(self) -> tuple[Hashable, ...]:
        """Equal to another's only if the same machine code would do for both."""
        tables = (np.asarray(table) for table in self._tables)
        return *self._found, *(f"{t.dtype}{t.shape}{digest(t.tobytes())}" for t in tables)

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
        """The problem, or a dataclass among its fields. Its numbers are not baked in."""
        for cls in type(holder).__mro__[:-1]:
            self._add(cls)
        for value in getattr(holder, "__dict__", {}).values():
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                self._add_holder(value)
            elif isinstance(value, FunctionType | Dispatcher):
                self._add(value)

    def _add_attribute(self, holder: object, name: str) -> None:
        if name in vars(holder):
            self._found.append(name)
            self._add(vars(holder)[name])

    def _add(self, value: Any) -> None:
        if value is None or isinstance(value, int | float | str | np.generic):
            self._found.append(repr(value))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            for inner in self._parts(value):
                self._add(inner)

    def _parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, np.ndarray) or _is_long_table(value):
            self._tables.append(value)  # read only if the key is asked for, as it may be large
        elif isinstance(value, tuple | list):
            yield from (len(value), *value)
        elif isinstance(value, dict):
            yield from value.items()
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, Dispatcher):
            if not is_library(value.py_func, self.packages):
                self._jitted.append(value)
            yield value.py_func
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif hasattr(value, "__dict__") and not is_library(value, self.packages):
            self._unread.append((value, set()))
            if isinstance(value, type):
                self._found.append(value)
                self.is_ours &= is_ours(value.__module__)
                yield from value.__bases__
            elif not isinstance(value, ModuleType):
                yield type(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        self._found.append(function.__code__)
        if is_library(function, self.packages):
            return
        self.is_ours &= is_ours(function.__module__ or "")
        if (function.__module__ or "").startswith(("perfenv.compiled", "perfenv.core")):
            return
        names = names_in(function.__code__)
        self.names.update(names)
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from (function.__globals__[name] for name in names if name in function.__globals__)
        yield from closed_over(function)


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
    package = module.partition(".")[0]
    if package in ("builtins", "abc") or package in sys.builtin_module_names:
        return True
    installed = file.startswith(_STANDARD) or any(folder in file for folder in _LIBRARY_FOLDERS)
    return installed and package not in packages
