"""Scoring a run at its checkpoints, outside the agent and away from its chain."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym
import numpy as np

from perfenv.core.deployments import Deployments
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.policy import Policy
from perfenv.measure.simulation import Estimate, estimate_policy_loss, estimate_risk
from perfenv.study.former_names import accepts_former_names
from perfenv.study.scores import SCORES, Checkpoint
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.policies import BasePolicy

COLUMNS = tuple(score.column for score in SCORES if score.measure)

# Effort by simulation: (along the way, at the last checkpoint), where the ranking is decided.
_RISK_SAMPLES = (2_000, 50_000)
_POLICY_CHAINS = (16, 64)
_POLICY_STEPS = (100, 1500)


class Meter(gym.Wrapper):
    """Counts at the env itself what a policy spends."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.samples = 0
        self.total_loss = 0.0
        self._deployments = Deployments()

    @property
    def deployments(self) -> int:
        return self._deployments.count

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        outcome = self.env.step(action)
        self.samples += 1
        self.total_loss -= float(outcome[1])
        self._deployments.add(action)
        return outcome


@accepts_former_names
class Recorder:
    """Fills one row of `columns` at each of `marks`. With `final_only`, it scores just the last."""

    def __init__(self, variant: EnvVariant, marks: list[int], seed: int, final_only: bool) -> None:
        self.columns: dict[str, list[float]] = {name: [] for name in COLUMNS}
        self.theta: np.ndarray | None = None
        self._variant, self._marks, self._seed, self._final_only = variant, marks, seed, final_only
        self._scored: tuple[bytes, Estimate] | None = None

    def model(self, theta: np.ndarray, mean_loss: float, deployments: int) -> None:
        if not np.isfinite(theta).all():
            raise ArithmeticError(f"the recommendation is not finite: {theta}")
        self.theta = theta
        risk = self._score(
            theta.tobytes(), lambda last: model_risk(self._variant, theta, self._seed, last)
        )
        self._add(Checkpoint(self._variant.truth, theta, risk, mean_loss, deployments))

    def policy_if_due(self, policy: "Policy | BasePolicy", meter: Meter) -> None:
        if meter.samples == self._marks[len(self.columns["risk"])]:
            network = policy.network if isinstance(policy, Policy) else policy
            weights = network.parameters_to_vector().tobytes()
            risk = self._score(weights, functools.partial(self._policy_loss, policy, meter))
            mean_loss = meter.total_loss / meter.samples
            self._add(Checkpoint(self._variant.truth, None, risk, mean_loss, meter.deployments))

    def _score(self, identity: bytes, score: Callable[[bool], Estimate]) -> Estimate:
        last = len(self.columns["risk"]) == len(self._marks) - 1
        if self._final_only and not last:
            return Estimate(math.nan, math.nan)
        if last or self._scored is None or self._scored[0] != identity:
            self._scored = identity, score(last)
        if not math.isfinite(self._scored[1].value):
            raise ArithmeticError("the risk of the recommendation is not finite")
        return self._scored[1]

    def _policy_loss(self, policy: "Policy | BasePolicy", env: gym.Env, last: bool) -> Estimate:
        own = cast(PerformativeEnv, env.unwrapped)
        return estimate_policy_loss(
            self._chains[: _POLICY_CHAINS[last]],
            lambda samples: policy.predict(samples, deterministic=True)[0],
            # Feedback can slow a chain down, so the last score waits longer.
            settle=self._variant.settling * (3 if last else 1),
            steps=_POLICY_STEPS[last],
            seed=self._seed,
            # The population that it serves. It may have forgotten the one that it began with.
            state=None if self._variant.problem is None else own.chain.state,
        )

    @functools.cached_property
    def _chains(self) -> list[gym.Env]:
        return [self._variant.make() for _ in range(max(_POLICY_CHAINS))]

    def _add(self, point: Checkpoint) -> None:
        row = {score.column: float(score.measure(point)) for score in SCORES if score.measure}
        for name, value in row.items():
            self.columns[name].append(value)


@accepts_former_names
def model_risk(variant: EnvVariant, theta: np.ndarray, seed: int, careful: bool) -> Estimate:
    """Exact where the problem has `risk`, and otherwise estimated."""
    if (risk := variant.truth.risk) is not None:
        return Estimate(float(risk(theta)), 0.0)
    samples = _RISK_SAMPLES[careful]
    return estimate_risk(variant.make(), theta, settle=variant.settling, samples=samples, seed=seed)
