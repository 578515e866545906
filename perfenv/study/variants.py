"""Where a study's runs take place: one env, at one point of a sweep."""

import bisect
import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from agents.base.hints import hints_of
from perfenv.core.episodes import Objective
from perfenv.core.generators import global_generators
from perfenv.core.members import Truth, declared
from perfenv.core.problem import Problem
from perfenv.core.wrappers import layers
from perfenv.envs import loading
from perfenv.envs.changes import Changes, timeline
from perfenv.envs.copies import Copier, seeded
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.lookup import resolve
from perfenv.envs.stepping import bare_chain
from perfenv.measure.mixing import settling_steps
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import Json

# An env that is not a Problem cannot be asked how fast it mixes, so scoring starts from a guess.
PLAIN_ENV_SETTLING, _SETTLING_EPISODES = 200, 4
# For a problem with a `risk` that starts where it never settles, as an unstable queue does.
_UNSETTLED_START = 1000

EnvSource = str | Problem | type[Problem] | gym.Env | Callable[..., gym.Env]


@dataclasses.dataclass
class EnvVariant:
    """How to build that env, and what planning has found out about it."""

    env: str
    variant: str
    point: dict[str, Any]
    """The swept fields that `variant` names."""
    make: Callable[[], gym.Env]
    problem: Problem | None
    """As it starts. None for a plain Gymnasium env."""
    description: Json
    changes: Changes = None
    classes: Sequence[type] = ()
    """Those of a plain env and its wrappers."""
    ids: tuple[str, ...] = ()
    """The name that it has without its label, and its registered id."""
    has_discrete_actions: bool = False
    measuring_samples: float = math.inf
    """What may be spent on measuring `settling`."""
    known_objective: Objective | None = None
    """None where the user named none, and a trial saw no episode terminate."""
    trial_steps: int = 0
    """What that trial might take. It counts as scoring."""
    episode_steps: int = 0
    """The mean length of that trial's episodes, rounded up, or 0 if they do not end."""

    @property
    def objective(self) -> Objective:
        return self.known_objective or "step"

    @property
    def title(self) -> str:
        return title(self.env, self.variant)

    @property
    def truth(self) -> Truth:
        return Truth(self.problem)

    @property
    def has_metrics(self) -> bool:
        return declared(self.problem).metrics is not None

    @functools.cached_property
    def settling(self) -> int:
        """Steps that should be enough to forget the start. Each score tests whether they were."""
        if self.problem is not None:
            try:
                with global_generators(0):
                    return settling_steps(self.problem, samples=self.measuring_samples)
            except ValueError:
                if self.truth.risk is None:
                    raise
                return _UNSETTLED_START
        if self.episode_steps:
            return max(PLAIN_ENV_SETTLING, _SETTLING_EPISODES * self.episode_steps)
        with self.opened(seed=0) as env:
            return max(PLAIN_ENV_SETTLING, math.ceil(10 / (hints_of(env).mixing_rate or 1)))

    @functools.cached_property
    def phases(self) -> list[tuple[int, "EnvVariant"]]:
        """The env between its changes, as envs that never change, each with its first sample."""
        if self.problem is None or not self.changes:
            return [(0, self)]
        with global_generators(0):
            problems = timeline(self.problem, self.changes)
        unchanging = functools.partial(dataclasses.replace, self, changes=None)
        return [
            (at, unchanging(problem=own, make=functools.partial(PerformativeEnv, own)))
            for at, own in problems
        ]

    def at(self, samples: int) -> "EnvVariant":
        """The phase that gave the last of so many samples."""
        return self.phases[bisect.bisect_left(self.phases, samples, key=lambda own: own[0]) - 1][1]

    def build(self) -> gym.Env:
        """A new env: the same one each time, even if it draws from a global generator."""
        with global_generators(0):
            return self.make()

    @contextlib.contextmanager
    def opened(self, seed: int) -> Iterator[gym.Env]:
        """A new env, with all that `reset` does not seed seeded, and closed afterwards."""
        with contextlib.closing(self.build()) as env, seeded(env, seed):
            yield env


def title(env: str, variant: str) -> str:
    return f"{env}, {variant}" if variant else env


def make_variant(
    source: EnvSource,
    label: str | None,
    fields: dict[str, Any],
    point: dict[str, Any],
    base: Path,
    changes: Changes = None,
) -> EnvVariant:
    variant = ", ".join(f"{key}={value}" for key, value in point.items())
    with global_generators(0):
        name, built = resolve(source, fields | point, base)
    if isinstance(built, Problem):
        changes = changes or (_changes_of(source) if isinstance(source, gym.Env) else None)
        ours = _of_problem(label or name, variant, point, built, changes)
        return dataclasses.replace(ours, ids=(name,))
    make = Copier(source) if isinstance(source, gym.Env) else built
    plain = EnvVariant(label or name, variant, point, make, None, None)
    with plain.opened(seed=0) as env:
        plain.ids = (name, env.unwrapped.spec.id) if env.unwrapped.spec else (name,)
        if not (isinstance(env.unwrapped, PerformativeEnv) and bare_chain(env)):
            return _completed(plain, env, changes)
        problem = resolve(env, {}, base)[1]
        assert isinstance(problem, Problem)
        ours = _of_problem(plain.env, variant, point, problem, changes or _changes_of(env))
        return dataclasses.replace(ours, ids=plain.ids)


def _of_problem(
    name: str, variant: str, point: dict[str, Any], problem: Problem, changes: Changes
) -> EnvVariant:
    cached = inspect.getmembers(
        type(problem), lambda own: isinstance(own, functools.cached_property)
    )
    values = {key: value for key, value in vars(problem).items() if key not in dict(cached)}
    identity = {"problem": type(problem), "fields": values} | (
        {"changes": changes} if changes else {}
    )
    make = functools.partial(PerformativeEnv, problem, changes=changes)
    ours = EnvVariant(name, variant, point, make, problem, describe(identity), changes)
    ours.build()  # which refuses a problem that does not step
    loading.send_with_runs(*type(problem).__mro__)
    return ours


def _completed(plain: EnvVariant, env: gym.Env, changes: Changes) -> EnvVariant:
    """A plain env's variant, given one `env` that it made."""
    if not isinstance(env.action_space, gym.spaces.Box | gym.spaces.Discrete):
        raise ValueError(
            f"{plain.env} must have a Box of actions, or Discrete ones, got {env.action_space}"
        )
    if changes or _changes_of(env):
        raise ValueError(
            f"{plain.env} cannot have changes in a study, which must know the fields in force to "
            "score it: give a perfenv.Problem, with no wrapper"
        )
    with plain.opened(seed=0) as second:
        if second.unwrapped is env.unwrapped:
            raise ValueError(
                f"{plain.env} returns the same env each time, which runs and their scoring would "
                "share: make it build a new one, or give the env itself"
            )
    classes = [type(layer) for layer in layers(env)]
    loading.send_with_runs(*(base for cls in classes for base in cls.__mro__))
    return dataclasses.replace(
        plain,
        classes=classes,
        has_discrete_actions=isinstance(env.action_space, gym.spaces.Discrete),
        description=describe({"env": [*classes, plain.make]}),
    )


def _changes_of(env: gym.Env) -> Changes:
    return env.unwrapped.changes if isinstance(env.unwrapped, PerformativeEnv) else None
