"""A declared gradient or Jacobian against differences, along axes that cover every coordinate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from perfenv.core import autograd
from perfenv.core.constraints import Polytope
from perfenv.core.differences import slopes
from perfenv.core.problem import Problem
from perfenv.measure.checks.behaviour import mismatch, show

RELATIVE = 1e-4
FINE_STEP = 1e-6  # as a share of the region's width
# A mismatch must last at these steps too. The first may have crossed a kink, as a ReLU's, or have
# been lost to rounding.
_OTHER_STEPS = FINE_STEP / 30, FINE_STEP / 1000, FINE_STEP * 30


class WrongSlope(NamedTuple):
    theta: np.ndarray
    direction: str
    claimed: float
    found: float
    row: int | None = None

    @classmethod
    def along(
        cls, axis: np.ndarray, theta: np.ndarray, box: Polytope, claimed: float, found: float
    ) -> "WrongSlope":
        """From the changes over the whole of `axis`."""
        moved, *others = np.flatnonzero(axis)
        length = np.linalg.norm(axis) if others else axis[moved]
        direction = show(axis / length) if others else box.name(int(moved))
        return cls(theta, direction, claimed / length, found / length)

    def words(self, name: str, source: str, problem: Problem) -> str:
        fault = (
            f"gives {'' if self.row is None else f'number {self.row} '}a slope of "
            f"{self.claimed:.6g} along {self.direction}, but differences of {source} give "
            f"{self.found:.6g}"
        )
        if getattr(getattr(problem, name), "__module__", "") != autograd.__name__:
            return mismatch(name, self.theta, fault)
        return (
            f"at theta={show(self.theta)} torch {fault}. Something in {source} hides θ from "
            "autograd, such as .detach(), .item(), torch.no_grad() or torch.tensor(...)."
        )


def wrong_slope(
    function: Callable[[np.ndarray], Any],
    claimed: np.ndarray,
    theta: np.ndarray,
    axes: np.ndarray,
    box: Polytope,
) -> WrongSlope | None:
    """A mismatch, traced to one coordinate where no constraint forbids that."""
    if not len(axes):
        return None
    rows, size = np.atleast_2d(claimed), abs(np.ravel(function(theta)))

    def slope_along(axis: np.ndarray, step: float = FINE_STEP) -> np.ndarray:
        return slopes(lambda t: function(theta + t * axis), np.zeros(1), np.full(1, step)).ravel()

    found = np.array([slope_along(axis) for axis in axes])
    steepest = abs(found).max(axis=0)
    # A number that θ hardly moves may be the small difference of large terms.
    slack, rounding = RELATIVE * steepest + 1e-9 * steepest.max(), 1e-13 * size / 2

    def misses(step: float, axis: np.ndarray) -> np.ndarray:
        return abs(rows @ axis - slope_along(axis, step)) - slack - rounding / FINE_STEP

    excess = abs(axes @ rows.T - found) - slack - rounding / FINE_STEP
    for index in np.argsort(-excess.max(axis=1)):
        axis, lasting = axes[index], excess[index]
        for step in _OTHER_STEPS:
            if not (lasting <= 0).all():
                lasting = np.minimum(lasting, misses(step, axis))
        if (lasting <= 0).all():
            continue
        row = int(lasting.argmax())
        while len(moved := np.flatnonzero(axis)) > 1 and not len(box.matrix):
            half = axis * (np.arange(len(axis)) < moved[len(moved) // 2])
            axis = max(half, axis - half, key=lambda own: misses(FINE_STEP, own)[row])
        slope = slope_along(axis)[row]
        fault = WrongSlope.along(axis, theta, box, rows[row] @ axis, slope)
        return fault._replace(row=row if claimed.ndim > 1 else None)
    return None
