"""Gymnasium ids whose entry points are text, so that specs go to JSON and nothing loads early."""

from typing import ClassVar, Self

import gymnasium as gym

MAKERS = "perfenv.envs.registry"


class EntryPoint(str):
    """`MAKERS:kind/module/Class`, which that module turns into a maker of envs.

    A class from a notebook or a function cannot be imported by its name, so it is kept here and
    travels with every copy of the spec.
    """

    classes: ClassVar[dict[str, type]] = {}
    _parts: tuple[str, str, type | None]

    def __new__(cls, kind: str, name: str, problem: type | None = None) -> Self:
        entry = super().__new__(cls, f"{MAKERS}:{kind}/{name}")
        entry._parts = kind, name, problem
        if problem is not None:
            cls.classes[name] = problem
        return entry

    def __reduce__(self) -> tuple[object, ...]:
        return EntryPoint, self._parts


def register_name(id: str, name: str, problem: type | None = None) -> None:
    """Register the problem called `name`, which is `module/Class`."""
    gym.register(
        id,
        entry_point=EntryPoint("env", name, problem),
        vector_entry_point=EntryPoint("vector", name, problem),
        # The env checks its own order of calls and its actions, faster than these wrappers do.
        order_enforce=False,
        disable_env_checker=True,
    )
