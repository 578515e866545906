"""Where θ may go, as flat float64 vectors: a box, perhaps cut by constraints."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from agents.saving.state import Shape, Vector
from perfenv.compiled import helper
from perfenv.compiled.projection import CompiledPolytope
from perfenv.core.arguments import brief, outside
from perfenv.core.constraints import Constraints, Polytope
from perfenv.core.errors import UnsuitableError
from perfenv.core.extent import extent_of

# θ this many times beyond its start and its bounds has blown up, well before any overflow.
_BLOW_UP = 1e9


@dataclass(frozen=True)
class SavedRows:
    matrix: Annotated[np.ndarray, Shape("constraints", "d")]
    lower: Annotated[np.ndarray, Shape("constraints")]
    upper: Annotated[np.ndarray, Shape("constraints")]


@dataclass(frozen=True)
class SavedRegion:
    shape: tuple[int, ...]
    dtype: str
    low: Vector
    high: Vector
    start: Vector
    rows: SavedRows | None = None

    def region(self) -> "Region":
        low, high = (side.astype(self.dtype).reshape(self.shape) for side in (self.low, self.high))
        constraints = None
        if self.rows is not None:
            from scipy.optimize import LinearConstraint

            constraints = LinearConstraint(self.rows.matrix, self.rows.lower, self.rows.upper)
        return Region(spaces.Box(low, high, dtype=low.dtype.type), self.start, constraints)


class Region:
    """The feasible set of θ: a box, perhaps cut by linear constraints. It works on flat vectors.

    In a box, agents keep θ a probe's radius inside, so that no probe is clipped. Under constraints
    there may be no such room. There θ may lie on the boundary, and probes are projected too. That
    is a search for the minimum of the risk of the projected θ, which is the same minimum.

    Args:
        space: A Box of floats. Equal bounds pin a coordinate.
        theta0: The start. By default the allowed point nearest to the middle of the box.
        constraints: `perfenv.Simplex()`, a `scipy.optimize.LinearConstraint` on the flat θ, or a
            list of them.

    Raises:
        UnsuitableError: If `space` is not a Box of floats, or only one θ is allowed.
        ValueError: If no θ is allowed, or `theta0` is not.
    """

    def __init__(
        self, space: spaces.Space, theta0: ArrayLike | None = None, constraints: Constraints = None
    ) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype and space.dtype.kind == "f"):
            remedy = ": wrap each env in perfenv.Feedback" * isinstance(space, spaces.Discrete)
            raise UnsuitableError(f"space must be a gymnasium Box of floats, got {space!r}{remedy}")
        self.shape, self.dtype = space.shape, space.dtype.name
        self.polytope = Polytope.of(space.low, space.high, constraints)
        self.constrained = not self.polytope.is_box
        """Whether there is a constraint or a pinned coordinate."""
        self.low, self.high = self.polytope.low, self.polytope.high
        """The smallest box that holds the region."""
        self.start = self.polytope.middle() if theta0 is None else self._checked_start(theta0)
        """`theta0`, or its default."""
        if len(self.polytope.matrix):
            extent = extent_of(self.polytope, self.start)
            self.low, self.high = extent.low, extent.high
        half_widths = self.high / 2 - self.low / 2
        if not (free := half_widths > 0).any():
            raise UnsuitableError(
                f"only θ = {brief(self.start)} is allowed, so there is nothing to learn"
            )
        self.half_width = float(half_widths[free].min())
        """The largest radius that fits in the box: infinite in an open one."""
        open_scale = max(1.0, float(np.linalg.norm(self.start)))
        self.scale = self.half_width if np.isfinite(self.half_width) else open_scale
        """A natural radius for all coordinates."""
        self.scales = np.where(np.isfinite(half_widths), half_widths, open_scale)
        """A natural unit for each coordinate. It is never 0."""
        self.scales[~free] = self.scale
        self.limit = _BLOW_UP * max(open_scale, float(self.scales.max()))

    def saved(self) -> SavedRegion:
        given = self.polytope
        rows = SavedRows(given.matrix, given.lower, given.upper) if len(given.matrix) else None
        return SavedRegion(self.shape, self.dtype, given.low, given.high, self.start, rows)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.low.size

    @property
    def closed(self) -> bool:
        """Whether the region is bounded."""
        return bool(np.isfinite([self.low, self.high]).all())

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns: θ can move along `scales * (basis @ x)`, and no other way."""
        if len(self.polytope.matrix):
            return extent_of(self.polytope, self.start).basis
        return np.eye(self.size)[:, self.low < self.high]

    def project(self, theta: np.ndarray, margin: np.ndarray | float = 0.0) -> np.ndarray:
        """Project onto the region, with distances measured in `scales`.

        Args:
            theta: A θ, flat or in the space's shape, or a flat row for each of several.
            margin: How far inside a plain box to stay. It is ignored under constraints and pins.

        Returns:
            The nearest allowed point to each.
        """
        if self.constrained:
            return self.polytope.project(theta, self.scales)
        if len(self.shape) > 1 and np.shape(theta) == self.shape:
            return self.project(np.ravel(theta), margin).reshape(self.shape)
        return np.minimum(np.maximum(theta, self.low + margin), self.high - margin)

    def fence(self, units: np.ndarray | float = 1.0) -> CompiledPolytope:
        """The region in the form that `confine`, the projection for compiled code, takes.

        Args:
            units: Those in which distances are measured. They must be the units of the agent's
                steps, or it stops short of an optimum on the boundary.

        Returns:
            The first argument of `perfenv.compiled.projection.confine`.
        """
        return CompiledPolytope(self.polytope, units)

    def action(self, theta: np.ndarray) -> np.ndarray:
        """Turn a flat θ into an action.

        Args:
            theta: A flat θ.

        Returns:
            A new array in the space's own shape and precision.
        """
        if self.dtype == "float64" and len(self.shape) == 1:  # three times as fast
            return theta.copy()
        return theta.astype(self.dtype).reshape(self.shape)

    def _checked_start(self, theta0: ArrayLike) -> np.ndarray:
        try:
            start = np.array(theta0, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"theta0 must be an array of numbers, got {brief(theta0)}") from None
        if start.shape not in ((), self.shape, (self.size,)):
            raise ValueError(f"theta0 must have the space's shape {self.shape}, got {start.shape}")
        start = np.broadcast_to(start.ravel(), self.size)
        rounded = start.astype(self.dtype)
        within = np.isfinite(start) & (self.low <= rounded) & (rounded <= self.high)
        if not within.all():
            flat = start, self.low, self.high, within
            raise outside("theta0", *(own.reshape(self.shape) for own in flat))
        self.polytope.require(start, "theta0")
        return self.polytope.project(start)


@helper
def clamp(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)
