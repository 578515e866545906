"""A slope that drifts, learnt by normalised least mean squares at several rates at once.

How fast it drifts is not known, so the filter that has lately predicted best is believed. One
filter stays at 0, and is believed where nothing can be predicted.

Reference: Arenas-García et al., "Combinations of Adaptive Filters", 2016.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from agents.saving.state import Shape

_RATES = np.array([1.0, 0.3, 0.1, 0.03, 0.0])
_RECENCY = 60  # the error of reading i counts as i to this power, so a wild filter is soon left


@dataclass
class Filters:
    slopes: Annotated[np.ndarray, Shape(len(_RATES), "k")]
    errors: Annotated[np.ndarray, Shape(len(_RATES))]

    @classmethod
    def at_zero(cls, size: int) -> Self:
        return cls(np.zeros((len(_RATES), size)), np.zeros(len(_RATES)))

    @property
    def best(self) -> np.ndarray:
        return self.slopes[self.errors.argmin()]

    def add(self, change: np.ndarray, rise: float, direction: np.ndarray, count: int) -> None:
        """Take in the `count`th reading of slope·change. Each slope moves along `direction`."""
        misses = rise - self.slopes @ change
        self.errors += (misses**2 - self.errors) * (_RECENCY + 1) / (count + _RECENCY)
        self.slopes += (_RATES * misses)[:, np.newaxis] * direction
