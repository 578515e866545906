"""The long run under a recommendation, on envs that no agent is learning from."""

import contextlib
import math
from collections.abc import Callable
from typing import cast

import gymnasium as gym
import numpy as np

from perfenv.core.generators import global_generators
from perfenv.envs.copies import seeded
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback import Feedback
from perfenv.measure.long_run import UNSCORED, Effort, LongRun, long_run
from perfenv.measure.rollout import Predictor, Rollout
from perfenv.measure.simulation import Estimate
from perfenv.study.allowance import Allowance, default_budget, patience
from perfenv.study.manifest import Kind
from perfenv.study.variants import EnvVariant

Wrap = Callable[[gym.Env], gym.Env]

# Where the problem has `risk`, a policy stands beside exact figures. By default it then gets this
# many chains, each with this budget.
_POLICY_CHAINS, _BUDGET_A_CHAIN, _POLICY_BATCHES = 16, 16_000, 32
# Along the way, and at the last checkpoint.
_SAMPLES_FOR_METRICS = (200, 10_000)
# After a checkpoint that did not settle, later ones are fewer and this many times longer.
_LONGER = 4


class Scorer:
    """Scores one run at its `marks`. `budget` is for all of them: by default, as the run's own."""

    def __init__(self, variant: EnvVariant, marks: list[int], seed: int, budget: int | None):
        self._variant, self._marks, self._seed, self._budget = variant, marks, seed, budget
        self._allowance: Allowance | None = None
        self._slowness = 1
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

    def policy(self, index: int, policy: Predictor, own: gym.Env, wrap: Wrap | None) -> LongRun:
        phase = self._variant.at(self._marks[index])
        chains = _POLICY_CHAINS if phase.truth.risk is not None and self._budget is None else 1
        if chains > 1 and self._allowance is None:
            self._allowance = Allowance(_BUDGET_A_CHAIN, len(self._marks), patience=0)
        if (effort := self._share(index, phase, "policy")) is None:
            return UNSCORED
        if chains > 1:  # the error then comes from their spread, and not from batches
            effort = effort._replace(batches=_POLICY_BATCHES)
        envs = self._chains(phase, chains, wrap)
        with seeded(envs[0], self._seed):
            return self._long_run(index, envs, policy, self._population(own), effort)

    def _held(self, index: int, action: np.ndarray, view: Wrap, population: object) -> LongRun:
        phase = self._variant.at(self._marks[index])
        if (effort := self._share(index, phase, "model")) is None:
            return UNSCORED
        (inner,) = self._chains(phase, 1, None)
        with seeded(inner, self._seed):
            env = view(inner)
            action = np.asarray(action, env.action_space.dtype)
            return self._long_run(index, [env], action, population, effort)

    def _long_run(
        self,
        index: int,
        envs: list[gym.Env],
        actor: np.ndarray | Predictor,
        population: object,
        effort: Effort,
    ) -> LongRun:
        phase, last = self._variant.at(self._marks[index]), index == len(self._marks) - 1
        rollout = Rollout(
            envs,
            actor,
            self._seed,
            population=population,
            objective=phase.known_objective,
            by_episode=phase.episode_steps > 0,
        )
        scores = long_run(
            rollout, effort, self._seed, _SAMPLES_FOR_METRICS[last] * phase.has_metrics
        )
        self._slowness *= _LONGER if scores.withheld else 1
        return scores

    def _share(self, index: int, phase: EnvVariant, kind: Kind) -> Effort | None:
        if self._allowance is None:
            budget = self._budget or default_budget(self._variant, self._marks[-1], kind)
            spent = 0 if self._budget else self._variant.trial_steps
            self._allowance = Allowance(
                budget, len(self._marks), patience(self._variant, kind), spent
            )
        settling = phase.settling
        if phase.episode_steps > 1 and index < len(self._marks) - 1:
            settling *= 3  # its burn-in, window and replay each take several episodes
        return self._allowance.take(index, settling, self._slowness)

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
