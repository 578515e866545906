"""The θ that bounds and linear constraints allow. SciPy is imported only where it is needed."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from perfenv.core.arguments import brief
from perfenv.core.blocks import Block, Sums, blocks_of

if TYPE_CHECKING:
    from scipy.optimize import LinearConstraint

Constraints: TypeAlias = "LinearConstraint | Simplex | Sequence[LinearConstraint | Simplex] | None"

# How far past a limit, relative to the terms of its sum, a float32 policy can round.
ROUNDING = 2 * float(np.finfo(np.float32).eps)
# The same for a projection in float64, which must stay well inside `ROUNDING`.
PRECISION = 1e-13
# Where all the terms of a sum are 0, rounding is relative to a coordinate's range instead.
_NEAR_ZERO = 1e-12
# Of one block. Agents solve up to two linear programs for each coordinate: many seconds at this.
MAX_SIZE, MAX_ROWS = 1000, 5000
# Rows times coordinates. The matrix is stored and saved in full: 200 MB at this size.
MAX_ENTRIES = 25_000_000
_MOST_FOR_DENSE_PRODUCTS = 20_000  # entries
# Constraints on so few coordinates, of so small a θ, gain little by being split. They are solved
# whole, and published seeded runs rest on that method's rounding.
_FEW_CONSTRAINED, _SMALL_THETA = 8, 64
# A projection from far away is off by that distance's rounding, which the next pass removes.
PASSES = 6
# Gymnasium's envs often write an open side as the largest float32.
_OPEN = 3.4e38
_INFEASIBLE = 2  # a status of SciPy's linear programs


@dataclass(frozen=True)
class Simplex:
    """The constraint that each row of θ, along its last axis, is a probability vector.

    Its entries are at least 0 and add up to 1. Tighter bounds still hold. It can stand wherever a
    `scipy.optimize.LinearConstraint` can, alone or in a list.
    """


@dataclass(frozen=True, eq=False)
class Polytope:
    """The flat θ with low ≤ θ ≤ high and lower ≤ matrix·θ ≤ upper. A plain box has no rows."""

    low: np.ndarray
    high: np.ndarray
    matrix: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    table: tuple[int, ...] = ()
    """θ's own shape, if that has several axes."""

    @classmethod
    def of(cls, low: np.ndarray, high: np.ndarray, constraints: Constraints = None) -> Self:
        """From bounds in θ's shape, and from one constraint or a list of them."""
        shape = np.shape(low) or (1,)
        low, high = (np.array(side, dtype=float).ravel() for side in (low, high))
        low[low <= -_OPEN], high[high >= _OPEN] = -np.inf, np.inf
        listed: Any = constraints
        if not isinstance(constraints, list | tuple):
            listed = [] if constraints is None else [constraints]
        if any(isinstance(constraint, Simplex) for constraint in listed):
            low, high = np.maximum(low, 0), np.minimum(high, 1)
            if (low > high).any():
                raise ValueError("the region is empty: Simplex needs bounds that meet [0, 1]")
        parts = [(np.empty((0, low.size)), np.empty(0), np.empty(0))]
        parts += [_rows_of(constraint, shape) for constraint in listed]  # type: ignore[misc]
        _require_storable(sum(len(part[0]) for part in parts), low.size)
        matrix, lower, upper = (np.concatenate(part) for part in zip(*parts, strict=True))
        table = shape if len(shape) > 1 else ()
        polytope = cls(low, high, np.ascontiguousarray(matrix), lower, upper, table)
        if len(matrix) and (low.size > MAX_SIZE or len(matrix) > MAX_ROWS):
            for rows, columns in polytope.blocks:
                if len(columns) > MAX_SIZE or len(rows) > MAX_ROWS:
                    raise ValueError(
                        f"constraints may have up to {MAX_ROWS} rows on up to {MAX_SIZE} "
                        f"coordinates that they tie together, got {len(rows)} on {len(columns)}"
                    )
        return polytope

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polytope) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        arrays = self.low, self.high, *self.entries, self.lower, self.upper
        return self.shape, *((array + 0.0).tobytes() for array in arrays)  # −0 is 0

    @property
    def shape(self) -> tuple[int, ...]:
        """θ's own."""
        return self.table or self.low.shape

    @property
    def is_box(self) -> bool:
        """Whether there is neither a constraint nor a pinned coordinate."""
        return not len(self.matrix) and bool((self.low < self.high).all())

    @functools.cached_property
    def slack(self) -> np.ndarray:
        """Row i is kept if it is off by at most slack[i] + ROUNDING·Σⱼ|matrix[i, j]·θⱼ|."""
        return _NEAR_ZERO * self._magnitudes @ np.minimum(self.high - self.low, 1)

    def tolerant_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, made finite, and widened by the rounding of a float32 policy."""
        sizes = np.abs([self.low, self.high])
        slack = ROUNDING * np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
        return np.nan_to_num(self.low - slack), np.nan_to_num(self.high + slack)

    def middle(self) -> np.ndarray:
        """The allowed θ nearest to the middle of the box, which is 0 along an open coordinate."""
        closed = np.isfinite(self.low) & np.isfinite(self.high)
        middle = np.where(closed, self.low, 0) / 2 + np.where(closed, self.high, 0) / 2
        self.require_some()
        return self.project(middle)

    def keeps(self, thetas: np.ndarray) -> np.ndarray:
        """For θ, or each row of a batch, whether it keeps the constraints, bounds aside."""
        return np.asarray(~self._broken(thetas, ROUNDING).any(axis=-1))

    def require(self, theta: np.ndarray, name: str) -> None:
        """Raise a `ValueError` that names the constraint which `theta` breaks, if any."""
        if not self.keeps(theta):
            self.require_some()
            raise self.refusal(theta, name)

    def require_some(self) -> None:
        """Raise a `ValueError` that names the constraints at odds, if no θ keeps them all."""
        if len(self.matrix) and (conflict := self._conflict()):
            rows = " together with ".join(map(self.describe, conflict))
            raise ValueError(f"the region is empty: no θ within the bounds keeps {rows}")

    def refusal(self, theta: np.ndarray, name: str) -> ValueError:
        """The error for a `theta` that breaks a constraint."""
        row = int(self._broken(theta, ROUNDING).argmax())
        return ValueError(
            f"{name} breaks {self.describe(row)}: the sum is {self.matrix[row] @ theta:.9g} "
            f"at {brief(theta.reshape(self.shape))}"
        )

    def name(self, coordinate: int) -> str:
        """Such as "theta[2, 0]"."""
        return f"theta{list(map(int, np.unravel_index(coordinate, self.shape)))}"

    def describe(self, row: int) -> str:
        """Such as "constraint 0 (theta[0] - theta[1] <= 0)". Rows are counted through the list."""
        terms = [
            f"{'+-'[bool(a < 0)]} {'' if abs(a) == 1 else f'{abs(a):g}*'}{self.name(j)}"
            for j, a in enumerate(self.matrix[row])
            if a
        ]
        shown = terms if len(terms) <= 6 else [*terms[:3], "+ ...", terms[-1]]
        total = " ".join(shown).removeprefix("+ ") or "0"
        lower, upper = self.lower[row], self.upper[row]
        if lower == upper:
            formula = f"{total} = {upper:.9g}"
        elif np.isinf(upper):
            formula = f"{total} >= {lower:.9g}"
        else:
            formula = f"{'' if np.isinf(lower) else f'{lower:.9g} <= '}{total} <= {upper:.9g}"
        return f"constraint {row} ({formula})"

    def project(self, theta: np.ndarray, units: np.ndarray | float = 1.0) -> np.ndarray:
        """The nearest point to θ, or to each flat θ in a batch, with distances in `units`."""
        if self.table and theta.shape == self.table:
            return self.project(theta.ravel(), units).reshape(self.table)
        clipped = np.minimum(np.maximum(theta, self.low), self.high)
        if not (len(self.matrix) and self._broken(clipped, PRECISION).any()):
            return clipped
        if theta.ndim > 1:
            return np.array([self.project(row, units) for row in theta])
        units = np.broadcast_to(units, theta.shape)
        if self.is_whole:
            return self.nearest(theta, np.diag(units))
        theta, columns = theta.astype(float), self.sums.columns
        for own, part in self.tangles:
            theta[own] = part.project(theta[own], units[own])
        for _ in range(PASSES):
            theta[columns] = self.sums.project(theta[columns], units[columns])
            if not self._broken(theta, PRECISION).any():
                return theta
        self.require(theta, "the nearest θ that could be found")
        return theta

    def nearest(self, theta: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The point θ + axes·z with the shortest z. `axes` is square and invertible."""
        normals, limits = self.half_spaces
        steep = normals @ axes
        lengths = np.linalg.norm(steep, axis=1)
        for _ in range(PASSES):
            room = (limits - normals @ theta) / lengths
            blur = PRECISION * (abs(normals) @ abs(theta)) / lengths
            theta = theta + axes @ _least_distance(steep / lengths[:, None], room + blur / 2)
            theta = np.minimum(np.maximum(theta, self.low), self.high)
            if not self._broken(theta, PRECISION).any():
                break
        self.require(theta, "the nearest θ that could be found")
        return theta

    @functools.cached_property
    def half_spaces(self) -> tuple[np.ndarray, np.ndarray]:
        """Bounds and constraints alike as normals·θ ≤ limits."""
        rows = np.vstack([np.eye(self.low.size), self.matrix])
        normals = np.vstack([rows, -rows])
        limits = np.concatenate([self.high, self.upper, -self.low, -self.lower])
        binding = np.isfinite(limits) & normals.any(axis=1)
        return normals[binding], limits[binding]

    @functools.cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of the matrix's entries that are not 0, row by row."""
        rows, columns = np.divmod(np.flatnonzero(self.matrix != 0), self.low.size)
        return rows, columns, self.matrix[rows, columns]

    @functools.cached_property
    def blocks(self) -> list[Block]:
        """Parts of θ that no constraint ties to each other. Every coordinate is in one."""
        size = self.low.size
        if size <= _SMALL_THETA and self.matrix.any(axis=0).sum() <= _FEW_CONSTRAINED:
            return [Block(np.arange(len(self.matrix)), np.arange(size))]
        return blocks_of(self._sparse)

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether it is one block, for the general methods."""
        return len(self.blocks) == 1 and not self.is_sum(self.blocks[0])

    def is_sum(self, block: Block) -> bool:
        """Whether the block has formulas of its own. A coordinate with no constraint has."""
        rows, columns = block
        if len(self.blocks) > 1:
            return len(rows) <= 1
        return len(rows) == 1 and len(columns) > _FEW_CONSTRAINED and self.matrix[rows].all()

    def part(self, block: Block) -> "Polytope":
        """The polytope of a block's coordinates alone."""
        rows, columns = block
        limits = self.lower[rows], self.upper[rows]
        return Polytope(self.low[columns], self.high[columns], self.matrix[np.ix_(*block)], *limits)

    @functools.cached_property
    def sums(self) -> Sums:
        """The blocks that are one sum, or one coordinate with no constraint."""
        blocks = list(filter(self.is_sum, self.blocks))
        columns = np.concatenate([np.empty(0, int), *(block.columns for block in blocks)])
        owners = np.repeat(np.arange(len(blocks)), [len(block.columns) for block in blocks])
        rows = [block.rows[0] if len(block.rows) else -1 for block in blocks]
        weights = np.ones(self.low.size)
        weights[self.entries[1]] = self.entries[2]
        lower, upper = np.append(self.lower, -np.inf)[rows], np.append(self.upper, np.inf)[rows]
        terms = weights[columns], self.low[columns], self.high[columns]
        return Sums(columns, owners, *terms, lower, upper)

    @functools.cached_property
    def tangles(self) -> list[tuple[np.ndarray, "Polytope"]]:
        """The coordinates and the polytope of each of the other blocks."""
        return [(b.columns, self.part(b)) for b in self.blocks if not self.is_sum(b)]

    @functools.cached_property
    def _sparse(self) -> Any:
        from scipy.sparse import csr_matrix

        rows, columns, values = self.entries
        return csr_matrix((values, (rows, columns)), self.matrix.shape)

    @functools.cached_property
    def _factor(self) -> Any:
        """The matrix, in the form that multiplies faster."""
        return self.matrix if self.matrix.size <= _MOST_FOR_DENSE_PRODUCTS else self._sparse

    @functools.cached_property
    def _magnitudes(self) -> Any:
        return abs(self._factor)

    def _broken(self, thetas: np.ndarray, rounding: float) -> np.ndarray:
        sums, sizes = (self._factor @ thetas.T).T, (self._magnitudes @ abs(thetas).T).T
        slack = self.slack * (rounding / ROUNDING) + rounding * sizes
        return ~((self.lower - slack <= sums) & (sums <= self.upper + slack))

    def _conflict(self) -> list[int]:
        """Rows that no θ keeps together, of which none can be spared. Empty if some θ keeps all."""
        rows = list(range(len(self.matrix)))
        if not self._is_empty(rows):
            return []
        chunk = len(rows)
        while chunk > 1:  # dropping halves, then quarters and so on, finds a few among many quickly
            chunk = (chunk + 1) // 2
            for dropped in [set(rows[at : at + chunk]) for at in range(0, len(rows), chunk)]:
                if self._is_empty(rest := [row for row in rows if row not in dropped]):
                    rows = rest
        return rows

    def _is_empty(self, rows: list[int]) -> bool:
        from scipy.optimize import Bounds, LinearConstraint, milp

        if not rows:
            return False
        matrix = self._sparse[rows]
        sizes = abs(matrix).max(axis=1).toarray().ravel()  # the solver's tolerance is absolute
        sizes[sizes == 0] = 1
        kept = LinearConstraint(
            matrix.multiply(1 / sizes[:, None]), self.lower[rows] / sizes, self.upper[rows] / sizes
        )
        box = Bounds(self.low, self.high)
        return milp(np.zeros(self.low.size), constraints=kept, bounds=box).status == _INFEASIBLE


def _least_distance(normals: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The shortest z with normals·z ≤ room, by non-negative least squares on the dual."""
    from scipy.optimize import nnls

    depth = -room.min(initial=0)
    if depth == 0:
        return np.zeros(normals.shape[1])
    dual = -np.vstack([normals.T, room / depth])
    dual /= np.linalg.norm(dual, axis=0)
    target = np.append(np.zeros(normals.shape[1]), 1)
    residual = dual @ nnls(dual, target, maxiter=30 * len(room))[0] - target
    return -depth * residual[:-1] / residual[-1]


def _require_storable(rows: int, size: int) -> None:
    if rows * size > MAX_ENTRIES:
        raise ValueError(
            f"constraints may have up to {MAX_ENTRIES:,} rows times coordinates, got {rows} rows "
            f"on {size}"
        )


def _rows_of(constraint: object, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    size = math.prod(shape)
    if isinstance(constraint, Simplex):
        _require_storable(count := size // shape[-1], size)
        matrix = np.zeros((count, size))
        matrix[np.arange(size) // shape[-1], np.arange(size)] = 1
        return matrix, np.ones(count), np.ones(count)

    from scipy.optimize import LinearConstraint
    from scipy.sparse import issparse

    if not isinstance(constraint, LinearConstraint):
        raise TypeError(
            "constraints must be a scipy.optimize.LinearConstraint or a list of them, such as "
            f"LinearConstraint([[1, 1, 1]], 1, 1), or perfenv.Simplex(), got {constraint!r}"
        )
    given = constraint.A
    _require_storable(*given.shape)
    matrix = np.array(given.toarray() if issparse(given) else given, dtype=float)
    lower, upper = (np.array(side, dtype=float) for side in (constraint.lb, constraint.ub))
    if matrix.shape[1] != size:
        raise ValueError(
            f"constraints must have one column for each of θ's {size} coordinates, got a matrix "
            f"of shape {matrix.shape}"
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"the matrix of constraints must hold finite numbers, got {matrix}")
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError(
            f"no θ keeps the constraint with the matrix {matrix}, as its limits are lb={lower} and "
            f"ub={upper}: the region is empty unless lb ≤ ub"
        )
    return matrix, lower, upper
