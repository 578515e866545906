"""Keywords of release 0.1, which called a `variant` an `arena`, and an `agent` an `entrant`."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar, cast

_NOW = {"arena": "variant", "entrant": "agent"}
_Target = TypeVar("_Target", bound=Callable[..., object])


def accepts_former_names(target: _Target) -> _Target:
    """For a function, or for the methods of a class."""
    if isinstance(target, type):
        for name, method in inspect.getmembers(target, inspect.isfunction):
            if set(_NOW.values()) & set(method.__code__.co_varnames):
                setattr(target, name, accepts_former_names(method))
        return target

    @functools.wraps(target)
    def renaming(*arguments: object, **keywords: object) -> object:
        return target(*arguments, **{_NOW.get(key, key): value for key, value in keywords.items()})

    return cast(_Target, renaming)
