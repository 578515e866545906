"""The box that θ lives in, as flat float64 vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from agents.core.state import Vector
from perfenv.compiled import helper
from perfenv.core.errors import UnsuitableError

# θ this many times beyond its start and its bounds has blown up, well before any overflow.
_BLOW_UP = 1e9


@dataclass(frozen=True)
class SavedRegion:
    shape: tuple[int, ...]
    dtype: str
    low: Vector
    high: Vector
    start: Vector

    def region(self) -> "Region":
        low, high = (side.astype(self.dtype).reshape(self.shape) for side in (self.low, self.high))
        return Region(spaces.Box(low, high, dtype=low.dtype.type), self.start)


class Region:
    def __init__(self, space: spaces.Space, theta0: ArrayLike | None = None) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype and space.dtype.kind == "f"):
            raise UnsuitableError(f"space must be a gymnasium Box of floats, got {space!r}")
        self.shape, self.dtype = space.shape, space.dtype.name
        self.low, self.high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        if not (self.size and (self.low < self.high).all()):
            raise ValueError(f"space must have low < high in every coordinate, got {space!r}")
        self.start = self._middle() if theta0 is None else self._checked_start(theta0)
        half_widths = self.high / 2 - self.low / 2
        self.half_width = float(half_widths.min())
        """The largest radius that fits: infinite in an open box."""
        open_scale = max(1.0, float(np.linalg.norm(self.start)))
        self.scales = np.where(np.isfinite(half_widths), half_widths, open_scale)
        """A natural unit for each coordinate."""
        self.scale = self.half_width if np.isfinite(self.half_width) else open_scale
        """A natural radius for all coordinates."""
        self.limit = _BLOW_UP * max(open_scale, float(self.scales.max()))

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def closed(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def project(self, theta: np.ndarray, margin: float | np.ndarray = 0.0) -> np.ndarray:
        """The nearest point of the box shrunk by `margin`."""
        return np.minimum(np.maximum(theta, self.low + margin), self.high - margin)

    def minimise(
        self,
        function: Callable[[np.ndarray], float],
        start: np.ndarray,
        gradient: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """A local minimum within the box. Where there is none, a point that has blown up."""
        from scipy.optimize import Bounds, minimize  # slow to import, and few agents need it

        far = 2 * self.limit
        bounds = Bounds(np.maximum(self.low, -far), np.minimum(self.high, far))
        options = {"ftol": 1e-12, "gtol": 0}  # the loss's units are arbitrary
        return minimize(function, start, jac=gradient, bounds=bounds, options=options).x

    def action(self, theta: np.ndarray) -> np.ndarray:
        """A fresh array in the space's own shape and precision."""
        if self.dtype == "float64" and len(self.shape) == 1:  # three times as fast
            return theta.copy()
        return theta.astype(self.dtype).reshape(self.shape)

    def _middle(self) -> np.ndarray:
        closed = np.isfinite(self.low) & np.isfinite(self.high)
        return self.project(np.where(closed, self.low, 0) / 2 + np.where(closed, self.high, 0) / 2)

    def _checked_start(self, theta0: ArrayLike) -> np.ndarray:
        try:
            start = np.array(theta0, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"theta0 must be an array of numbers, got {theta0!r}") from None
        if start.shape not in ((), self.shape, (self.size,)):
            raise ValueError(f"theta0 must have the space's shape {self.shape}, got {start.shape}")
        start = np.broadcast_to(start.ravel(), self.size)
        rounded = start.astype(self.dtype)
        if not (np.isfinite(start) & (self.low <= rounded) & (rounded <= self.high)).all():
            raise ValueError(
                f"theta0 must be finite and within the bounds {self.low} to {self.high}, "
                f"got {start}"
            )
        return self.project(start)


@helper
def clamp(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)
