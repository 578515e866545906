"""Where a study's runs take place: one env, at one point of a sweep."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from perfenv.core import loading
from perfenv.core.problem import Problem, Truth
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.lookup import resolve
from perfenv.measure.mixing import settling_steps
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import Json

# An env that is not a Problem cannot be asked, or made to show, how fast it mixes.
PLAIN_ENV_SETTLING = 200

EnvSource = str | Problem | type[Problem] | gym.Env | Callable[..., gym.Env]


@dataclasses.dataclass
class EnvVariant:
    env: str
    variant: str
    point: dict[str, Any]
    """The swept fields that `variant` names."""
    make: Callable[[], gym.Env]
    problem: Problem | None
    """None for a plain Gymnasium env."""
    description: Json

    @property
    def truth(self) -> Truth:
        return Truth(self.problem)

    @functools.cached_property
    def settling(self) -> int:
        return PLAIN_ENV_SETTLING if self.problem is None else settling_steps(self.problem)

    @property
    def title(self) -> str:
        return title(self.env, self.variant)


def title(env: str, variant: str) -> str:
    return f"{env}, {variant}" if variant else env


def make_variant(
    source: EnvSource, label: str | None, fields: dict[str, Any], point: dict[str, Any], base: Path
) -> EnvVariant:
    name, built = resolve(source, fields | point, base)
    problem = built if isinstance(built, Problem) else None
    make = built if problem is None else functools.partial(PerformativeEnv, problem)
    env = make()
    identity: dict[str, object]
    if problem is None:
        identity = {"env": [type(env.unwrapped), built.func, built.args, built.keywords]}
    else:
        cached = inspect.getmembers(
            type(problem), lambda member: isinstance(member, functools.cached_property)
        )
        values = {key: value for key, value in vars(problem).items() if key not in dict(cached)}
        identity = {"problem": type(problem), "fields": values}
    loading.send_with_runs(*type(problem or env.unwrapped).__mro__)
    if not isinstance(env.action_space, gym.spaces.Box):
        raise ValueError(f"{name} must have a Box of actions, got {env.action_space}")
    variant = ", ".join(f"{key}={value}" for key, value in point.items())
    return EnvVariant(label or name, variant, point, make, problem, describe(identity))
