"""Where a study's runs take place: one env, at one point of a sweep."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.arguments import unknown
from perfenv.engine import bare_chain
from perfenv.env import PerformativeEnv
from perfenv.mixing import settling_steps
from perfenv.problem import Problem
from perfenv.registry import build, registered
from perfenv.study import sources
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


def resolve(source: Any, fields: dict[str, Any], base: Path) -> tuple[str, Any]:
    """A name for `source`, and its problem or else a function that makes the plain env."""
    if isinstance(source, str):
        if ":" in source and source.rpartition(":")[2].isidentifier():
            return resolve(sources.load(source, base), fields, base)
        id = _full_id(source)
        if id in registered():
            return id, resolve(registered()[id], fields, base)[1]
        return id, functools.partial(gym.make, gym.spec(id), **fields)
    if isinstance(source, type) and issubclass(source, Problem):
        if isinstance(fields.get("data"), str):
            fields = fields | {"data": str(base / fields["data"])}
        return source.__name__, build(source, fields)
    if isinstance(source, gym.Env) and (chain := bare_chain(source)):
        name, problem = resolve(chain.problem, fields, base)
        return source.spec.id if source.spec else name, problem
    if isinstance(source, Problem):
        return type(source).__name__, _with_fields(source, fields)
    if isinstance(source, gym.Env) and not fields:
        name = source.spec.id if source.spec else type(source.unwrapped).__name__
        return name, functools.partial(copy.deepcopy, source)
    if callable(source):
        return getattr(source, "__name__", "env"), functools.partial(source, **fields)
    raise ValueError(
        "env must be an id, 'my_file.py:Class', 'module:Class', a Problem, or a Gymnasium env "
        f"(as a class, if it takes fields); got {source!r}"
    )


def _with_fields(problem: Any, fields: dict[str, Any]) -> Problem:
    if not fields:
        return problem
    current = {f.name: getattr(problem, f.name) for f in dataclasses.fields(problem) if f.init}
    return build(type(problem), current | fields)


def _full_id(id: str) -> str:
    module, _, name = id.rpartition(":")
    if module:
        __import__(module)
    for candidate in (name, f"perfenv/{name}"):
        if candidate in gym.registry:
            return candidate
    raise unknown("env id", id, registered())


def known_point(problem: Any, name: str) -> np.ndarray | None:
    point = getattr(problem, name, None)
    return None if point is None else np.array(point, dtype=float, ndmin=1)
