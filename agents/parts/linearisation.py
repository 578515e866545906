"""The directions in which θ moves an exposure h: its Jacobian H, made orthonormal.

A move of θ is measured in `units`, one for each coordinate.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.linalg import norm

from agents.base.region import Region
from agents.base.size_limit import ON_REWARDS_ALONE
from agents.saving.state import Shape
from perfenv.core.errors import UnsuitableError
from perfenv.core.exposure import MAX_EXPOSURE, Exposure, OfTheta

_RIDGE = 1e-4  # of the largest eigenvalue of HHᵀ, for numbers that repeat each other


@dataclass
class Linearisation:
    """H, and a `whitening` W such that the rows of WH are orthonormal."""

    jacobian: Annotated[np.ndarray, Shape("k", "d")]
    whitening: Annotated[np.ndarray, Shape("k", "k")]

    @classmethod
    def of(cls, exposure: Exposure, theta: np.ndarray, units: np.ndarray) -> Self:
        """Each number of the exposure counts alike, whatever its own unit."""
        jacobian = np.ascontiguousarray(exposure.jacobian(theta) * units)  # as a file gives it back
        lengths = norm(jacobian, axis=1)
        lengths[lengths == 0] = math.inf
        rows = jacobian / lengths[:, np.newaxis]
        values, axes = np.linalg.eigh(rows @ rows.T)
        whitening = (axes / np.sqrt(values + _RIDGE * max(values[-1], 1))).T / lengths
        return cls(jacobian, np.ascontiguousarray(whitening))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A random unit vector among the moves that change h, or 0 if there is none."""
        move = rng.standard_normal(len(self.jacobian)) @ self.whitening @ self.jacobian
        return move / (math.sqrt(move @ move) or 1)

    def squares(self, move: np.ndarray) -> np.ndarray:
        """The squared length of a move, and of its part that changes h."""
        seen = self.whitening @ (self.jacobian @ move)
        return np.array([move @ move, seen @ seen])

    @property
    def sees_all(self) -> bool:
        return self.jacobian.shape[0] >= self.jacobian.shape[1]

    def seen(self, move: np.ndarray) -> np.ndarray:
        """The part of a move that changes h."""
        return self.whitening @ (self.jacobian @ move) @ self.whitening @ self.jacobian

    def least_slope(self, change: np.ndarray, reach: float) -> np.ndarray:
        """The φ with the shortest Hᵀφ and φ·change = 1. Less, for a move shorter than `reach`."""
        white = self.whitening @ change
        return white @ self.whitening / max(white @ white, reach**2)

    def misjudges(self, move: np.ndarray, change: np.ndarray, share: float) -> bool:
        """Whether it errs by over this share about the `change` of h that a short move made."""
        error = self.whitening @ (change - self.jacobian @ move)
        is_newly_seen = change[~self.whitening.any(axis=0)].any()
        return bool(is_newly_seen or norm(error) > share * norm(self.whitening @ change))


def exposure_in(region: Region, function: OfTheta | None, jacobian: OfTheta | None) -> Exposure:
    """With no `function`, the population may see all of θ."""
    if function is None and jacobian is not None:
        raise ValueError("exposure_jacobian needs its exposure: give both, or neither")
    if function is None and region.size > MAX_EXPOSURE:
        raise UnsuitableError(
            f"with no exposure, Guided takes up to {MAX_EXPOSURE} coordinates, got {region.size}. "
            f"Give the problem an `exposure`, or use {ON_REWARDS_ALONE}."
        )
    if function is None:
        function, jacobian = np.ravel, _identity
    exposure = Exposure(function, jacobian, region.shape, region.low, region.high)
    exposure.warn_if_slow()
    return exposure


def units_in(region: Region) -> np.ndarray:
    """The box gives the coordinates' proportions, but may be far wider than any good θ."""
    size, closed = max(1.0, math.hypot(*region.start)), np.isfinite(region.high - region.low)
    width = float(np.median(region.scales[closed])) if closed.any() else size
    return np.where(closed, region.scales / width * min(width, size), size)


def _identity(theta: np.ndarray) -> np.ndarray:
    return np.eye(theta.size)
