"""Long-run means by simulation, each with a range that allows for memory and for rare events."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfenv.core.problem import start
from perfenv.measure.budget import BudgetedEnv, OverBudgetError
from perfenv.measure.simulation import variance_inflation

BATCHES = 32
_SIGNIFICANT = 5.5  # standard errors
# The chain settles first, for a quarter of the length: at least eight lags.
_SETTLING_BATCHES = BATCHES // 4
_LAGS_IN_A_FULL_BATCH = 25
_FULL_IN_PYTHON, _FULL_COMPILED, _FULL_AT_LEAST = 40_000, 1_000_000, 10_000
_SPARE = 0.8  # of the steps that seem to be left


class UnknownLagError(Exception):
    """Nothing can be simulated to its long run."""


class Range(NamedTuple):
    """Each is a number, or a vector for a mean of vectors."""

    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray

    @property
    def margin(self) -> np.ndarray:
        return np.maximum(self.high - self.mean, self.mean - self.low)


class CheckedEnv(BudgetedEnv):
    """It keeps what the test of mixing sees, which may be more than there is time for again."""

    held = np.empty(0)
    """The losses of the longest hold of θ₀, without the first quarter."""

    def features(self, theta: np.ndarray, steps: int) -> np.ndarray:
        rows = super().features(theta, steps)
        losses = rows[steps // 4 :, -1]
        if len(losses) > len(self.held) and np.array_equal(theta, start(self.problem)):
            self.held = losses.copy()
        return rows


class Simulator:
    """Every θ meets the same noise, so a difference between two is more exact than either."""

    def __init__(self, env: CheckedEnv, seed: int) -> None:
        self.env, self.seed = env, seed
        self.rate: float | None = None
        """The mixing rate, as far as it is known."""
        self._losses: dict[tuple[bytes, int], np.ndarray] = {}

    @property
    def shortest(self) -> int:
        """The length of a coarse simulation: one lag to a batch."""
        if self.rate is None:
            raise UnknownLagError
        return BATCHES * math.ceil(1 / self.rate)

    def full_length(self, at_most: float = math.inf) -> int:
        wanted = _FULL_IN_PYTHON if self.env.env.chain.kernel is None else _FULL_COMPILED
        wanted = int(max(wanted / self.env.shortening, _FULL_AT_LEAST))
        return int(max(min(wanted, at_most), _LAGS_IN_A_FULL_BATCH * self.shortest))

    def affordable(self, simulations: float) -> float:
        """The length that so many simulations may each have."""
        return _SPARE * self.env.steps_left / (simulations * (1 + _SETTLING_BATCHES / BATCHES))

    def batches(
        self, theta: np.ndarray, length: int, mean_of: Callable[[int], np.ndarray | float]
    ) -> np.ndarray:
        """Once the chain has settled under `theta`, `mean_of(steps)` for each batch."""
        steps = math.ceil(length / BATCHES)
        if (BATCHES + _SETTLING_BATCHES) * steps > self.env.steps_left:
            raise OverBudgetError
        self.env.reset(self.seed)
        self.env.losses(theta, _SETTLING_BATCHES * steps)
        return np.array([mean_of(steps) for _ in range(BATCHES)])

    def losses(self, theta: np.ndarray, length: int) -> np.ndarray:
        """The mean loss in each batch."""
        if (key := (theta.tobytes(), length)) not in self._losses:
            self._losses[key] = self.batches(
                theta, length, lambda steps: self.env.losses(theta, steps).mean()
            )
        return self._losses[key]

    def range_of(self, batches: np.ndarray, length: int) -> Range:
        """An empirical Bernstein interval, with its second term on the side of the longer tail.

        Where an event was seen only a few times, the standard error is itself much too small.
        """
        assert self.rate
        mean = batches.mean(axis=0)
        rest = batches - mean
        # Near some θ the chain may be far slower than its rate, so the batches have a say too.
        by_rate = 1 + 2 * (1 / self.rate - 1) * len(batches) / length
        independent = len(batches) / np.maximum(variance_inflation(rest), by_rate)
        spread = _SIGNIFICANT * batches.std(axis=0, ddof=1) / np.sqrt(independent)
        tail = _SIGNIFICANT**2 / 3 * (rest.max(axis=0) + rest.min(axis=0)) / independent
        return Range(mean - spread + np.minimum(tail, 0), mean, mean + spread + np.maximum(tail, 0))
