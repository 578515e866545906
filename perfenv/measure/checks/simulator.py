"""Long-run means by simulation, each with a range that allows for memory and for rare events."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfenv.core.problem import start
from perfenv.measure.budget import BudgetedEnv, OverBudgetError

BATCHES = 32
_SIGNIFICANT = 5.5  # standard errors
# The chain settles first, for a quarter of the length: at least eight lags.
_SETTLING_BATCHES = BATCHES // 4
_LAGS_IN_A_FULL_BATCH = 25
_FULL_IN_PYTHON, _FULL_COMPILED = 40_000, 1_000_000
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
        self.env, self._seed = env, seed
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
        self.restart()
        self.env.losses(theta, _SETTLING_BATCHES * steps)
        return np.array([mean_of(steps) for _ in range(BATCHES)])

    def restart(self) -> None:
        self.env.reset(self._seed)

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
        squares = (rest**2).sum(axis=0)
        # Neighbours that stray together are worth fewer than their number. Near some θ the chain
        # may be far slower than its rate.
        likeness = (rest[1:] * rest[:-1]).sum(axis=0) / np.where(squares > 0, squares, 1)
        seen = (1 + np.minimum(likeness, 0.9)) / (1 - np.minimum(likeness, 0.9))
        independent = BATCHES / np.maximum(seen, 1 + 2 * (1 / self.rate - 1) * BATCHES / length)
        spread = _SIGNIFICANT * np.sqrt(squares / (BATCHES - 1) / independent)
        tail = _SIGNIFICANT**2 / 3 * (rest.max(axis=0) + rest.min(axis=0)) / independent
        return Range(mean - spread + np.minimum(tail, 0), mean, mean + spread + np.maximum(tail, 0))
