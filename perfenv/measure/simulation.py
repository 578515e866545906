"""The mean of a simulated series, and its error."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

_BATCHES, _FEWEST_BATCHES = 32, 4
# A batch this many correlation times long hides about 5% of the variance.
_BATCH_IN_CORRELATION_TIMES = 10
# Heavy tails hide in a sample, whose skewness so falls short. Past the limit, the cube root in
# `interval` turns, and more skewness would narrow the range.
_UNSEEN_SKEWNESS, _MOST_SKEWNESS = 1.75, 0.66
_SKEWNESS_BATCHES = (8, 1024)
_ROUNDING = 1e-12


class Estimate(NamedTuple):
    value: float
    error: float
    """One standard error."""


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Of the mean along the first axis, for independent rows."""
    return replicates.std(axis=0, ddof=1) / math.sqrt(len(replicates))


def means_of_batches(series: np.ndarray, batches: int = _BATCHES) -> np.ndarray:
    """The batches are of equal length, so the first few values may be left out."""
    return series[len(series) % batches :].reshape(batches, -1).mean(axis=1)


def variance_inflation(residuals: np.ndarray) -> np.ndarray:
    """(1 + r)/(1 − r): what an AR(1) correlation r between rows does to their mean's variance."""
    squares = (residuals**2).sum(axis=0)
    lagged = (residuals[1:] * residuals[:-1]).sum(axis=0)
    correlation = np.clip(lagged / np.where(squares > 0, squares, 1), 0, 0.9)
    return (1 + correlation) / (1 - correlation)


def batch_means(series: np.ndarray, batches: int = _BATCHES) -> Estimate:
    """The mean of a correlated series, with an error from the spread of its batches' means."""
    means = means_of_batches(series, batches)
    return Estimate(float(means.mean()), float(standard_error(means)))


def correlation_time(series: np.ndarray, batches: int = _BATCHES) -> float:
    """How many steps are worth one independent draw. It saturates at one batch's length."""
    variance = series.var()
    return batch_means(series, batches).error ** 2 * len(series) / variance if variance > 0 else 1.0


def mean_of_series(series: np.ndarray, settling: int) -> Estimate:
    """`batch_means` for a series that may be short: it gets fewer batches, each long enough."""
    batches = int(np.clip(len(series) // settling, _FEWEST_BATCHES, _BATCHES))
    while batches >= 2 * _FEWEST_BATCHES and (
        len(series) / batches < _BATCH_IN_CORRELATION_TIMES * correlation_time(series, batches)
    ):
        batches //= 2
    error = mean_of_independent(means_of_batches(series, batches)).error
    return Estimate(float(series.mean()), error)


def mean_of_independent(values: np.ndarray) -> Estimate:
    """Its error is widened by Student's t, so that ± 1.96 errors is still a 95% interval."""
    widening = stdtrit(len(values) - 1, 0.975) / ndtri(0.975)
    return Estimate(float(values.mean()), float(standard_error(values) * widening))


def skewness_of_mean(series: np.ndarray) -> float:
    """From the means of batches that are two correlation times long. It lies in (−1, 1)."""
    time = max(correlation_time(series, min(_BATCHES, len(series))), 1)
    batches = min(int(np.clip(len(series) / (2 * time), *_SKEWNESS_BATCHES)), len(series))
    means = means_of_batches(series, batches)
    if not (spread := np.ptp(means)) > 0:
        return 0.0
    deviations = (means - means.mean()) / spread
    return float(np.sum(deviations**3) / np.sum(deviations**2) ** 1.5)


def interval(estimate: Estimate, skewness: float) -> tuple[float, float]:
    """A 95% range: ± 1.96 errors, but longer on the side of a long tail.

    A series that has had too few of its large values has both a low mean and a small error. The
    long side undoes that by Hall's cubic transformation of the t statistic (1992).
    """
    short = long = float(ndtri(0.975))
    if (a := min(_UNSEEN_SKEWNESS * abs(skewness), _MOST_SKEWNESS) / 6) > _ROUNDING:
        long = max(short, (1 - math.cbrt(1 - 6 * a * (short + a))) / (2 * a))
    below, above = (short, long) if skewness > 0 else (long, short)
    error = max(estimate.error, _ROUNDING * abs(estimate.value))
    return estimate.value - below * error, estimate.value + above * error
