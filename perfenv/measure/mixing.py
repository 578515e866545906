"""How fast a chain mixes: how it responds to a change of θ, and whether it settles under one."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from perfenv.core.members import declared, observe_parameters
from perfenv.core.problem import Problem, member, start
from perfenv.core.samples import Layout
from perfenv.measure.budget import Budget, BudgetedEnv, OverBudgetError
from perfenv.measure.response import LAGS_TO_SEE, last_lag, mean_lag, remaining_shares
from perfenv.measure.simulation import correlation_time, means_of_batches, variance_inflation
from perfenv.measure.theta_sampler import ThetaSampler

HORIZONS = (32, 128, 512, 2048, 8192, 32768)
# The measurement is good to a factor of 2, so a declared rate is wrong only well beyond that.
TOLERANCE = 4
_NUMBERS_TO_COMPARE = 10**7  # as two paths of whole samples are kept at once
_FEWEST_REPLICATES, _MOST_REPLICATES = 6, 256
_STEPS_A_REPLICATE = 6  # in horizons: three chains, each before and after the change
_SAMPLES_TO_MEET = 300  # so that outcomes which differ once in 100 would show
_LAGS_TO_FORGET = 10
# The hold that shows whether a chain settles. A much shorter one cannot tell slow from never.
_LONG_HOLD, _SHORTEST_HOLD = 2 * HORIZONS[-1], 256
_TREND_BATCHES, _TREND_SIGNIFICANT = 32, 7
# The state is watched in Python: so many of its numbers, in so many replicates, for so many lags.
_STATE_NUMBERS, _STATE_REPLICATES, _STATE_LAGS = 64, 8, 8


@dataclass
class Mixing:
    """What a measurement of the mixing rate found."""

    rate: float | None = None
    """That of the slowest response. None if the chain does not mix, or the budget ran out."""
    fault: str | None = None
    """How it shows that the chain does not mix."""
    unfinished: str | None = None
    """What the budget left untested."""
    responds: bool = False
    """Whether θ moves the samples. If not, `rate` is that at which they forget their past."""
    longest_seen: int = 0
    """Where the rate is unknown for want of budget, the lag seems longer than this."""


def settling_steps(problem: Problem, samples: float = math.inf) -> int:
    """Steps enough to forget the start: ten lags, by the declared rate or else the measured.

    Measuring takes at most `samples` steps. If they are too few, the answer is a cautious guess.
    """
    if rate := declared(problem).mixing_rate:
        return math.ceil(_LAGS_TO_FORGET / rate)
    mixing = measure_mixing(BudgetedEnv(problem, Budget(steps=samples)), 0)
    if mixing.fault:
        raise ValueError(
            f"{type(problem).__name__} does not mix, so it has no risk: {mixing.fault}. "
            "Run `perfenv check` on it"
        )
    lag = 1 / mixing.rate if mixing.rate else max(mixing.longest_seen, HORIZONS[0])
    return math.ceil(_LAGS_TO_FORGET * lag)


def measure_mixing(env: BudgetedEnv, seed: int) -> Mixing:
    mixing = Mixing()
    try:
        if (other := watch_what_theta_moves(env)) is not None:
            _respond(env, other, np.random.default_rng(seed), mixing)
            if mixing.rate and _may_hide_its_lag(env.problem, mixing.rate):
                with contextlib.suppress(ValueError, TypeError):  # a state that is not numbers
                    mixing.rate = min(mixing.rate, _rate_of_the_state(env, other, seed))
        if not (mixing.fault or mixing.longest_seen):
            _settle(env, seed, mixing)
    except OverBudgetError:
        mixing.unfinished = "seeing whether it settles" if mixing.rate else "measuring its rate"
    return mixing


def watch_what_theta_moves(env: BudgetedEnv, longest: int = 1000) -> np.ndarray | None:
    """Have `env` watch those numbers of the sample. Returns the θ that moved them, if any did."""
    sampler, steps = ThetaSampler(env.problem), int(np.clip(env.steps_left / 50, 8, longest))
    theta0, low, high = sampler.start, sampler.low, sampler.high
    far = np.where(high - theta0 >= theta0 - low, high, low)
    steps = min(steps, max(100, _NUMBERS_TO_COMPARE // env.env.chain.sample.size))

    def samples_under(theta: np.ndarray) -> np.ndarray:
        env.run_in(theta0, steps, 0, 1)
        return env.samples(theta, steps)

    unmoved = samples_under(theta0)
    ends = sampler.project(np.array([(theta0 + far) / 2, high, low]))
    # Projected, the first may hardly differ from θ₀: on a simplex, all three are its centre.
    inside = sampler.inside(np.random.default_rng(0), 8)
    for theta in (*ends, *inside) if sampler.polytope.keeps(far) else (*inside, *ends):
        if (moves := (samples_under(theta) != unmoved).any(axis=0)).any():
            env.watch(moves)
            return theta
    return None


def _respond(env: BudgetedEnv, other: np.ndarray, rng: np.random.Generator, found: Mixing) -> None:
    """Watch the switch from θ₀ to `other` over longer and longer horizons, until it is over."""
    theta0, claimed = start(env.problem), declared(env.problem).mixing_rate or 1
    effort = 2**15 if env.env.chain.kernel is None else 2**16
    found.responds, responded = True, False
    for horizon in HORIZONS:
        affordable = env.steps_left / (_STEPS_A_REPLICATE * horizon)
        if affordable < _FEWEST_REPLICATES:
            if horizon == HORIZONS[0]:
                raise OverBudgetError
            if not responded:
                return
            found.unfinished = f"a response that outlasts {horizon // 4} steps"
            found.longest_seen = 0 if found.rate else horizon // 4
            return
        # Unless the chains meet, refuting a slow rate takes a full measurement, and more time.
        may_refute = horizon >= 1 / claimed and (found.rate or 0) > TOLERANCE * claimed
        full = int(np.clip(effort // horizon, _FEWEST_REPLICATES, _MOST_REPLICATES))
        count = int(np.clip(affordable * (0.8 if may_refute else 0.25), _FEWEST_REPLICATES, full))
        seeds = rng.integers(2**32, size=(count, 2)).tolist()
        paths = np.array(
            [
                [env.after_switch(first, second, horizon, *pair) for pair in seeds]
                for first, second in ((theta0, theta0), (other, other), (theta0, other))
            ]
        )
        if not np.isfinite(paths).all():
            found.rate, found.fault = None, "it never settles, and its samples overflow"
            return
        shares = remaining_shares(*paths)
        if shares is None:  # θ may move only the spread
            shares = remaining_shares(*paths**2)
        responded |= shares is not None
        if shares is not None and (lag := mean_lag(shares)) is not None:
            lag = max(lag, last_lag(shares))
            found.rate = 1 / (1 + lag)
            # A small, slow response hides from a short horizon, so look as far as is declared.
            if horizon >= LAGS_TO_SEE * lag and horizon >= 1 / claimed:
                if count < full and found.rate > TOLERANCE * claimed and not _have_met(*paths):
                    found.unfinished = f"a slow response too small to show in {count} replicates"
                return
    if responded and not found.rate:
        found.fault = (
            f"it never settles, for after {HORIZONS[-1]:,} steps under one θ it still depends on "
            "its past"
        )


def _have_met(unmoved: np.ndarray, settled: np.ndarray, switched: np.ndarray) -> bool:
    """Whether switched chains end on the settled ones' paths, so that no slow response is left."""
    late = np.s_[:, settled.shape[1] // 2 :]
    left, whole = (abs(path - settled)[late] for path in (switched, unmoved))
    is_enough = left.shape[0] * left.shape[1] >= _SAMPLES_TO_MEET
    return is_enough and bool((left.sum(axis=(0, 1)) <= 1e-3 * whole.sum(axis=(0, 1))).all())


def _may_hide_its_lag(problem: Problem, seen: float) -> bool:
    """Where θ also moves the sample at once, the sample's noise can drown the slower response."""
    observe, claimed = member(problem, "observe"), declared(problem).mixing_rate
    acts_at_once = observe is not None and "theta" in observe_parameters(observe)
    return acts_at_once and (claimed or 0) < seen / 2


def _rate_of_the_state(env: BudgetedEnv, other: np.ndarray, seed: int) -> float:
    """That of the slowest number in the state that responds to θ and then settles, or else 1."""
    theta0, claimed = start(env.problem), declared(env.problem).mixing_rate
    horizon = max(HORIZONS[0], math.ceil(_STATE_LAGS / claimed)) if claimed else HORIZONS[1]
    if _STEPS_A_REPLICATE * _STATE_REPLICATES * horizon > env.steps_left:
        raise OverBudgetError

    def states(first: np.ndarray, second: np.ndarray, seed: int, reseed: int) -> np.ndarray:
        env.run_in(first, horizon, seed, reseed)
        chain, rows = env.env.running_chain(), []
        chain.deploy(second.reshape(chain.polytope.shape))
        layout = Layout.of(chain.state)
        for _ in range(horizon):
            env.budget.spend(1)
            chain.step()
            row = np.concatenate([np.ravel(part) for part in layout.parts(chain.state)])
            rows.append(row[:: math.ceil(len(row) / _STATE_NUMBERS)].astype(float))
        return np.array(rows)

    seeds = np.random.default_rng(seed).integers(2**32, size=(_STATE_REPLICATES, 2)).tolist()
    switches = (theta0, theta0), (other, other), (theta0, other)
    shares = remaining_shares(*np.array([[states(*x, *pair) for pair in seeds] for x in switches]))
    columns = [] if shares is None else np.split(shares, shares.shape[2], axis=2)
    return 1 / (1 + max((mean_lag(column) or 0 for column in columns), default=0))


def _settle(env: BudgetedEnv, seed: int, found: Mixing) -> None:
    """Hold θ₀, as what ignores θ may still wander off. If nothing responds, this gives the rate."""
    wanted = max(_LONG_HOLD, int(500 / (found.rate or 1)))
    steps = int(min(wanted, max(0.7 * env.steps_left, _SHORTEST_HOLD)))
    env.reset(seed)
    series = env.features(start(env.problem), steps)[steps // 4 :].T
    moves = np.ptp(series, axis=1) > 1e-9 * abs(series).max(axis=1) + 1e-30
    time = max(map(correlation_time, series[:-1][moves[:-1]]), default=1.0)
    fault = None
    if not np.isfinite(series).all():
        fault = "it never settles, and its samples or losses overflow"
    elif any(map(_has_trend, series[moves])):
        fault = f"it never settles, but follows a trend through {steps:,} steps under one θ"
    elif time > series.shape[1] / 50:
        fault = f"it never settles, but wanders through {steps:,} steps under one θ"
    elif not (moves[:-1].any() or found.rate):
        fault = "it never moves, so it never forgets its start"
    if fault and steps >= wanted / 4:
        found.rate, found.fault = None, fault
    elif fault:
        found.unfinished = f"seeing it settle, which it had not after {steps:,} steps"
        found.longest_seen = steps // 50
    else:
        found.rate = found.rate or min(1, 2 / (1 + time))
        if steps < wanted / 4:
            found.unfinished = found.unfinished or f"a drift too slow to show in {steps:,} steps"


def _has_trend(series: np.ndarray) -> bool:
    """Whether the means of batches follow a line, and still do in their later half."""
    means = means_of_batches(series, _TREND_BATCHES)
    times = np.linspace(-1, 1, _TREND_BATCHES)
    slope = times @ means / (times @ times)
    rest = means - means.mean() - slope * times
    error = rest.std(ddof=2) * math.sqrt(variance_inflation(rest) / (times @ times))
    half = _TREND_BATCHES // 2
    late_slope = np.polyfit(times[half:], means[half:], 1)[0]
    return bool(abs(slope) > _TREND_SIGNIFICANT * error and late_slope / slope > 0.3)
