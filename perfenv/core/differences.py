"""Central differences that never leave the box, outside which a loss may be undefined."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from perfenv.core.autograd import DERIVATIVES
from perfenv.core.errors import SlowDifferencesWarning
from perfenv.core.user_code import is_ours

# The cube root of the machine precision: the best step for central differences.
DIFFERENCE_STEP = 6e-6
# Beyond so many coordinates, the differences of even a cheap function take milliseconds.
MANY_IN_PYTHON, _MANY_IF_COMPILED = 200, 999


def are_slow(low: np.ndarray, high: np.ndarray, *, compiled: bool = False) -> bool:
    """Whether differences in this box are worth a warning, however cheap the function."""
    return bool(np.sum(low < high) > (_MANY_IF_COMPILED if compiled else MANY_IN_PYTHON))


def cost_of(name: str, low: np.ndarray, high: np.ndarray) -> str:
    """What differences cost, and the remedy. `name` is "loss" or "exposure"."""
    each, derivative = "sample" if name == "loss" else "Jacobian", DERIVATIVES[name]
    return (
        f"With no `{derivative}`, finite differences call `{name}` {2 * np.sum(low < high):,} "
        f"times for each {each}, which is slow. Write `{derivative}`, or write the problem's "
        f"`{name}` in torch and set `autograd = True`."
    )


def warn_of_differences(name: str, low: np.ndarray, high: np.ndarray) -> None:
    warn_slow(cost_of(name, low, high))


def warn_slow(text: str) -> None:
    """At the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and is_ours(frame.f_globals.get("__name__", "")):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, SlowDifferencesWarning, stacklevel=level)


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
