"""Changes of θ that leave an exposure alone."""

from collections.abc import Callable

import numpy as np

from perfenv.core.differences import slopes
from perfenv.measure.theta_sampler import ThetaSampler

OfFlatTheta = Callable[[np.ndarray], np.ndarray]
_DIFFERENCE_STEP = 1e-4  # of the region's width: long enough for an exposure in float32
_RANK_TOLERANCE = 1e-6
# The exposure is restored if this share of its change is left, or only rounding.
_RESTORED, _ROUNDING = 1e-5, 1e-12
_HALVINGS, _ITERATIONS = 10, 40
_DETOUR = 0.3  # of the step


class LevelSet:
    """The allowed θs that have the same exposure as `theta`.

    Args:
        jacobian: The exposure's. Without it, differences are taken within the region.
    """

    def __init__(
        self,
        exposure: OfFlatTheta,
        jacobian: OfFlatTheta | None,
        sampler: ThetaSampler,
        theta: np.ndarray,
    ) -> None:
        self.theta, self._level = theta, exposure(theta)
        self._exposure, self._sampler, basis = exposure, sampler, sampler.basis
        if jacobian is None:
            origin = np.zeros(basis.shape[1])
            moved = lambda shares: exposure(sampler.project(theta + basis @ shares))  # noqa: E731
            rows = slopes(moved, origin, origin + _DIFFERENCE_STEP).T
        else:
            rows = jacobian(theta) @ basis
        rows = rows.reshape(len(self._level), -1)
        # Each number counts alike, whatever its units, unless its slopes are only rounding.
        sizes = np.linalg.norm(rows, axis=1) + 1e-3 * abs(self._level)
        self._sizes = np.where(sizes > 0, sizes, 1)
        left, values, right = np.linalg.svd(rows / self._sizes[:, None], full_matrices=False)
        kept = values > _RANK_TOLERANCE
        self.dimension = basis.shape[1] - int(kept.sum())
        self._moving, self._inverse = left[:, kept], basis @ (right[kept].T / values[kept])
        self._normals = np.linalg.qr(self._inverse / sampler.units[:, None])[0]
        self._reach = 1.0
        """The share of a step after which the exposure could last be restored."""

    def towards(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """A θ on the way to `target`, and one near that on the level set. None if there is none."""
        free = None
        for reach in self._reach / 2 ** np.arange(_HALVINGS):
            point = self.theta + reach * (target - self.theta)
            drift = np.linalg.norm(self._drift(point))
            if drift <= _ROUNDING:  # an exposure with steps, as of a sign, needs the longer change
                return point if free is None else free, point
            free = point
            restored = self._restored(point, float(drift))
            if restored is not None and self._is_gentle(point, restored):
                self._reach = reach
                return free, restored
        return None

    def _is_gentle(self, point: np.ndarray, restored: np.ndarray) -> bool:
        """A long way round to the level set would be a change of its own, with its own reaction."""
        units = self._sampler.units
        step, correction = (point - self.theta) / units, (restored - point) / units
        detour = correction + self._normals @ (self._normals.T @ step)
        return bool(np.linalg.norm(detour) <= _DETOUR * np.linalg.norm(step))

    def _drift(self, theta: np.ndarray) -> np.ndarray:
        return (self._exposure(theta) - self._level) / self._sizes

    def _restored(self, point: np.ndarray, drift: float) -> np.ndarray | None:
        """By Broyden's method along the Jacobian's rows, as a curved level set leaves any line."""
        residual = self._drift(point) @ self._moving
        shares, inverse = np.zeros(len(residual)), np.eye(len(residual))
        least, best = _RESTORED * drift, None
        for _ in range(_ITERATIONS):
            shares = shares + (step := -inverse @ residual)
            corrected = self._sampler.project(point + self._inverse @ shares)
            size = float(np.linalg.norm(left := self._drift(corrected)))
            if size < least:
                least, best = size, corrected
            change, residual = inverse @ (left @ self._moving - residual), left @ self._moving
            if not (1e-10 * drift < size < 10 * drift and step @ change):
                break
            inverse += np.outer(step - change, step @ inverse) / (step @ change)
        return best
