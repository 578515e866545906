"""The tests of a declared mixing rate."""

import contextlib
import math

import numpy as np

from perfenv.core.problem import start
from perfenv.measure.budget import MAX_FEATURES, BudgetedEnv, OverBudgetError
from perfenv.measure.mixing import TOLERANCE, Mixing, watch_what_theta_moves
from perfenv.measure.simulation import standard_error
from perfenv.measure.theta_sampler import ThetaSampler

_PAIRS, _LAGS, _LONGEST = 6, 2, 32_768
_STRETCHES = 256
_SIGNIFICANT = 4  # standard errors


def looks_right(env: BudgetedEnv, claimed: float, seed: int) -> bool:
    """Whether two chains, settled under two θs and then given one, meet at about that rate.

    It takes 48 lags, a fraction of what measuring does. It can confirm a rate, but not refute it.
    """
    horizon, rng = max(math.ceil(_LAGS / claimed), 4), np.random.default_rng(seed)
    if horizon > _LONGEST or 4 * _PAIRS * horizon > env.steps_left:
        return False
    if env.env.chain.sample.size > MAX_FEATURES:
        watch_what_theta_moves(env, longest=100)
    sampler = ThetaSampler(env.problem)
    other = max(sampler.inside(rng, 8, 0.8), key=lambda x: abs(x - sampler.start).sum())
    seeds = rng.integers(2**32, size=(_PAIRS, 2)).tolist()
    paths = [
        [env.after_switch(first, sampler.start, horizon, *pair) for pair in seeds]
        for first in (other, sampler.start)
    ]
    gaps, window = np.subtract(paths[0], paths[1]), horizon // 4
    early, late = gaps[:, :window].mean(axis=1), gaps[:, -window:].mean(axis=1)
    responds = abs(early.mean(axis=0)) > _SIGNIFICANT * standard_error(early)
    if not responds.any():
        return False
    left = late[:, responds] / early[:, responds].mean(axis=0)
    share, error = abs(left.mean(axis=0)), 2 * standard_error(left)
    most, least = (
        (1 - min(rate, 1)) ** (horizon - window)
        for rate in (claimed / TOLERANCE, claimed * TOLERANCE)
    )
    return bool((share + error).max() < most and (share - error).max() >= least)


def moves_rarely(env: BudgetedEnv, seed: int) -> bool:
    """Whether a sample that stands still through a long hold does move in a far longer one."""
    theta, stretches = start(env.problem), _STRETCHES if env.env.chain.kernel else _STRETCHES // 16
    with contextlib.suppress(OverBudgetError):
        env.reset(seed)
        resting = env.features(theta, _LONGEST)[-1, :-1]
        for _ in range(stretches):
            if not np.allclose(env.features(theta, _LONGEST)[:, :-1], resting, 1e-9, 1e-30):
                return True
    return False


def is_confirmed(claimed: float, mixing: Mixing) -> bool:
    if mixing.rate is None:
        return False
    unrelated = not (
        mixing.responds or mixing.unfinished
    )  # θ moves nothing, so no wait can be wrong
    return unrelated or 1 / TOLERANCE <= claimed / mixing.rate <= TOLERANCE


def is_refuted(claimed: float, mixing: Mixing) -> bool:
    if mixing.rate is None or not mixing.responds or is_confirmed(claimed, mixing):
        return False
    # With less time than it wanted, the measurement may have missed a slower response.
    return claimed > mixing.rate or not mixing.unfinished
