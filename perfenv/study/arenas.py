"""Where a study's runs take place: one env, at one point of a sweep."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from perfenv import sources
from perfenv.env import PerformativeEnv
from perfenv.lookup import resolve
from perfenv.mixing import settling_steps
from perfenv.problem import Problem
from perfenv.study.fingerprint import describe

# An env that is not a Problem cannot be asked, or made to show, how fast it mixes.
PLAIN_ENV_SETTLING = 200


@dataclasses.dataclass
class Arena:
    env: str
    variant: str
    point: dict[str, Any]
    """The swept fields that `variant` names."""
    make: Callable[[], gym.Env]
    problem: Any
    """None for a plain Gymnasium env."""
    description: Any

    @functools.cached_property
    def settling(self) -> int:
        return PLAIN_ENV_SETTLING if self.problem is None else settling_steps(self.problem)

    @property
    def title(self) -> str:
        return title(self.env, self.variant)


def title(env: str, variant: str) -> str:
    return f"{env}, {variant}" if variant else env


def make_arena(
    source: Any, label: str | None, fields: dict[str, Any], point: dict[str, Any], base: Path
) -> Arena:
    name, built = resolve(source, fields | point, base)
    if isinstance(built, Problem):
        problem, make = built, functools.partial(PerformativeEnv, built)
        names = [field.name for field in dataclasses.fields(built)]  # type: ignore[arg-type]
        identity = {
            "problem": type(built),
            "fields": {key: getattr(built, key, None) for key in names},
        }
    else:
        problem, make = None, built
        identity = {"env": [built.func, built.args, built.keywords]}
    env = make()
    sources.send_with_runs(*type(problem or env.unwrapped).__mro__)
    if not isinstance(env.action_space, gym.spaces.Box):
        raise ValueError(f"{name} must have a Box of actions, got {env.action_space}")
    variant = ", ".join(f"{key}={value}" for key, value in point.items())
    return Arena(label or name, variant, point, make, problem, describe(identity))
