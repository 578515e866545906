"""Short seeded replays, whose digests name stored runs.

They notice what reading the code cannot, such as an edited data file, and an env that does not
repeat under its seed.
"""

import dataclasses
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from agents.core.offers import offer_of
from agents.core.region import Region
from perfenv.envs.copies import seeded
from perfenv.envs.stepping import step_through_endings
from perfenv.study.fingerprint import describe, digest
from perfenv.study.manifest import Json
from perfenv.study.runs import Run
from perfenv.study.variants import EnvVariant

UNREPEATABLE = "unrepeatable"
_THETAS, _STEPS_AT_EACH = 8, 16
# An agent is replayed for about this long by its own estimate, which needs no clock.
_AGENT_SECONDS = 0.01
# Enough for one update of PPO or A2C.
_LEAST_SAMPLES = 80


@dataclasses.dataclass(frozen=True)
class EnvProbe:
    digest: str
    ignores_seed: bool
    """Whether it seems to draw from a generator of its own, so that all seeds share its noise."""


def probe_env(variant: EnvVariant) -> EnvProbe:
    """Replay a few steps at θ across the box, or refuse an env that does not repeat them."""
    with variant.opened(seed=0) as env:
        thetas = _thetas(env)
        first = _path(env, thetas, 0)
        with seeded(env, 0):
            after_reset = _path(env, thetas, 0)
    again, other_seed = (_fresh_path(variant, thetas, seed) for seed in (0, 1))
    if again != first:
        raise ValueError(
            f"{variant.title} gave two different runs under one seed, so a study of it could not "
            "be repeated. Draw only from a problem's `rng`, or from an env's `self.np_random` "
            "after calling super().reset(seed=seed)."
        )
    truth, truth_again = (_truth_at(variant, thetas) for _ in range(2))
    return EnvProbe(
        digest([first, truth if truth == truth_again else UNREPEATABLE]),
        ignores_seed=other_seed == first != after_reset,
    )


@dataclasses.dataclass
class AgentProbe:
    """The start of `run`, unscored. It goes to a worker as a run does, where it can do no harm."""

    run: Run
    key: str

    def __post_init__(self) -> None:
        affordable = int(_AGENT_SECONDS / self.run.agent.seconds_per_sample(self.run.variant))
        samples = max(_LEAST_SAMPLES, min(affordable, self.run.samples // 4))
        self.run = dataclasses.replace(
            self.run, samples=min(samples, self.run.samples), seed=0, score_samples=0
        )

    @property
    def title(self) -> str:
        return self.run.title

    def perform(self) -> dict[str, Json]:
        records = (self.run.perform() for _ in range(2))
        # An error's text can hold an address or a line number.
        first, again = (digest([r["status"], r["mean_loss"], r["thetas"]]) for r in records)
        return {"digest": first if first == again else UNREPEATABLE}


def _thetas(env: gym.Env) -> list[np.ndarray]:
    offer = offer_of(env)
    region = Region(env.action_space, offer.theta0, offer.constraints)
    moves = np.random.default_rng(0).uniform(-1, 1, (_THETAS, region.start.size))
    moves *= np.linspace(0, 1, _THETAS)[:, None] * region.scales
    return [region.action(region.project(region.start + move)) for move in moves]


def _fresh_path(variant: EnvVariant, thetas: list[np.ndarray], seed: int) -> str:
    with variant.opened(seed) as env:
        return _path(env, thetas, seed)


def _path(env: gym.Env, thetas: list[np.ndarray], seed: int) -> str:
    steps = [_attempt(lambda: env.reset(seed=seed)[0])]
    for theta in np.repeat(thetas, _STEPS_AT_EACH, axis=0):
        steps.append(_attempt(step_through_endings, env, theta.copy()))
        if isinstance(steps[-1], str):
            break
    return digest(steps)


def _truth_at(variant: EnvVariant, thetas: list[np.ndarray]) -> Json:
    functions = filter(None, (variant.truth.risk, variant.truth.risk_gradient))
    with variant.opened(seed=0) as env:
        values = [_attempt(function, theta.copy()) for function in functions for theta in thetas]
        if variant.has_metrics:
            env.reset(seed=0)
            values += [_attempt(lambda theta: env.step(theta)[-1], theta) for theta in thetas]
    return values


def _attempt(function: Callable[..., object], *arguments: object) -> Json:
    """What a call gives, or the name of what it raises: a failure is for the runs to report."""
    try:
        with np.errstate(all="ignore"):
            return describe(function(*arguments))
    except (Exception, SystemExit) as error:
        return type(error).__name__
