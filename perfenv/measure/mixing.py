"""How fast a chain mixes, measured by its response to a change of θ.

Three chains share their noise. One stays at θ₀, one stays at another θ, and the third switches
from the first to the second. Its distance to the second, as a share of the distance between the
other two, is ρᵗ for a geometric chain, and the sum of that share over time is ρ/(1 − ρ).
"""

import math
from typing import Any

import numpy as np

from perfenv.core.problem import Problem, finite_box, start
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold
from perfenv.measure.simulation import correlation_time

HORIZONS = (32, 128, 512, 2048, 8192, 32768)
_MAX_FEATURES = 64
_SIGNIFICANT = 6  # standard errors
_SETTLED_SHARE = 0.05


def measure_mixing_rate(problem: Problem, seed: int = 0) -> float | None:
    """The rate of the slowest coordinate of the sample, or None if the chain does not mix."""
    env, rng = PerformativeEnv(problem), np.random.default_rng(seed)
    before, after = start(problem), theta_that_moves(problem)
    if after is None:
        return _rate_from_noise(env, seed, 2 * HORIZONS[-1])
    budget = 2**15 if env.chain.kernel is None else 2**16
    responded = False
    for horizon in HORIZONS:
        seeds = rng.integers(2**32, size=(int(np.clip(budget // horizon, 6, 256)), 2)).tolist()
        stays, settled, switches = (
            np.array([_path(env, first, second, horizon, *pair) for pair in seeds])
            for first, second in ((before, before), (after, after), (before, after))
        )
        if not all(np.isfinite(paths).all() for paths in (stays, settled, switches)):
            return None
        shares = _remaining_shares(stays, settled, switches)
        if shares is None:  # θ may move only the spread
            shares = _remaining_shares(stays**2, settled**2, switches**2)
        responded |= shares is not None
        if shares is not None and (lag := _lag(shares)) is not None:
            # A coordinate that ignores θ may still wander off for good.
            rate, steps = 1 / (1 + max(lag, 0)), max(2 * HORIZONS[-1], int(500 * lag))
            return rate if _rate_from_noise(env, seed, steps, may_rest=True) else None
    return None if responded else _rate_from_noise(env, seed, 2 * HORIZONS[-1])


def settling_steps(problem: Any) -> int:
    """Steps enough to forget the start: ten lags, by the declared rate or else the measured."""
    rate = getattr(problem, "mixing_rate", None) or measure_mixing_rate(problem)
    if rate is None:
        raise ValueError(
            f"{type(problem).__name__} does not mix, so it has no risk: run `perfenv check` on it"
        )
    return math.ceil(10 / rate)


def theta_that_moves(problem: Problem) -> np.ndarray | None:
    """A θ under which the samples differ from those under θ₀, if a few tries find one."""
    env, theta0, (low, high) = PerformativeEnv(problem), start(problem), finite_box(problem)
    far = np.where(high - theta0 >= theta0 - low, high, low)
    inside = np.random.default_rng(0).uniform(low, high, (8, len(low)))
    unmoved = _path(env, theta0, theta0, 1000, 0, 1)
    for theta in ((theta0 + far) / 2, high, low, *inside):
        if not np.array_equal(_path(env, theta, theta, 1000, 0, 1), unmoved):
            return theta
    return None


def _path(
    env: PerformativeEnv, first: np.ndarray, second: np.ndarray, steps: int, seed: int, reseed: int
) -> np.ndarray:
    env.reset(seed=seed)
    hold(env, first, steps, keep=False)
    env.np_random = np.random.default_rng(reseed)  # different θs may have used different draws
    return hold(env, second, steps)[1].reshape(steps, -1)[:, :_MAX_FEATURES].astype(float)


def _standard_error(replicates: np.ndarray) -> np.ndarray:
    return replicates.std(axis=0, ddof=1) / math.sqrt(len(replicates))


def _remaining_shares(stays: np.ndarray, settled: np.ndarray, switches: np.ndarray) -> Any:
    """By replicate, time and coordinate, for the coordinates that respond. None if none does."""
    responses = (stays - settled).mean(axis=1)
    response = responses.mean(axis=0)
    responds = abs(response) > _SIGNIFICANT * _standard_error(responses)
    return (switches - settled)[..., responds] / response[responds] if responds.any() else None


def _lag(shares: np.ndarray) -> float | None:
    """ρ/(1 − ρ) for the slowest coordinate, or None if the horizon was too short to see it."""
    horizon = shares.shape[1]
    tail = shares[:, -horizon // 4 :]
    lingers = abs(tail.mean(axis=0)) > _SETTLED_SHARE + 3 * _standard_error(tail)
    drifts = tail.mean(axis=1)
    falls_short = drifts.mean(axis=0) > _SETTLED_SHARE + 3 * _standard_error(drifts)
    if (lingers.mean(axis=0) > 0.5).any() or falls_short.any():
        return None
    # Sum over four lags, and no further, where there is only noise.
    sums = shares.cumsum(axis=1)
    enough = np.arange(1, horizon + 1)[:, None] >= 4 * (1 + sums.mean(axis=0))
    if not enough.any(axis=0).all():
        return None
    lags = sums[:, enough.argmax(axis=0), np.arange(sums.shape[2])]
    surely_slowest = np.argmax(lags.mean(axis=0) - 2 * _standard_error(lags))
    return float(lags[:, surely_slowest].mean())


def _rate_from_noise(
    env: PerformativeEnv, seed: int, steps: int, may_rest: bool = False
) -> float | None:
    """The rate at which the chain forgets its own past under θ₀, or None if it does not."""
    env.reset(seed=seed)
    samples = hold(env, start(env.problem), steps)[1].reshape(steps, -1)
    series = samples[steps // 4 :, :_MAX_FEATURES]
    moving = [
        column
        for column in series.T.astype(float)
        if np.ptp(column) > 1e-9 * abs(column).max() + 1e-30
    ]
    time = max(map(correlation_time, moving), default=1.0)
    frozen = not moving and not may_rest
    return None if frozen or time > len(series) / 50 else min(1, 2 / (1 + time))
