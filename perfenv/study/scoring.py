"""The long run under a recommendation, on envs that no agent is learning from."""

import contextlib
import math
from collections.abc import Callable
from typing import cast

import gymnasium as gym
import numpy as np

from perfenv.core.contracts import Sample
from perfenv.core.generators import global_generators
from perfenv.envs.copies import seeded
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback import Feedback
from perfenv.envs.stepping import hold
from perfenv.measure.simulation import (
    Estimate,
    LongRun,
    follow_policy,
    hold_and_measure,
    mean_of_series,
)
from perfenv.study.allowance import Allowance, default_budget
from perfenv.study.manifest import Kind
from perfenv.study.variants import EnvVariant

UNSCORED = LongRun(Estimate(math.nan, math.nan), {})
Wrap = Callable[[gym.Env], gym.Env]

# Each pair is (along the way, at the last checkpoint).
# A policy is set against exact risks where the problem has them, so there it gets this effort.
_POLICY_CHAINS = (16, 64)
_POLICY_STEPS = (100, 1500)
_SAMPLES_FOR_METRICS = (200, 10_000)


class Scorer:
    """Scores one run at its `marks`. `budget` is for all of them: by default, as the run's own."""

    def __init__(self, variant: EnvVariant, marks: list[int], seed: int, budget: int | None):
        self._variant, self._marks, self._seed, self._budget = variant, marks, seed, budget
        self._allowance: Allowance | None = None
        self._envs: list[gym.Env] = []
        self._phase: EnvVariant | None = None
        self._open = contextlib.ExitStack()

    def close(self) -> None:
        self._envs = []
        self._open.close()

    def model(self, index: int, theta: np.ndarray) -> LongRun:
        """Exact where the problem has `risk`, and otherwise estimated."""
        phase = self._variant.at(self._marks[index])
        if phase.truth.risk is None:
            return self._held(index, theta, lambda env: env, None)
        with global_generators(self._seed):
            exact = Estimate(float(phase.truth.risk(theta)), 0.0)
        if not (phase.has_metrics and math.isfinite(exact.value)):  # else there is no long run
            return LongRun(exact, {})
        return LongRun(exact, self._held(index, theta, lambda env: env, None).metrics)

    def feedback(self, index: int, parameters: np.ndarray, own: Feedback) -> LongRun:
        return self._held(index, parameters, own.fork, self._population(own.env))

    def policy(
        self, index: int, act: Callable[[Sample], np.ndarray], own: gym.Env, wrap: Wrap | None
    ) -> LongRun:
        phase, last = self._variant.at(self._marks[index]), index == len(self._marks) - 1
        if phase.truth.risk is not None and self._budget is None:
            # Feedback can slow a chain down, so the last score waits longer.
            chains, steps = _POLICY_CHAINS[last], _POLICY_STEPS[last]
            settle = phase.settling * (3 if last else 1)
        elif share := self._share(index, phase, "policy"):
            chains, (settle, steps) = 1, share
        else:
            return UNSCORED
        envs = self._chains(phase, chains, wrap)
        with seeded(envs[0], self._seed):
            return follow_policy(
                envs,
                act,
                settle=settle,
                steps=steps,
                seed=self._seed,
                state=self._population(own),
                with_metrics=phase.has_metrics,
            )

    def _held(self, index: int, action: np.ndarray, view: Wrap, population: object) -> LongRun:
        phase, last = self._variant.at(self._marks[index]), index == len(self._marks) - 1
        if (share := self._share(index, phase, "model")) is None:
            return UNSCORED
        (inner,), (settle, steps) = self._chains(phase, 1, None), share
        with seeded(inner, self._seed):
            env = view(inner)
            action = np.asarray(action, env.action_space.dtype)
            env.reset(seed=self._seed)
            if population is not None:
                cast(PerformativeEnv, inner.unwrapped).chain.adopt(population)
            hold(env, action, settle, keep=False)
            measured = _SAMPLES_FOR_METRICS[last] * phase.has_metrics
            losses, metrics = hold_and_measure(env, action, steps, measured)
        return LongRun(mean_of_series(losses, phase.settling), metrics)

    def _share(self, index: int, phase: EnvVariant, kind: Kind) -> tuple[int, int] | None:
        if self._allowance is None:
            budget = self._budget or default_budget(self._variant, self._marks[-1], kind)
            self._allowance = Allowance(budget, len(self._marks))
        return self._allowance.take(index, phase.settling)

    def _population(self, own: gym.Env) -> object:
        """The one that a policy serves. It may have forgotten the one that it began with."""
        if self._variant.problem is None:
            return None
        return cast(PerformativeEnv, own.unwrapped).chain.state

    def _chains(self, phase: EnvVariant, count: int, wrap: Wrap | None) -> list[gym.Env]:
        if phase is not self._phase:
            self.close()
            self._phase = phase
        while len(self._envs) < count:
            env = self._open.enter_context(contextlib.closing(phase.build()))
            self._envs.append(env if wrap is None else wrap(env))
        return self._envs[:count]
