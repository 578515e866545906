"""Checks of what a problem declares against what it does. Each yields what to change."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.contracts import Sample
from perfenv.core.differences import slopes
from perfenv.core.members import Truth, declared, loss_of
from perfenv.core.problem import Problem
from perfenv.envs.env import PerformativeEnv
from perfenv.measure.budget import Budget, BudgetedEnv, OverBudgetError
from perfenv.measure.checks.behaviour import show
from perfenv.measure.places import Places
from perfenv.measure.simulation import Estimate, batch_means, correlation_time

NAMES = ("loss_gradient", "risk", "risk_gradient", "optimum", "stable_point")
_SIGNIFICANT = 5.5  # standard errors: a false alarm in about 200,000 comparisons
_RELATIVE = 1e-4
# As shares of the region's width: the step of a difference, without noise and with it.
_FINE_STEP, _COARSE_STEP = 1e-6, 0.02
# Each batch of `batch_means` must long outlast the chain's memory, or its error is too small.
_BATCHES = 32
_MEMORIES = 10 * _BATCHES


def claims_of(problem: Problem) -> list[str]:
    """Those of `NAMES` that it declares. A property that fails is left for its check to show."""
    truth = Truth(problem)
    claims: tuple[Callable[[], object], ...] = (
        lambda: declared(problem).loss_gradient,
        lambda: truth.risk,
        lambda: truth.risk_gradient,
        lambda: truth.optimum,
        lambda: truth.stable_point,
    )
    absent = []
    for name, claim in zip(NAMES, claims, strict=True):
        with contextlib.suppress(Exception):
            absent += [name] if claim() is None else []
    return [name for name in NAMES if name not in absent]


class Claims:
    """One method for each of `NAMES`. Each raises `OverBudgetError` if it was cut short."""

    def __init__(self, env: PerformativeEnv, mixing_rate: float, seed: int) -> None:
        self._env, self._problem_loss, self._seed = BudgetedEnv(env), loss_of(env.problem), seed
        self._truth, self._places = Truth(env.problem), Places(env.problem)
        self._loss_gradient = declared(env.problem).loss_gradient
        self._settle = math.ceil(25 / mixing_rate)
        self._full_length = 40_000 if env.chain.kernel is None else 1_000_000
        rng = np.random.default_rng(seed)
        self._inside, self._axes = list(self._places.inside(rng, 4, 0.8)), self._places.axes(rng)
        self._risk_is_right = self._loss_gradient_is_right = False

    def test(self, name: str, budget: Budget) -> Iterator[str]:
        self._env = BudgetedEnv(self._env.env, budget)
        tests = self.loss_gradient, self.risk, self.risk_gradient, self.optimum, self.stable_point
        return tests[NAMES.index(name)]()

    def loss_gradient(self) -> Iterator[str]:
        assert self._loss_gradient
        for theta in self._inside:
            for sample in self._settled_samples(theta, 5):
                slope = self._slope(functools.partial(self._loss, sample=sample), theta)
                claimed = self._loss_gradient(theta, sample)
                if fault := self._wrong_slope("loss_gradient", "`loss`", theta, claimed, *slope):
                    yield fault
                    return
        self._loss_gradient_is_right = True

    def risk(self) -> Iterator[str]:
        assert self._truth.risk
        points = [self._places.start, *self._inside]
        if (best := self._truth.optimum) is not None and self._allowed(best):
            points.append(best)
        claims, length = [float(self._truth.risk(x)) for x in points], self._length(len(points))
        for theta, value in zip(points, claims, strict=True):
            measured = self._simulated_risk(theta, length)
            rounding = 1e-6 * np.ptp(claims) + 1e-12 * abs(value)
            if not abs(value - measured.value) <= _SIGNIFICANT * measured.error + rounding:
                found = f"simulation gives, to ± {measured.error:.2g}, {show(measured.value)}"
                yield _mismatch("risk", theta, f"returns {show(value)}, but {found}")
                return
        self._risk_is_right = True
        self._admit_if_short(length)

    def risk_gradient(self) -> Iterator[str]:
        assert self._truth.risk_gradient
        length = self._length(0 if self._risk_is_right else 2 * len(self._inside) * len(self._axes))
        for theta in self._inside:
            if self._risk_is_right:
                slope = self._slope(lambda point: self._risk(point, length).value, theta)
            else:
                slope = self._simulated_slope(theta, length)
            claimed = self._truth.risk_gradient(theta)
            if fault := self._wrong_slope("risk_gradient", "the risk", theta, claimed, *slope):
                yield fault
                return
        self._admit_if_short(length)

    def optimum(self) -> Iterator[str]:
        if (best := self._truth.optimum) is None:
            return
        if not self._allowed(best):
            yield f"{show(best)} is not a θ within `bounds` and `constraints`. Give one that is."
            return
        shares = (0.002, 0.02, 0.1) if self._risk_is_right else (0.03, 0.15)
        # Towards the points inside too: from a vertex, every axis may lead out of the region.
        ways = [*self._axes[:16], *-self._axes[:16], *(self._inside - best)]
        rivals = [self._places.project(best + share * way) for share in shares for way in ways]
        rivals += [self._places.start, *self._inside]
        length = self._length(0 if self._risk_is_right else len(rivals) + 1)
        own, risks = self._risk(best, length), [self._risk(theta, length) for theta in rivals]
        rounding = 1e-7 * np.ptp([risk.value for risk in risks])
        for theta, risk in sorted(zip(rivals, risks, strict=True), key=lambda pair: pair[1]):
            if own.value - risk.value > _SIGNIFICANT * math.hypot(own.error, risk.error) + rounding:
                yield (
                    f"the risk is {own.value:.6g} at {show(best)}, but {risk.value:.6g} at "
                    f"{show(theta)}. Correct `optimum`, or remove it."
                )
                return
        self._admit_if_short(length)

    def stable_point(self) -> Iterator[str]:
        if (point := self._truth.stable_point) is None:
            return
        if not self._allowed(point):
            yield (
                f"{show(point)} is not a θ within `bounds` and `constraints`. Give the one that "
                "SGD reaches."
            )
            return
        mean, error = self._mean_loss_gradient(point, max(6400, _BATCHES * self._settle))
        elsewhere = abs(self._mean_loss_gradient(self._inside[0], 64)[0])
        slack, units = _SIGNIFICANT * error + _RELATIVE * elsewhere.max(), self._places.units
        if len(self._places.polytope.matrix):  # a face mixes the coordinates' errors
            slack = np.linalg.norm(slack * units) / units
        # What is left of the gradient once the walls have held back a small step against it.
        step = _RELATIVE * units**2 / (abs(mean * units).max() or 1)
        left = (self._places.project(point) - self._places.project(point - step * mean)) / step
        if (abs(left) > slack + _FINE_STEP * abs(mean * units).max() / units).any():
            yield (
                f"the mean gradient of the loss at {show(point)} is {show(mean)}, so retraining "
                "would move on. Correct `stable_point`, or remove it."
            )

    def _allowed(self, theta: np.ndarray) -> bool:
        return theta.shape == self._places.low.shape and bool(self._env.env.chain.allows(theta))

    def _length(self, simulations: int) -> int:
        """The samples for each of so many simulations, with time to spare."""
        if not simulations:
            return self._full_length
        length = int(min(self._full_length, 0.7 * self._env.steps_left / simulations))
        if length < min(_BATCHES * self._settle, self._full_length):
            raise OverBudgetError
        return length

    def _admit_if_short(self, length: int) -> None:
        if length < self._full_length:
            raise OverBudgetError(
                f"more than {length:,} of {self._full_length:,} samples at each θ"
            )

    def _risk(self, theta: np.ndarray, length: int) -> Estimate:
        if self._risk_is_right and self._truth.risk:
            self._env.budget.spend()
            return Estimate(float(self._truth.risk(theta)), 0.0)
        return self._simulated_risk(theta, length)

    def _simulated_risk(self, theta: np.ndarray, length: int) -> Estimate:
        self._env.reset(self._seed)
        self._env.losses(theta, self._settle)
        losses = self._env.losses(theta, max(length, _BATCHES * self._settle))
        # Near some θ the chain may be far slower than was measured.
        while len(losses) < _MEMORIES * correlation_time(losses) and len(losses) < 128 * length:
            losses = np.append(losses, self._env.losses(theta, len(losses)))
        return batch_means(losses)

    def _settled_samples(self, theta: np.ndarray, count: int) -> Iterator[Sample]:
        self._env.reset(self._seed)
        self._env.losses(theta, self._settle)
        chain = self._env.env.chain
        for _ in range(count):
            self._env.budget.spend()
            self._env.env.step(theta)
            yield chain.layout.sample(chain.sample)

    def _loss(self, theta: np.ndarray, sample: Sample) -> float:
        self._env.budget.spend()
        return self._problem_loss(theta, sample)

    def _mean_loss_gradient(self, theta: np.ndarray, count: int) -> np.ndarray:
        """Two rows: the mean and its standard error."""
        steps, box = _FINE_STEP * self._places.units, self._places.polytope
        gradients = [
            self._loss_gradient(theta, sample)
            if self._loss_gradient and self._loss_gradient_is_right
            else slopes(
                functools.partial(self._loss, sample=sample), theta, steps, box.low, box.high
            )
            for sample in self._settled_samples(theta, count)
        ]
        return np.transpose([batch_means(column) for column in np.array(gradients).T])

    def _slope(
        self, function: Callable[[np.ndarray], float], theta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The change along each axis by central differences, and how far off that may be."""
        origin, steps = np.zeros(len(self._axes)), np.full(len(self._axes), _FINE_STEP)
        slope = slopes(lambda shares: function(theta + shares @ self._axes), origin, steps)
        rounding = 1e-13 * abs(function(theta)) / (2 * steps)
        return slope, _RELATIVE * abs(slope).max(initial=0) + rounding

    def _simulated_slope(self, theta: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        upper, lower = (
            np.transpose([self._simulated_risk(theta + step * axis, length) for axis in self._axes])
            for step in (_COARSE_STEP, -_COARSE_STEP)
        )
        slope = (upper[0] - lower[0]) / (2 * _COARSE_STEP)
        noise = _SIGNIFICANT * np.hypot(upper[1], lower[1]) / (2 * _COARSE_STEP)
        return slope, noise + 0.1 * abs(slope).max()

    def _wrong_slope(
        self,
        name: str,
        source: str,
        theta: np.ndarray,
        claimed: ArrayLike,
        slope: np.ndarray,
        slack: np.ndarray,
    ) -> str | None:
        gradient = np.asarray(claimed, dtype=float)
        if gradient.shape != theta.shape:
            return _mismatch(name, theta, f"has the shape {gradient.shape}, and not θ's")
        misses = abs(self._axes @ gradient - slope) - slack
        if (misses <= 0).all():
            return None
        axis = self._axes[worst := misses.argmax()]
        length, (moved, *others) = np.linalg.norm(axis), np.flatnonzero(axis)
        way = show(axis / length) if others else f"theta[{moved}]"
        return _mismatch(
            name,
            theta,
            f"returns {show(gradient)}, a slope of {axis @ gradient / length:.6g} along {way}, but "
            f"differences of {source} give {slope[worst] / length:.6g}",
        )


def _mismatch(name: str, theta: np.ndarray, fault: str) -> str:
    return f"at theta={show(theta)} it {fault}. Correct `{name}`, or remove it: it is optional."
