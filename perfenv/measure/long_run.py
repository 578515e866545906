"""The long-run loss by simulation, given only once the chain has settled.

A window of the chain has settled if it passes two tests.

- Its batch means show no trend and no serial correlation (von Neumann's test).
- When the start of its noise is played again straight after it, the losses come out the same. With
  common random numbers, a drift shows even where it is far below the noise.

A window that fails becomes burn-in, and the next is twice as long and must agree with it. After two
failures, two in a row must pass: on a slow chain the first to pass is often just a quiet one.
"""

import math
from typing import NamedTuple

import numpy as np

from perfenv.measure.rollout import EndlessEpisodeError, Rollout, Stretch
from perfenv.measure.simulation import (
    Estimate,
    mean_of_independent,
    mean_of_series,
    means_of_batches,
    skewness_of_mean,
)

_METRIC_BATCHES = 16
# In standard errors. Together they send about 3% of settled windows round again.
_CORRELATED, _TRENDING, _DRIFTING = 2.3, 3.0, 3.0
# In a window's errors: how far the mean of the one before, half as long, is once in a hundred.
_APART = 4.5
# A drift of this share of the standard error, over a whole window, is too small to matter.
_HARMLESS_DRIFT = 0.25
# One that has peaked leaves a bias of about its own size, and joins the error. A policy's running
# statistics wander by the same share of the error, however long the window is.
_HARMLESS_PAST_PEAK = 1.0
# Without noise every transient is significant for ever. These shares of the loss's range are none:
# what ten lags leave of it within a window, and what is left a window later.
_FLAT, _NO_DRIFT, _ROUNDING = 1e-4, 1e-6, 1e-12
_REPLAYED_SHARE = 8
_FEWEST_BATCHES = 4


class Effort(NamedTuple):
    """In steps of each chain."""

    settling: int
    """Ten lags, as far as is known beforehand."""
    burn_in: int
    window: int
    limit: int
    """On all the steps, however often the window is doubled."""
    episodes: int = _FEWEST_BATCHES
    """The fewest in a window, where episodes end."""
    batches: int = 32
    """The most that a window is tested in. With more, it must hold more correlation times."""

    @property
    def replay(self) -> int:
        return min(self.window, max(self.settling, self.window // _REPLAYED_SHARE))


class LongRun(NamedTuple):
    loss: Estimate
    metrics: dict[str, float]
    withheld: str = ""
    """Why the loss is NaN."""
    early_bias: float = 0.0
    """How far from `loss` the first window was."""
    skewness: float = 0.0
    """Of `loss`, as an estimate."""
    steps: int = 0
    """All that each chain took."""


UNSCORED = LongRun(Estimate(math.nan, math.nan), {})


def long_run(rollout: Rollout, effort: Effort, seed: int, measured: int = 0) -> LongRun:
    """The mean loss, and the mean metrics of about `measured` steps, or why there is none."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            found = _until_settled(rollout, effort, np.random.default_rng(seed), measured)
        return found._replace(steps=rollout.steps)
    except EndlessEpisodeError:
        return UNSCORED._replace(
            withheld=f"too few of its episodes ended in {rollout.steps:,} steps. Give the env a "
            "TimeLimit, or raise score_samples"
        )


def _until_settled(
    rollout: Rollout, effort: Effort, seeds: np.random.Generator, measured: int
) -> LongRun:
    span = float(np.ptp(rollout.take(effort.burn_in, limit=effort.limit).losses))
    means: list[float] = []
    drifts: list[float] = []
    failures, passed_before = 0, False
    while True:
        seed, began = int(seeds.integers(2**32)), rollout.steps
        with rollout.noise(seed):
            window = rollout.take(
                effort.window, measured=measured, episodes=effort.episodes, limit=effort.limit
            )
        if not np.isfinite(window.losses).all():
            return LongRun(Estimate(float(window.losses.mean()), math.nan), {})
        settling = math.ceil(effort.settling * len(window.losses) / (rollout.steps - began))
        with rollout.noise(seed):
            replay = rollout.take(effort.replay, episodes=_FEWEST_BATCHES, limit=effort.limit)

        loss, span = _mean(window.losses, settling), max(span, float(np.ptp(window.losses)))
        means.append(loss.value)
        batches = min(2 * len(window.losses) // settling, effort.batches)
        drifts.append(drift := _drift(window, replay, settling, span))
        peaked = _has_peaked(drifts)
        harmless = (_HARMLESS_PAST_PEAK if peaked else _HARMLESS_DRIFT) * loss.error
        passed = _is_steady(window.losses.mean(axis=1), batches, span) and abs(drift) <= harmless
        confirmed = np.ptp(means[-2:]) <= _APART * loss.error and (failures < 2 or passed_before)
        settled = passed and (confirmed or loss.error <= _FLAT * span)
        failures, passed_before = failures + (not passed), passed
        metrics, moving = _steady_metrics(window, min(batches, _METRIC_BATCHES))
        effort = effort._replace(window=2 * effort.window)
        last = rollout.steps + effort.window + effort.replay > effort.limit
        if settled and (last or not moving):
            loss = Estimate(loss.value, math.hypot(loss.error, drift * peaked))
            skewness = skewness_of_mean(window.losses.mean(axis=1))
            return LongRun(loss, metrics, early_bias=abs(loss.value - means[0]), skewness=skewness)
        if last:
            return UNSCORED._replace(
                withheld=f"its loss had not settled after {rollout.steps:,} steps. If it ever "
                "does, raise score_samples"
            )


def _mean(losses: np.ndarray, settling: int) -> Estimate:
    if losses.shape[1] == 1:
        return mean_of_series(losses[:, 0], settling)
    return mean_of_independent(losses.mean(axis=0))


def _is_steady(series: np.ndarray, batches: int, span: float) -> bool:
    if (batches := min(batches, len(series))) < _FEWEST_BATCHES:
        return True
    means = means_of_batches(series, batches)
    if np.ptp(means) <= _FLAT * span + _ROUNDING * abs(means[0]):
        return True
    means = (means - means.mean()) / np.ptp(means)
    serial = 1 - np.sum(np.diff(means) ** 2) / (2 * means @ means)
    trend = np.corrcoef(means, np.arange(batches))[0, 1]
    return bool(max(serial / _CORRELATED, abs(trend) / _TRENDING) * math.sqrt(batches) < 1)


def _drift(window: Stretch, replay: Stretch, settling: int, span: float) -> float:
    """From the start of the window to its end, or 0 if it is lost in noise or rounding.

    The first half of the replay is left out: it still remembers where the window ended.
    """
    end = min(len(window.losses), len(replay.losses))
    late = slice(min(end // 2, end - _FEWEST_BATCHES), end)
    drift = _mean(replay.losses[late] - window.losses[late], settling)
    least = _NO_DRIFT * span + _ROUNDING * abs(window.losses.mean())
    return 0.0 if abs(drift.value) <= max(least, _DRIFTING * drift.error) else drift.value


def _has_peaked(drifts: list[float]) -> bool:
    """A transient's drift keeps its sign, and grows with the window until that reaches its lag."""
    return min(drifts) < 0 < max(drifts) or abs(drifts[-1]) < max(map(abs, drifts[-2:]))


def _steady_metrics(window: Stretch, batches: int) -> tuple[dict[str, float], bool]:
    """Their means, with NaN for those that are still moving, and whether there are any such."""
    seen = {name: values for name, values in window.metrics.items() if len(values)}
    means = {
        name: float(values.mean())
        for name, values in seen.items()
        if _is_steady(values, batches, max(np.ptp(values), abs(values.mean())))
    }
    return dict.fromkeys(window.metrics, math.nan) | means, len(means) < len(seen)
