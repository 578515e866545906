"""The mean of a simulated series, and its error."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

_BATCHES, _FEWEST_BATCHES = 32, 4
# A batch this many correlation times long hides about 5% of the variance.
_BATCH_IN_CORRELATION_TIMES = 10


class Estimate(NamedTuple):
    value: float
    error: float
    """One standard error."""


def batch_means(series: np.ndarray, batches: int = _BATCHES) -> Estimate:
    """The mean of a correlated series, with an error from the spread of its batches' means."""
    means = series[len(series) % batches :].reshape(batches, -1).mean(axis=1)
    return _mean_of_independent(means)


def correlation_time(series: np.ndarray) -> float:
    """How many steps are worth one independent draw. It saturates at one batch's length."""
    variance = series.var()
    return batch_means(series).error ** 2 * len(series) / variance if variance > 0 else 1.0


def mean_of_series(series: np.ndarray, settling: int) -> Estimate:
    """`batch_means` for a series that may be short, and cannot be lengthened.

    It gets fewer batches, each long enough. Their spread says less, so the error is widened by
    Student's t, and ± 1.96 errors is still a 95% interval.
    """
    batches = int(np.clip(len(series) // settling, _FEWEST_BATCHES, _BATCHES))
    while batches >= 2 * _FEWEST_BATCHES and (variance := series.var()) > 0:
        time = batch_means(series, batches).error ** 2 * len(series) / variance
        if len(series) / batches >= _BATCH_IN_CORRELATION_TIMES * time:
            break
        batches //= 2
    return Estimate(float(series.mean()), batch_means(series, batches).error * _widening(batches))


def mean_of_independent(values: np.ndarray) -> Estimate:
    """Its error is widened likewise."""
    mean, error = _mean_of_independent(values)
    return Estimate(mean, error * _widening(len(values)))


def _widening(count: int) -> float:
    return float(stdtrit(count - 1, 0.975) / ndtri(0.975))


def _mean_of_independent(values: np.ndarray) -> Estimate:
    return Estimate(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))
