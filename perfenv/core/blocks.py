"""Linear constraints split into blocks that share no coordinate, so that each is solved alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Block(NamedTuple):
    """Some rows of a matrix, and the only columns in which they are not 0."""

    rows: np.ndarray
    columns: np.ndarray


def blocks_of(matrix: Any) -> list[Block]:
    """The connected components of a sparse matrix. A column of zeros is one, with no rows."""
    from scipy.sparse import bmat
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(bmat([[None, matrix.T], [matrix, None]]), directed=False)
    size = matrix.shape[1]
    rows, columns = (
        np.split(np.argsort(own, kind="stable"), np.bincount(own, minlength=count).cumsum()[:-1])
        for own in (labels[size:], labels[:size])
    )
    return [Block(*pair) for pair in zip(rows, columns, strict=True) if len(pair[1])]


@dataclass(frozen=True, eq=False)
class Sums:
    """Blocks that are each one weighted sum of bounded terms, laid end to end.

    Attributes:
        columns: The coordinate of each term. `weights`, `low` and `high` are by term too.
        owners: The sum that each term is in. It never falls.
        lower: The least that each sum may be. `upper` is the most.
    """

    columns: np.ndarray
    owners: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def project(self, terms: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The nearest terms allowed, with distances measured in `units`.

        This is the variable fixing method for the continuous quadratic knapsack problem (Bitran
        and Hax, 1981). Shift the free terms until the sum is right. Of those then out of bounds,
        the side that is out by more belongs on its bounds: fix it there, and shift the rest again.
        """
        nearest = np.minimum(np.maximum(terms, self.low), self.high)
        totals = self._totals(nearest)
        targets = np.minimum(np.maximum(totals, self.lower), self.upper)
        free, pulls = (totals != targets)[self.owners], self.weights * units**2
        while free.any():
            gaps = self._totals(np.where(free, terms, nearest)) - targets
            slopes = self._totals(pulls * free)
            shifted = terms - (gaps / np.where(slopes > 0, slopes, 1))[self.owners] * pulls
            nearest = np.where(free, np.minimum(np.maximum(shifted, self.low), self.high), nearest)
            cuts = np.where(free, nearest - shifted, 0)
            sides = np.sign(self._totals(cuts))[self.owners]
            free &= (abs(sides) == 1) & (sides * self.weights * cuts <= 0)
        return nearest

    def _totals(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, self.weights * terms, len(self.lower))
