"""Where short holds were heading, by fitting the lag instead of waiting it out.

A hold's blocks are its settled mean, plus white noise, plus noise that is correlated over the lag,
plus a transient that dies away over the same lag. The lag and the sizes of the last two are shared
by a stage's holds, and are averaged over a grid by their likelihood. Each mean is then the
generalised least squares estimate, which drops as much of the hold as the noise makes worthwhile.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

BLOCKS = 16
"""Each hold is summarised by the means of this many equal blocks."""
_LAGS = (0.5, 1, 2, 4, 8, 16)  # in blocks, to shrink by a factor of e
_CORRELATED = (0, 0.25, 1, 4, 16, 100)  # variances, against that of the white noise
_TRANSIENTS = (0, 2, 16, 128, 1e3, 1e4)
_SLOW = BLOCKS / 4  # with a longer lag, the means are mostly extrapolation
_PLAIN_ODDS = 2  # the log odds, for each hold's sake, of no lag: one model stands against many


class Means(NamedTuple):
    values: np.ndarray
    variance: float
    """Of each."""
    slow: float
    """The probability that the holds were too short for the lag."""


class _Models(NamedTuple):
    """One row to a point of the grid, for white noise of variance 1."""

    lags: np.ndarray
    precisions: np.ndarray
    """Of a hold's blocks, with its mean unknown; flattened."""
    log_volumes: np.ndarray
    weights: np.ndarray
    """Of the blocks in the mean."""
    variances: np.ndarray


def fit_means(blocks: np.ndarray, resolution: float, longest_lag: float) -> Means:
    """`blocks` has one row to a hold. Changes under `resolution` within one do not matter."""
    models, holds = _models(), len(blocks)
    residuals = (blocks - blocks.mean(axis=1, keepdims=True)) / resolution
    scatter = residuals.T @ residuals / holds + np.eye(BLOCKS)
    white = models.precisions @ scatter.ravel() / (BLOCKS - 1)
    log_odds = -holds / 2 * ((BLOCKS - 1) * np.log(white) + models.log_volumes)
    log_odds += np.where(models.lags, -np.log2(np.maximum(models.lags, 1)), _PLAIN_ODDS)
    log_odds[models.lags > longest_lag] = -np.inf
    odds = np.exp(log_odds - log_odds.max())
    odds /= odds.sum()
    return Means(
        blocks.mean(axis=1) + resolution * residuals @ (odds @ models.weights),
        resolution**2 * math.exp(odds @ np.log(white * models.variances)),
        float(odds[models.lags > _SLOW].sum()),
    )


@functools.cache
def _models() -> _Models:
    grid = [point for point in itertools.product(_LAGS, _CORRELATED, _TRANSIENTS) if any(point[1:])]
    lag, correlated, transient = np.array([(1, 0, 0), *grid]).T[..., None, None]
    time = np.arange(BLOCKS)
    covariances = (
        np.eye(BLOCKS)
        + correlated * np.exp(-abs(time[:, None] - time) / lag)
        + transient * np.exp(-(time[:, None] + time) / lag)
    )
    inverses = np.linalg.inv(covariances)
    sums = inverses.sum(axis=1)
    variances = 1 / sums.sum(axis=1)
    weights = sums * variances[:, None]
    return _Models(
        lags=np.append(0, lag.ravel()[1:]),
        precisions=(inverses - sums[:, :, None] * weights[:, None]).reshape(len(lag), -1),
        log_volumes=np.linalg.slogdet(covariances)[1] - np.log(variances),
        weights=weights,
        variances=variances,
    )
