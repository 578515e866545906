"""Problems under Gymnasium ids."""

import dataclasses
from typing import Any

import gymnasium as gym

from perfenv.arguments import unknown
from perfenv.env import PerformativeEnv
from perfenv.problem import Problem
from perfenv.vector import PerformativeVectorEnv


def register(id: str, problem: type[Problem]) -> None:
    """Make `gym.make(id, **fields)` and `gym.make_vec(id, ...)` build this problem."""
    if not (isinstance(problem, type) and issubclass(problem, Problem)):
        raise TypeError(f"problem must be a subclass of perfenv.Problem, got {problem!r}")
    gym.register(
        id,
        entry_point=_EnvMaker(problem),
        vector_entry_point=_VectorMaker(problem),
        # The env checks its own order of calls and its actions, faster than these wrappers do.
        order_enforce=False,
        disable_env_checker=True,
    )


def registered() -> dict[str, type[Problem]]:
    """Every id that `register` made, with its problem."""
    return {
        id: spec.entry_point.problem
        for id, spec in gym.registry.items()
        if isinstance(spec.entry_point, _EnvMaker)
    }


def build(problem: type[Problem], fields: dict[str, Any]) -> Problem:
    """`problem(**fields)`, with a suggestion for a misspelt field."""
    if dataclasses.is_dataclass(problem):
        known = [field.name for field in dataclasses.fields(problem) if field.init]
        for name in fields:
            if name not in known:
                raise unknown(f"field of {problem.__name__}", name, known)
    return problem(**fields)


@dataclasses.dataclass(frozen=True)
class _EnvMaker:
    problem: type[Problem]
    metadata = PerformativeEnv.metadata  # gym.make reads the render modes here

    def __call__(self, render_mode: str | None = None, **fields: Any) -> PerformativeEnv:
        return PerformativeEnv(build(self.problem, fields), render_mode)


@dataclasses.dataclass(frozen=True)
class _VectorMaker:
    problem: type[Problem]

    def __call__(
        self, num_envs: int = 1, render_mode: str | None = None, **fields: Any
    ) -> PerformativeVectorEnv:
        return PerformativeVectorEnv(build(self.problem, fields), num_envs, render_mode)
