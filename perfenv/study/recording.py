"""Scoring a run at its checkpoints, outside the agent and away from its chain."""

import functools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.measure.simulation import Estimate, estimate_policy_loss, estimate_risk
from perfenv.study.arenas import Arena

COLUMNS = ("risk", "risk_se", "grad_norm_sq", "mean_loss", "deployments")

# Effort by simulation: (along the way, at the last checkpoint), where the ranking is decided.
_RISK_SAMPLES = (2_000, 50_000)
_POLICY_CHAINS = (16, 64)
_POLICY_STEPS = (100, 1500)


class Meter(gym.Wrapper):
    """Counts at the env itself what a policy spends."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.samples = self.deployments = 0
        self.total_loss = 0.0
        self._deployed = b""

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.samples += 1
        self.total_loss -= float(outcome[1])
        self.deployments += action.tobytes() != self._deployed
        self._deployed = action.tobytes()
        return outcome


class Recorder:
    """Fills one row of `columns` at each of `marks`. With `final_only`, it scores just the last."""

    def __init__(self, arena: Arena, marks: list[int], seed: int, final_only: bool) -> None:
        self.columns: dict[str, list[float]] = {name: [] for name in COLUMNS}
        self.theta: np.ndarray | None = None
        self._arena, self._marks, self._seed, self._final_only = arena, marks, seed, final_only
        self._scored: tuple[Any, Estimate] | None = None

    def model(self, theta: np.ndarray, mean_loss: float, deployments: int) -> None:
        if not np.isfinite(theta).all():
            raise ArithmeticError(f"the recommendation is not finite: {theta}")
        self.theta = theta
        gradient = getattr(self._arena.problem, "risk_gradient", None)
        slope = math.nan if gradient is None else np.sum(np.square(gradient(theta)))
        risk = self._score(
            theta.tobytes(), lambda last: model_risk(self._arena, theta, self._seed, last)
        )
        self._add(*risk, slope, mean_loss, deployments)

    def policy_if_due(self, policy: Any, meter: Meter) -> None:
        if meter.samples == self._marks[len(self.columns["risk"])]:
            network = getattr(policy, "model", policy)
            weights = getattr(network, "policy", network).parameters_to_vector().tobytes()
            risk = self._score(weights, functools.partial(self._policy_loss, policy, meter))
            self._add(*risk, math.nan, meter.total_loss / meter.samples, meter.deployments)

    def _score(self, identity: bytes, score: Any) -> Estimate:
        last = len(self.columns["risk"]) == len(self._marks) - 1
        if self._final_only and not last:
            return Estimate(math.nan, math.nan)
        if last or self._scored is None or self._scored[0] != identity:
            self._scored = identity, score(last)
        if not math.isfinite(self._scored[1].value):
            raise ArithmeticError("the risk of the recommendation is not finite")
        return self._scored[1]

    def _policy_loss(self, policy: Any, env: Any, last: bool) -> Estimate:
        return estimate_policy_loss(
            self._chains[: _POLICY_CHAINS[last]],
            lambda samples: policy.predict(samples, deterministic=True)[0],
            # Feedback can slow a chain down, so the last score waits longer.
            settle=self._arena.settling * (3 if last else 1),
            steps=_POLICY_STEPS[last],
            seed=self._seed,
            # The population that it serves. It may have forgotten the one that it began with.
            state=None if self._arena.problem is None else env.unwrapped.chain.state,
        )

    @functools.cached_property
    def _chains(self) -> list[gym.Env]:
        return [self._arena.make() for _ in range(max(_POLICY_CHAINS))]

    def _add(self, *row: float) -> None:
        for name, value in zip(COLUMNS, row, strict=True):
            self.columns[name].append(float(value))


def model_risk(arena: Arena, theta: np.ndarray, seed: int, careful: bool) -> Estimate:
    """Exact where the problem has `risk`, and otherwise estimated."""
    if hasattr(arena.problem, "risk"):
        return Estimate(float(arena.problem.risk(theta)), 0.0)
    samples = _RISK_SAMPLES[careful]
    return estimate_risk(arena.make(), theta, settle=arena.settling, samples=samples, seed=seed)
