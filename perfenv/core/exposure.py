"""What a population can see of θ, and how that changes with θ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.differences import DIFFERENCE_STEP, are_slow, slopes, warn_of_differences

MAX_EXPOSURE = 200
"""The most numbers in an exposure: each takes probes of its own."""

OfTheta = Callable[[np.ndarray], ArrayLike]


@dataclass(eq=False)
class Exposure:
    """A user's `exposure` and `exposure_jacobian`, on a flat θ, with what they return checked.

    Attributes:
        shape: θ's, in which both functions take it.
        low: With `high`, the flat box, which differences never leave.
        count: How many numbers it has, once that is known.
    """

    function: OfTheta
    given_jacobian: OfTheta | None
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    count: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"exposure must be a function of theta, got {self.function!r:.80}")
        if not (self.given_jacobian is None or callable(self.given_jacobian)):
            raise ValueError("exposure_jacobian must be a function of theta")

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        seen = self._numbers("exposure", self.function, theta).ravel()
        if not 1 <= len(seen) <= MAX_EXPOSURE:
            raise ValueError(
                f"exposure must return from 1 to {MAX_EXPOSURE} numbers, got {len(seen):,}: give "
                "only what the population reacts to, such as a score's slope"
            )
        if self.count not in (None, len(seen)):
            raise ValueError(f"exposure must always return {self.count} numbers, got {len(seen)}")
        self.count = len(seen)
        return seen

    def jacobian(self, theta: np.ndarray) -> np.ndarray:
        """A row for each number, and a column for each coordinate."""
        if self.given_jacobian is None:
            return slopes(self, theta, self.steps(theta), self.low, self.high).T
        rows, count = (
            self._numbers("exposure_jacobian", self.given_jacobian, theta),
            len(self(theta)),
        )
        is_a_row = count == 1 and rows.shape in (theta.shape, self.shape)
        if not is_a_row and rows.shape not in ((count, len(theta)), (count, *self.shape)):
            raise ValueError(
                "exposure_jacobian must return a row for each number of the exposure, in the "
                f"shape {(count, *self.shape)}, got {rows.shape}"
            )
        return rows.reshape(count, -1)

    def warn_if_slow(self) -> None:
        if self.given_jacobian is None and are_slow(self.low, self.high):
            warn_of_differences("exposure", self.low, self.high)

    def steps(self, theta: np.ndarray) -> np.ndarray:
        """Those of differences."""
        return DIFFERENCE_STEP * np.maximum(abs(theta), np.minimum(1, self.high - self.low))

    def _numbers(self, name: str, function: OfTheta, theta: np.ndarray) -> np.ndarray:
        given = function(theta.reshape(self.shape).copy())
        try:
            numbers = np.array(given, dtype=float)
        except (TypeError, ValueError, RuntimeError):
            raise ValueError(f"{name} must return an array of numbers, got {given!r:.80}") from None
        if not np.isfinite(numbers).all():
            raise ValueError(f"{name} must return finite numbers, got {given!r:.80}")
        return numbers
