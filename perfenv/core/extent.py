"""How far a polytope reaches, and in which directions: by formula for a sum, or else by LPs."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from perfenv.core.constraints import PRECISION, Polytope

# Room below this share of the region's width is within the solver's tolerance, so is none.
_FLAT = 1e-7
_LARGE_BLOCK, _FEW_JUMPS = 100, 8


class _Shape(NamedTuple):
    """What `Extent` says of the whole, for one block."""

    low: np.ndarray
    high: np.ndarray
    units: np.ndarray
    centre: np.ndarray
    basis: np.ndarray
    radius: float


@dataclass(frozen=True, eq=False)
class Extent:
    """The shape of a polytope. Where it is open, it is explored as far as max(1, ‖θ‖) or so."""

    polytope: Polytope
    low: np.ndarray
    high: np.ndarray
    """The smallest box that holds the polytope: infinite where that is open."""
    units: np.ndarray
    """The half-widths of that box, max(1, ‖θ‖) where it is open, and 0 where θ cannot move."""
    centre: np.ndarray
    radius: float
    """The largest ball along `basis` that fits, in `units`. In a box its radius is 1."""
    shapes: list[_Shape]
    """One for each of the polytope's blocks."""

    @property
    def dimension(self) -> int:
        return sum(shape.basis.shape[1] for shape in self.shapes)

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns such that θ can move along `units * (basis @ x)` and no other way."""
        return self.shapes[0].basis if len(self.shapes) == 1 else self.sparse_basis.toarray()

    @functools.cached_property
    def sparse_basis(self) -> Any:
        from scipy.sparse import block_diag

        columns = np.concatenate([block.columns for block in self.polytope.blocks])
        return block_diag([shape.basis for shape in self.shapes], "csr")[np.argsort(columns)]

    def vertex(self, rng: np.random.Generator) -> np.ndarray:
        """The farthest point in a random direction."""
        from scipy.optimize import linprog

        slope = self.sparse_basis.T @ rng.standard_normal(self.centre.size)
        if not self.dimension:
            return self.centre.copy()
        return self._point(linprog(slope, *self._walls[:2], bounds=(None, None)).x)

    def points(
        self, rng: np.random.Generator, count: int, *, few_jumps: bool = False
    ) -> np.ndarray:
        """Random rows, roughly uniform: each block jumps again and again along a random chord.

        With `few_jumps`, a large block takes only a few, as enough would take seconds a row.
        """
        if not self.dimension:
            return np.tile(self.centre, (count, 1))
        normals, room, firsts = self._walls
        sizes = [shape.basis.shape[1] for shape in self.shapes if shape.basis.shape[1]]
        here, points = np.zeros(self.dimension), np.empty((count, self.centre.size))
        jumps = _FEW_JUMPS if few_jumps and max(sizes) > _LARGE_BLOCK else 5 + 2 * max(sizes)
        for point in points:
            for direction in rng.standard_normal((jumps, self.dimension)):
                nearness = normals @ direction / np.maximum(room - normals @ here, PRECISION)
                back, on = (side.reduceat(nearness, firsts) for side in (np.minimum, np.maximum))
                here = here + direction * np.repeat(rng.uniform(1 / back, 1 / on), sizes)
            point[:] = self._point(here)
        return points

    def _point(self, along_basis: np.ndarray) -> np.ndarray:
        theta = self.centre + self.units * (self.sparse_basis @ along_basis)
        return self.polytope.project(theta, np.where(self.units > 0, self.units, 1))

    @functools.cached_property
    def _walls(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """normals·x ≤ room, for x along the basis from the centre, and each block's first row."""
        from scipy.sparse import block_diag

        walls, rooms = [], []
        for block, shape in zip(self.polytope.blocks, self.shapes, strict=True):
            if shape.basis.shape[1]:
                programs = _Programs(self.polytope.part(block), shape.centre, shape.units)
                normals, room = programs.half_spaces()
                slanted = np.linalg.norm(normals := normals @ shape.basis, axis=1) > _FLAT
                walls.append(normals[slanted])
                rooms.append(room[slanted])
        normals = walls[0] if len(walls) == 1 else block_diag(walls, "csr")
        return normals, np.concatenate(rooms), np.cumsum([0, *map(len, rooms[:-1])])


def extent_of(polytope: Polytope, inside: np.ndarray) -> Extent:
    """The shape of `polytope`, given a θ `inside` it. Many agents of one env share the work."""
    return _measure(polytope, np.asarray(inside, dtype=float).tobytes())


@functools.lru_cache(maxsize=8)
def _measure(polytope: Polytope, given: bytes) -> Extent:
    reach = max(1.0, float(np.linalg.norm(np.frombuffer(given))))
    inside = polytope.project(np.frombuffer(given))
    shapes: list[_Shape] = []
    known: dict[object, _Shape] = {}  # the rows of a table are mostly alike
    whole = np.empty((4, inside.size))
    for block in polytope.blocks:
        part, own = polytope.part(block), inside[block.columns]
        is_closed = np.isfinite(part.high - part.low).all()
        if (key := (part, is_closed or own.tobytes())) not in known:
            measure = _shape_of_sum if polytope.is_sum(block) else _shape_by_programs
            known[key] = measure(part, own, reach)
        shapes.append(known[key])
        whole[:, block.columns] = known[key][:4]
    low, high, units, centre = whole
    centre = polytope.project(centre, np.where(units > 0, units, 1))
    radius = min((shape.radius for shape in shapes if shape.basis.shape[1]), default=0.0)
    return Extent(polytope, low, high, units, centre, radius, shapes)


def _half_widths(low: np.ndarray, high: np.ndarray, reach: float) -> np.ndarray:
    return np.where(np.isfinite(high - low), high / 2 - low / 2, reach)


def _holding(
    inside: np.ndarray, low: np.ndarray, high: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The box, with rounding removed: it holds `inside`, and is flat where it nearly is."""
    low, high = np.minimum(low, inside), np.maximum(high, inside)
    pinned = high - low <= 10 * PRECISION * (abs(inside) + units)
    return np.where(pinned, inside, low), np.where(pinned, inside, high)


def _shape_by_programs(part: Polytope, inside: np.ndarray, reach: float) -> _Shape:
    rough = np.minimum(_half_widths(part.low, part.high, reach), reach)
    low, high = _Programs(part, inside, rough).box()
    units = _half_widths(low, high, reach)
    basis, centre, radius = _Programs(part, inside, units).largest_ball()
    return _Shape(low, high, units, centre, basis, radius)


def _shape_of_sum(part: Polytope, inside: np.ndarray, reach: float) -> _Shape:
    from scipy.linalg import null_space

    rows = zip(part.matrix, part.lower, part.upper, strict=True)
    weights, lower, upper = next(rows, (np.ones(1), -np.inf, np.inf))
    least, most = np.sort([weights * part.low, weights * part.high], axis=0)
    ends = np.sort(np.array([lower - _others(most), upper - _others(least)]) / weights, axis=0)
    low, high = np.maximum(part.low, ends[0]), np.minimum(part.high, ends[1])
    rough = np.minimum(_half_widths(part.low, part.high, reach), reach)
    low, high = _holding(inside, low, high, rough)
    units = _half_widths(low, high, reach)
    free = units > 0
    basis = np.eye(inside.size)[:, free]
    if not free.any():
        return _Shape(low, high, units, inside, basis, 0.0)

    # With z = (θ − centre)/units, the block is |z| ≤ room and lower ≤ normal·z ≤ upper.
    floor = np.where(np.isinf(low), inside - 2 * units, low)
    ceiling = np.where(np.isinf(high), inside + 2 * units, high)
    centre, room = floor / 2 + ceiling / 2, (ceiling / 2 - floor / 2)[free] / units[free]
    length = np.linalg.norm(weights * units)
    normal = (weights * units)[free] / length
    lower, upper = (lower - weights @ centre) / length, (upper - weights @ centre) / length
    # A ball of radius r reaches r·spans along the axes, and r·depth along the normal.
    if upper - lower > 2 * _FLAT:
        spans, depth, radius = np.ones(len(normal)), 1.0, (upper - lower) / 2
    else:
        spans, depth, radius = np.sqrt(_others(normal**2)), 0.0, np.inf
        basis = basis @ null_space(normal[None])
    if not basis.shape[1]:
        return _Shape(low, high, units, inside, basis, 0.0)
    widest = (abs(normal) @ room + min(upper, -lower)) / (abs(normal) @ spans + depth)
    radius = max(min(radius, widest, 1 / (spans / room).max()), 0.0)
    left = np.sign(normal) * (room - radius * spans)
    level = min(max(0.0, lower + radius * depth), upper - radius * depth)
    centre[free] += units[free] * left * np.clip(level / (normal @ left or 1), -1, 1)
    return _Shape(low, high, units, centre, basis, float(radius))


def _others(terms: np.ndarray) -> np.ndarray:
    """For each term, the sum of the rest. Subtraction would fail on one that is huge."""
    return np.append(0, terms[:-1].cumsum()) + np.append(terms[:0:-1].cumsum()[::-1], 0)


@dataclass(frozen=True)
class _Programs:
    """Linear programs in z = (θ − origin)/units, where the solver's tolerances mean something."""

    polytope: Polytope
    origin: np.ndarray
    units: np.ndarray

    def half_spaces(self, *, closed: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Unit normals and room: normals·z ≤ room. `closed` adds a wall on each open side."""
        normals, limits = self.polytope.half_spaces
        room, normals = np.maximum(limits - normals @ self.origin, 0), normals * self.units
        lengths = np.linalg.norm(normals, axis=1)
        moving = lengths > 0
        normals, room = normals[moving] / lengths[moving, None], room[moving] / lengths[moving]
        if not closed:
            return normals, room
        axes = np.eye(self.origin.size)
        walls = np.vstack([axes[np.isinf(self.polytope.high)], -axes[np.isinf(self.polytope.low)]])
        # A closed side is at most two half-widths away, so these walls cut only the open ones.
        return np.vstack([normals, walls]), np.append(room, np.full(len(walls), 2.0))

    def lowest(self, slope: np.ndarray) -> np.ndarray | None:
        """The θ with the least slope·z, or None if that falls without end."""
        from scipy.optimize import linprog

        z = linprog(
            slope * (self.units > 0), *self.half_spaces(closed=False), bounds=(None, None)
        ).x
        return None if z is None else self.origin + self.units * z

    def box(self) -> tuple[np.ndarray, np.ndarray]:
        bounds = np.stack([self.polytope.low, self.polytope.high])
        box, blur = bounds.copy(), PRECISION * self.units
        settled = np.tile(~self.polytope.matrix.any(axis=0), (2, 1)) | (bounds == self.origin)
        for side, j in np.ndindex(box.shape):
            if settled[side, j]:
                continue
            end = self.lowest((-1.0) ** side * (np.arange(self.origin.size) == j))
            if end is not None:
                settled |= abs(end - bounds) <= blur
                box[side, j] = bounds[side, j] if settled[side, j] else end[j]
        return _holding(self.origin, box[0], box[1], self.units)

    def largest_ball(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Its axes, centre and radius. Walls that leave it no room are equalities in disguise."""
        from scipy.linalg import null_space
        from scipy.optimize import linprog

        normals, room = self.half_spaces()
        basis = np.eye(self.origin.size)[:, self.units > 0]
        while basis.shape[1]:
            lengths = np.linalg.norm(normals @ basis, axis=1)
            walls = lengths > _FLAT
            slanted = np.column_stack([normals[walls] @ basis, lengths[walls]])
            grow = np.append(np.zeros(basis.shape[1]), -1)
            ball = linprog(grow, slanted, room[walls], bounds=(None, None))
            if ball.x[-1] > _FLAT:
                return basis, self.origin + self.units * (basis @ ball.x[:-1]), float(ball.x[-1])
            pressing = ball.ineqlin.marginals < -_FLAT
            basis = basis @ null_space(slanted[pressing, :-1], rcond=_FLAT)
        return basis, self.origin, 0.0
