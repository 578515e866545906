"""Projection onto a polytope for compiled code, which cannot call SciPy."""

import math

import numpy as np

from perfenv.compiled.functions import helper
from perfenv.compiled.kernels import Kernel, invoke
from perfenv.compiled.structs import Struct
from perfenv.core.constraints import PASSES, PRECISION, ROUNDING, Polytope

# A wall whose unit normal is this near the span of those already touched adds no direction.
_PARALLEL = 1e-9
# One is usual. The limit only stops rounding from causing a cycle.
_MAX_STEPS_PER_WALL = 10


class CompiledPolytope(Struct):
    """A polytope in the form that `confine` projects onto. It is scratch space, and never saved.

    The projection is a kernel of its own, called by address, so it is compiled once for all agents.

    Args:
        polytope: The bounds and the linear constraints.
        units: The length of a unit of distance along each coordinate.
    """

    def __init__(self, polytope: Polytope, units: np.ndarray | float = 1.0) -> None:
        units = np.where(polytope.low < polytope.high, units, 0.0)
        blocks, searches = _blocks(polytope, units) if len(polytope.matrix) else (None, [])
        super().__init__(
            low=polytope.low.copy(),
            high=polytope.high.copy(),
            constrained=not polytope.is_box,
            point=blocks.point if blocks else np.zeros(0),
            order=blocks.order if blocks else np.zeros(0, int),
            blocks=blocks.address if blocks else 0,
            entry=Kernel(_project_blocks, blocks).entry if blocks else 0,
        )
        vars(self).update(_made_from=(polytope, units), _kept_alive=(blocks, searches))

    def __reduce__(self) -> tuple[object, ...]:
        return CompiledPolytope, self._made_from  # a copy needs addresses of its own


Fence = CompiledPolytope  # its name in pickled feedback policies


def _blocks(polytope: Polytope, units: np.ndarray) -> tuple[Struct, list[Struct]]:
    """`point` is θ in `order`: the terms of the sums, and then the `point` of each search."""
    sums, tangles = polytope.sums, polytope.tangles
    columns = [sums.columns, *(own for own, _ in tangles)]
    point = np.zeros(units.size)
    points = np.split(point, np.cumsum([len(own) for own in columns]))[1:-1]
    searches = [
        _search(part, units[own], piece) for (own, part), piece in zip(tangles, points, strict=True)
    ]
    blocks = Struct(
        point=point,
        order=np.concatenate(columns),
        firsts=np.searchsorted(sums.owners, np.arange(len(sums.lower) + 1)),
        weights=sums.weights,
        pulls=sums.weights * units[sums.columns] ** 2,
        low=sums.low,
        high=sums.high,
        lower=sums.lower,
        upper=sums.upper,
        given=np.zeros(len(sums.columns)),
        free=np.zeros(len(sums.columns), bool),
        searches=np.array([search.address for search in searches], np.int64),
        entry=Kernel(_project, searches[0]).entry if searches else 0,
    )
    return blocks, searches


def _search(polytope: Polytope, units: np.ndarray, point: np.ndarray) -> Struct:
    lengths = np.linalg.norm(polytope.matrix * units, axis=1)
    rows, size = lengths > 0, units.size
    return Struct(
        point=point,
        low=polytope.low.copy(),
        high=polytope.high.copy(),
        units=units,
        # Scaled so that `matrix * units` has unit rows, and a breach is a distance.
        matrix=polytope.matrix[rows] / lengths[rows, None],
        lower=polytope.lower[rows] / lengths[rows],
        upper=polytope.upper[rows] / lengths[rows],
        slack=polytope.slack[rows] / lengths[rows] * (PRECISION / ROUNDING),
        # The walls touched, what each pushes with, and their normals as triangle·frame.
        walls=np.zeros(size + 1, np.int64),
        forces=np.zeros(size + 1),
        frame=np.zeros((size + 1, size)),
        triangle=np.zeros((size + 1, size + 1)),
        shares=np.zeros(size + 1),
    )


@helper
def confine(region: CompiledPolytope, theta: np.ndarray, margin: float) -> None:
    """Project θ onto a polytope in place, in compiled code or in Python.

    Args:
        region: The polytope.
        theta: It moves to the nearest point allowed.
        margin: How far to stay inside the bounds. It applies only to a box with no pinned entry.
    """
    if not region.entry:
        _into_box(region, theta, 0.0 if region.constrained else margin)
        return
    for j in range(len(theta)):
        region.point[j] = theta[region.order[j]]
    invoke(region.entry, region.blocks, 0.0)
    for j in range(len(theta)):
        theta[region.order[j]] = region.point[j]


@helper
def _into_box(region: Struct, theta: np.ndarray, margin: float) -> None:
    for j in range(len(theta)):
        theta[j] = min(max(theta[j], region.low[j] + margin), region.high[j] - margin)


def _project_blocks(s: Struct) -> float:
    for k in range(len(s.lower)):
        for _ in range(PASSES):
            if not _project_sum(s, k):
                break
    for address in s.searches:
        invoke(s.entry, address, 0.0)
    return 0.0


@helper
def _project_sum(s: Struct, k: int) -> bool:
    """`Sums.project` for the sum k. Returns whether it had to move more than into its bounds."""
    terms = range(np.uint64(s.firsts[k]), np.uint64(s.firsts[k + 1]))  # so never from the end
    total = size = 0.0
    for j in terms:
        s.given[j], s.free[j] = s.point[j], s.low[j] < s.high[j]
        s.point[j] = min(max(s.point[j], s.low[j]), s.high[j])
        total += s.weights[j] * s.point[j]
        size += abs(s.weights[j] * s.point[j])
    target = min(max(total, s.lower[k]), s.upper[k])
    if not abs(total - target) > PRECISION * size:
        return False
    for _ in terms:  # each round but the last fixes a term
        gap, slope, cut = -target, 0.0, 0.0
        for j in terms:
            gap += s.weights[j] * (s.given[j] if s.free[j] else s.point[j])
            slope += s.weights[j] * s.pulls[j] if s.free[j] else 0.0
        if slope == 0:
            break
        shift = gap / slope
        for j in terms:
            if s.free[j]:
                shifted = s.given[j] - shift * s.pulls[j]
                s.point[j] = min(max(shifted, s.low[j]), s.high[j])
                cut += s.weights[j] * (s.point[j] - shifted)
        if cut == 0:
            break
        for j in terms:
            own = s.weights[j] * (s.point[j] - (s.given[j] - shift * s.pulls[j]))
            s.free[j] = s.free[j] and (own <= 0 if cut > 0 else own >= 0)
    return True


def _project(search: Struct) -> float:
    theta = search.point
    for j in range(len(theta)):
        if search.units[j] == 0:
            theta[j] = search.low[j]
    for _ in range(PASSES):
        touched = 0
        for _ in range(_MAX_STEPS_PER_WALL * (len(theta) + len(search.lower))):
            wall, breach = _worst_wall(search, theta, touched)
            if breach == 0:
                break
            touched = _touch(search, theta, touched, wall, breach)
            if touched < 0:
                break
        _into_box(search, theta, 0.0)
        if touched == 0 or _worst_wall(search, theta, 0)[1] == 0:
            break
    return 0.0


@helper
def _worst_wall(search: Struct, theta: np.ndarray, touched: int) -> tuple[int, float]:
    """The wall that `theta` is farthest beyond, and how far, but for those already touched.

    Coordinates and then rows are numbered together. k has the walls 2k (below) and 2k + 1 (above).
    """
    worst, farthest, d = 0, 0.0, len(theta)
    for k in range(d + len(search.lower)):
        if k < d:
            if search.low[k] <= theta[k] <= search.high[k]:
                continue
            below = (search.low[k] - theta[k]) / search.units[k]
            above = (theta[k] - search.high[k]) / search.units[k]
            blur = 0.0
        else:
            total = size = 0.0
            for j in range(d):
                total += search.matrix[k - d, j] * theta[j]
                size += abs(search.matrix[k - d, j] * theta[j])
            below, above = search.lower[k - d] - total, total - search.upper[k - d]
            blur = search.slack[k - d] + PRECISION * size
        if max(below, above) > max(blur, farthest):
            fresh = True
            for i in range(touched):
                fresh = fresh and search.walls[i] // 2 != k
            if fresh:
                worst, farthest = 2 * k + (above > below), max(below, above)
    return worst, farthest


@helper
def _touch(search: Struct, theta: np.ndarray, touched: int, wall: int, breach: float) -> int:
    """Slide along the walls touched until `wall` is too, letting go of any that would pull.

    Returns how many are then touched, or −1 if `wall` cannot be reached, which only rounding
    causes. This is a step of Goldfarb and Idnani's dual method for quadratic programs (1983).
    """
    force = 0.0
    while True:
        height = _extend_frame(search, touched, wall)
        full_step = breach / height**2 if height else math.inf
        step, released = full_step, -1
        for i in range(touched - 1, -1, -1):  # the part of the normal along each of the others
            share = search.triangle[touched, i]
            for later in range(i + 1, touched):
                share -= search.triangle[later, i] * search.shares[later]
            search.shares[i] = share = share / search.triangle[i, i]
            if share > _PARALLEL and search.forces[i] < step * share:
                step, released = search.forces[i] / share, i
        if not step < math.inf:
            return -1
        for j in range(len(theta)):
            theta[j] -= step * height * search.frame[touched, j] * search.units[j]
        for i in range(touched):
            search.forces[i] -= step * search.shares[i]
        force, breach = force + step, breach - step * height**2
        if released < 0:
            search.walls[touched], search.forces[touched] = wall, force
            return touched + 1
        touched -= 1
        for i in range(released, touched):
            search.walls[i], search.forces[i] = search.walls[i + 1], search.forces[i + 1]
            _extend_frame(search, i, search.walls[i])


@helper
def _extend_frame(search: Struct, place: int, wall: int) -> float:
    """Gram-Schmidt on the wall's outward normal. Returns the length that is left of it."""
    d, k, sign = len(search.units), wall // 2, 2.0 * (wall % 2) - 1
    frame, triangle = search.frame, search.triangle
    for j in range(d):
        frame[place, j] = sign * (
            1.0 * (j == k) if k < d else search.matrix[k - d, j] * search.units[j]
        )
    for i in range(place):
        along = 0.0
        for j in range(d):
            along += frame[i, j] * frame[place, j]
        for j in range(d):
            frame[place, j] -= along * frame[i, j]
        triangle[place, i] = along
    squares = 0.0
    for j in range(d):
        squares += frame[place, j] ** 2
    height = math.sqrt(squares)
    if height < _PARALLEL or place == d:
        return 0.0
    for j in range(d):
        frame[place, j] /= height
    triangle[place, place] = height
    return height
