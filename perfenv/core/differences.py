"""Central differences that never leave the box, outside which a loss may be undefined."""

from collections.abc import Callable
from typing import Any

import numpy as np

# The cube root of the machine precision: the best step for central differences.
DIFFERENCE_STEP = 6e-6


def either_side(centre: float, step: float, low: float, high: float) -> tuple[float, float]:
    """The two points to difference, the upper first."""
    return min(centre + step, high), max(centre - step, low)


def slopes(
    function: Callable[[np.ndarray], Any],
    point: np.ndarray,
    steps: np.ndarray,
    low: np.ndarray | float = -np.inf,
    high: np.ndarray | float = np.inf,
) -> np.ndarray:
    """The slope of a number or an array along each coordinate: 0 along one that cannot move."""
    found = {}
    for i, side in enumerate(np.broadcast(point, steps, low, high)):
        above, below = point.copy(), point.copy()
        above[i], below[i] = either_side(*side)
        if above[i] > below[i]:
            found[i] = (function(above) - function(below)) / (above[i] - below[i])
    flat = np.zeros_like(next(iter(found.values()), 0.0))
    return np.array([found.get(i, flat) for i in range(len(point))], dtype=float)
