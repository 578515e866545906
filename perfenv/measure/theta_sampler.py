"""Where to try a problem: θs that its bounds and constraints allow, and directions from them."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from perfenv.core.extent import extent_of
from perfenv.core.problem import Problem, finite_box, polytope, start

MAX_CORNERS = 256
MAX_AXES = 256
_NEAR = 0.1  # of max(1, |θ₀|)


class ThetaSampler:
    """An open side of the box is taken to end max(1, |θ₀|) from θ₀."""

    def __init__(self, problem: Problem) -> None:
        self.start = start(problem)
        self.polytope = polytope(problem)
        self.low, self.high = finite_box(problem)
        self._extent = None
        if len(self.polytope.matrix):
            self._extent = extent_of(self.polytope, self.start)
            self.low = np.where(np.isfinite(self._extent.low), self._extent.low, self.low)
            self.high = np.where(np.isfinite(self._extent.high), self._extent.high, self.high)
        self.widths = self.high - self.low
        self.units = np.where(self.widths > 0, self.widths, 1)

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2 if self._extent is None else self._extent.centre

    def project(self, theta: np.ndarray) -> np.ndarray:
        return self.polytope.project(theta, self.units)

    def inside(self, rng: np.random.Generator, count: int, reach: float = 1.0) -> np.ndarray:
        """Random rows, within the share `reach` of the way from the centre to the edge."""
        if self._extent is None:
            points = rng.uniform(self.low, self.high, (count, self.low.size))
        else:
            points = self._extent.points(rng, count, few_jumps=True)
        return self.project(self.centre + reach * (points - self.centre))

    def near(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Random rows near θ₀. In most of a wide box, a network is saturated."""
        share = _NEAR * min(1, np.median(2 * np.maximum(1, abs(self.start)) / self.units))
        return self.project(self.start + share * (self.inside(rng, count) - self.start))

    @property
    def corner_count(self) -> int:
        """How many `corners` gives."""
        size = self.low.size
        if self._extent is not None:
            return 2 + min(8 * size, MAX_CORNERS // 4)
        return min(2**size, MAX_CORNERS)

    def corners(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Every corner of a small box, or else some. The two extreme ones come first."""
        yield from self.project(np.array([self.low, self.high]))
        size = self.low.size
        if self._extent is not None:  # each is a linear program
            yield from (self._extent.vertex(rng) for _ in range(self.corner_count - 2))
            return
        if 2**size <= MAX_CORNERS:
            upper = np.array(list(itertools.product([False, True], repeat=size)))
        else:  # more and more mixed ones
            upper = rng.random((MAX_CORNERS, size)) < np.linspace(0, 1, MAX_CORNERS)[:, None]
        yield from np.where(rng.permutation(upper[1:-1]), self.high, self.low)

    @functools.cached_property
    def basis(self) -> Any:
        """Sparse columns along which θ can move, as long as the region is wide at its centre."""
        from scipy.sparse import diags

        if (extent := self._extent) is None:
            return diags(self.widths, format="csc")[:, self.widths > 0]
        return diags(2 * extent.radius * extent.units) @ extent.sparse_basis

    def axes(self, rng: np.random.Generator, most: int = MAX_AXES) -> np.ndarray:
        """The basis as rows. Where it is too long, each row mixes a run of it, and none is left."""
        if (count := self.basis.shape[1]) <= most:
            return self.basis.T.toarray()
        weights = rng.choice([-1, 1], count) * rng.uniform(0.5, 1, count)
        if self._extent is not None:  # to stay in the ball that fits
            weights /= np.sqrt(count / most + 1)
        runs = np.arange(count) * most // count
        return np.array([self.basis @ (weights * (runs == run)) for run in range(most)])
