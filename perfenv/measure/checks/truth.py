"""Checks of what a problem declares against what it does. Each yields what to change."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perfenv.core.problem import box, finite_box, known_point, start
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold
from perfenv.measure.simulation import Estimate, batch_means, estimate_risk

NAMES = ("loss_gradient", "risk", "risk_gradient", "optimum", "stable_point")
_SIGNIFICANT = 5.5  # standard errors: a false alarm in about 200,000 comparisons
_RELATIVE = 1e-4


class Claims:
    def __init__(self, env: PerformativeEnv, mixing_rate: float, seed: int) -> None:
        self._env, self._problem, self._seed = env, env.problem, seed
        self._settle = math.ceil(25 / mixing_rate)
        self._samples = 40_000 if env.chain.kernel is None else 1_000_000
        self._low, self._high = finite_box(env.problem)
        self._width = self._high - self._low
        shares = np.random.default_rng(seed).uniform(0.1, 0.9, (4, self._low.size))
        self._inside = list(self._low + shares * self._width)
        self._risk_is_right = False

    def loss_gradient(self) -> Iterator[str]:
        for theta in self._inside:
            for sample in self._settled_samples(theta, 5):
                declared = np.asarray(self._problem.loss_gradient(theta, sample), dtype=float)
                measured, slack = self._loss_slope(theta, sample)
                if declared.shape != theta.shape or (abs(declared - measured) > slack).any():
                    yield _mismatch(
                        "loss_gradient", theta, declared, "differences of `loss` give", measured
                    )
                    return

    def risk(self) -> Iterator[str]:
        points = [start(self._problem), *self._inside]
        if (best := known_point(self._problem, "optimum")) is not None and self._allowed(best):
            points.append(best)
        declared = [float(self._problem.risk(theta)) for theta in points]
        for theta, value in zip(points, declared, strict=True):
            measured = self._simulated_risk(theta)
            rounding = 1e-6 * np.ptp(declared) + 1e-12 * abs(value)
            if not abs(value - measured.value) <= _SIGNIFICANT * measured.error + rounding:
                yield _mismatch(
                    "risk",
                    theta,
                    value,
                    f"simulation gives, to ± {measured.error:.2g},",
                    measured.value,
                )
                return
        self._risk_is_right = True

    def risk_gradient(self) -> Iterator[str]:
        for theta in self._inside:
            declared = np.asarray(self._problem.risk_gradient(theta), dtype=float)
            if self._risk_is_right:
                measured, slack = self._slope(self._problem.risk, theta)
            else:
                measured, slack = self._simulated_slope(theta)
            if declared.shape != theta.shape or (abs(declared - measured) > slack).any():
                yield _mismatch(
                    "risk_gradient", theta, declared, "differences of the risk give", measured
                )
                return

    def optimum(self) -> Iterator[str]:
        if (best := known_point(self._problem, "optimum")) is None:
            return
        if not self._allowed(best):
            yield f"{_show(best)} is not a θ within `bounds`. Give the best θ that is."
            return
        shares = (0.002, 0.02, 0.1) if self._risk_is_right else (0.03, 0.15)
        moves = [
            sign * share * axis
            for share in shares
            for axis in np.diag(self._width)[:16]
            for sign in (1, -1)
        ]
        rivals = [np.clip(best + move, *box(self._problem)) for move in moves]
        rivals += [start(self._problem), *self._inside]
        own, risks = self._risk(best), [self._risk(theta) for theta in rivals]
        rounding = 1e-7 * np.ptp([risk.value for risk in risks])
        for theta, risk in sorted(zip(rivals, risks, strict=True), key=lambda pair: pair[1]):
            if own.value - risk.value > _SIGNIFICANT * math.hypot(own.error, risk.error) + rounding:
                yield (
                    f"the risk is {own.value:.6g} at {_show(best)}, but {risk.value:.6g} at "
                    f"{_show(theta)}. Correct `optimum`, or remove it."
                )
                return

    def stable_point(self) -> Iterator[str]:
        if (point := known_point(self._problem, "stable_point")) is None:
            return
        if not self._allowed(point):
            yield f"{_show(point)} is not a θ within `bounds`. Give the one that SGD reaches."
            return
        low, high = box(self._problem)
        mean, error = self._mean_loss_gradient(point, max(6400, 32 * self._settle))
        elsewhere = abs(self._mean_loss_gradient(self._inside[0], 64)[0])
        held_back = ((point <= low) & (mean > 0)) | ((point >= high) & (mean < 0))
        if (~held_back & (abs(mean) > _SIGNIFICANT * error + _RELATIVE * elsewhere.max())).any():
            yield (
                f"the mean gradient of the loss at {_show(point)} is {_show(mean)}, so retraining "
                "would move on. Correct `stable_point`, or remove it."
            )

    def _allowed(self, theta: np.ndarray) -> bool:
        return theta.shape == self._low.shape and bool(self._env.chain.allows(theta))

    def _risk(self, theta: np.ndarray) -> Estimate:
        if self._risk_is_right:
            return Estimate(float(self._problem.risk(theta)), 0.0)
        return self._simulated_risk(theta)

    def _simulated_risk(self, theta: np.ndarray) -> Estimate:
        return estimate_risk(
            self._env, theta, settle=self._settle, samples=self._samples, seed=self._seed
        )

    def _settled_samples(self, theta: np.ndarray, count: int) -> np.ndarray:
        self._env.reset(seed=self._seed)
        return hold(self._env, theta, self._settle + count)[1][self._settle :]

    def _mean_loss_gradient(self, theta: np.ndarray, count: int) -> np.ndarray:
        """Two rows: the mean and its standard error."""
        samples = self._settled_samples(theta, count)
        gradients = np.array([self._loss_slope(theta, sample)[0] for sample in samples])
        return np.transpose([batch_means(column) for column in gradients.T])

    def _loss_slope(self, theta: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._slope(lambda point: self._problem.loss(point, sample), theta)

    def _slope(
        self, function: Callable[[np.ndarray], float], theta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Central differences, and how far from them the true gradient may be."""
        low, high = self._env.chain.low, self._env.chain.high
        moves = np.diag(1e-6 * self._width)
        above, below = np.minimum(theta + moves, high), np.maximum(theta - moves, low)
        upper, lower = (np.array([function(point) for point in side]) for side in (above, below))
        span = np.diag(above - below)
        slope = (upper - lower) / span
        return slope, _RELATIVE * abs(slope * span).max() / span + 1e-13 * abs(upper) / span

    def _simulated_slope(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = 0.02 * self._width
        upper, lower = (
            np.transpose([self._simulated_risk(theta + move) for move in np.diag(sign * steps)])
            for sign in (1, -1)
        )
        slope = (upper[0] - lower[0]) / (2 * steps)
        noise = _SIGNIFICANT * np.hypot(upper[1], lower[1]) / (2 * steps)
        return slope, noise + 0.1 * abs(slope * steps).max() / steps


def _show(value: Any) -> str:
    numbers = ", ".join(f"{number:.6g}" for number in np.ravel(value))
    return f"[{numbers}]" if np.ndim(value) else numbers


def _mismatch(name: str, theta: np.ndarray, declared: Any, source: str, measured: Any) -> str:
    return (
        f"at theta={_show(theta)} it returns {_show(declared)}, but {source} {_show(measured)}. "
        f"Correct `{name}`, or remove it: it is optional."
    )
