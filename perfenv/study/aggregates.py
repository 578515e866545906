"""Figures over several envs, with ranges from a stratified percentile bootstrap.

From Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical Precipice", 2021.
Scores are arrays of seeds × envs. Each figure is a function of how often each run is drawn, so the
scores are sorted or compared only once.

`strata` names a stratum for each env. Envs of one stratum have their seeds drawn together.
"""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from perfenv.study.statistics import CONFIDENCE

RESAMPLES, _BATCH = 5000, 250


def interquartile_mean(scores: np.ndarray, strata: Sequence[Hashable]) -> np.ndarray:
    """The mean of the middle half of all runs, and the two ends of its range."""
    ordered, cut = np.sort(scores, axis=None), scores.size // 4

    def statistic(counts: np.ndarray) -> np.ndarray:
        kept = np.diff(_cumulative(scores, counts).clip(cut, scores.size - cut))
        return kept @ ordered / (scores.size - 2 * cut)

    return _bootstrap(statistic, [len(scores)], strata)


def profile(scores: np.ndarray, strata: Sequence[Hashable], thresholds: np.ndarray) -> np.ndarray:
    """Three rows: the share of runs above each threshold, and the two ends of its range."""
    not_above = np.searchsorted(np.sort(scores, axis=None), thresholds, side="right")

    def statistic(counts: np.ndarray) -> np.ndarray:
        return 1 - _cumulative(scores, counts)[:, not_above] / scores.size

    return _bootstrap(statistic, [len(scores)], strata)


def improvement(first: np.ndarray, second: np.ndarray, strata: Sequence[Hashable]) -> np.ndarray:
    """The chance that a run of `first` beats one of `second` on a random env, and its range.

    This is the Mann-Whitney statistic, in which a tie counts half, averaged over envs.
    """
    wins = (1 + np.sign(first.T[:, :, None] - second.T[:, None, :])) / 2

    def statistic(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (own @ wins * other).sum(axis=(0, 2)) / wins.size

    return _bootstrap(statistic, [len(first), len(second)], strata)


def _cumulative(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each resample, how many of its draws are among the lowest 0, 1, 2, ... runs."""
    by_run = counts.transpose(1, 2, 0).reshape(-1, scores.size)
    return np.pad(by_run[:, np.argsort(scores, axis=None)].cumsum(axis=1), [(0, 0), (1, 0)])


def _bootstrap(
    statistic: Callable[..., np.ndarray], seeds: list[int], strata: Sequence[Hashable]
) -> np.ndarray:
    """The estimate, low and high. `statistic` takes each agent's counts, envs × resamples × seeds.

    One seed shows no spread, so it gives no range.
    """
    estimate = statistic(*(np.ones((len(strata), 1, n)) for n in seeds))[0]
    if min(seeds) < 2:
        return np.array([estimate, estimate * math.nan, estimate * math.nan])
    rng, (stratum, distinct) = np.random.default_rng(0), pd.factorize(pd.Series(list(strata)))

    def counts(n: int) -> np.ndarray:
        return rng.multinomial(n, np.full(n, 1 / n), (len(distinct), _BATCH))[stratum]

    resampled = np.concatenate([statistic(*map(counts, seeds)) for _ in range(RESAMPLES // _BATCH)])
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return np.array([estimate, np.minimum(low, estimate), np.maximum(high, estimate)])
