"""The check of each action. It is a kernel: NumPy would take longer than a step."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from perfenv.compiled import Kernel, Struct
from perfenv.core.arguments import brief, outside
from perfenv.core.constraints import ROUNDING, Polytope


class ActionValidator:
    """Lets into `theta` only what `allowed` holds, to within the rounding of a float32 policy."""

    def __init__(self, allowed: Polytope, theta: np.ndarray) -> None:
        self._allowed = allowed
        floor, ceiling = allowed.tolerant_bounds()
        rows, columns, weights = allowed.entries
        self.struct = Struct(
            proposal=theta.copy(),
            theta=theta,
            low=allowed.low,
            high=allowed.high,
            floor=floor,
            ceiling=ceiling,
            firsts=np.searchsorted(rows, np.arange(len(allowed.matrix) + 1)),
            columns=columns,
            weights=weights,
            lower=allowed.lower - allowed.slack,
            upper=allowed.upper + allowed.slack,
        )
        self.proposal = self.struct.proposal.reshape(allowed.shape)
        self._shape = allowed.shape
        self.kernel = Kernel(_admit, self.struct)
        self._admit = functools.partial(self.kernel.call, self.struct.address, 0.0)

    def deploy(self, action: ArrayLike) -> None:
        """Make `action` the deployed model, or raise and change nothing."""
        self.propose(action)
        if not self._admit():
            raise self.refusal(self.proposal)

    def propose(self, action: ArrayLike) -> None:
        """Make `action` the `proposal`, for `kernel` to deploy or refuse."""
        try:
            theta = np.asarray(action, float)
        except (TypeError, ValueError):
            raise ValueError(f"action must be an array of numbers, got {brief(action)}") from None
        if theta.shape != self._shape:
            raise ValueError(f"action must have shape {self._shape}, got {theta.shape}")
        self.proposal[...] = theta

    def allows(self, thetas: np.ndarray) -> np.ndarray:
        """Whether `deploy` would take θ. Of a batch, False for some row if it would refuse any."""
        if (table := self._allowed.table) and thetas.shape[-len(table) :] == table:
            thetas = thetas.reshape(*thetas.shape[: -len(table)], -1)
        within = self._within_bounds(thetas)  # an infinite θ would make `keeps` warn
        return within & self._allowed.keeps(thetas) if within.all() else within

    def refusal(self, theta: np.ndarray) -> ValueError:
        allowed, theta = self._allowed, theta.ravel()
        if self._within_bounds(theta):
            return allowed.refusal(theta, "action")
        within = (self.struct.floor <= theta) & (theta <= self.struct.ceiling)
        flat = theta, allowed.low, allowed.high, within
        return outside("action", *(own.reshape(allowed.shape) for own in flat))

    def _within_bounds(self, thetas: np.ndarray) -> np.ndarray:
        return ((self.struct.floor <= thetas) & (thetas <= self.struct.ceiling)).all(axis=-1)


def _admit(s: Struct) -> float:
    for i in range(len(s.theta)):
        if not s.floor[i] <= s.proposal[i] <= s.ceiling[i]:
            return 0.0
    for row in range(len(s.lower)):  # as `Polytope.keeps`
        total = size = 0.0
        for k in range(s.firsts[row], s.firsts[row + 1]):
            term = s.weights[k] * s.proposal[s.columns[k]]
            total, size = total + term, size + abs(term)
        if not s.lower[row] - ROUNDING * size <= total <= s.upper[row] + ROUNDING * size:
            return 0.0
    for i in range(len(s.theta)):
        s.theta[i] = min(max(s.proposal[i], s.low[i]), s.high[i])
    return 1.0
