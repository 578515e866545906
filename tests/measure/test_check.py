import itertools
import math
import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import FastSubscriptions, Subscriptions, make, subscriptions_risk
from scipy.optimize import LinearConstraint

import perfenv
from perfenv.measure import budget
from perfenv.measure.mixing import measure_mixing_rate, settling_steps
from perfenv.problems import Credit, Pricing


def check(problem):
    """With no limit of time, so that a busy machine changes nothing."""
    return perfenv.check(problem, seconds=math.inf)


class Declared(FastSubscriptions):
    optimum = (12.0,)
    stable_point = (30.0,)

    def risk(self, theta):
        return subscriptions_risk(theta[0])

    def risk_gradient(self, theta):
        return 1000 * np.exp(-theta / 12) * (theta / 12 - 1)

    def loss_gradient(self, theta, sample):
        return -sample


def test_correct_problems_pass():
    """.ci/run checks every built-in as well."""
    report = check(Declared())
    assert (report.ok, report.problems, len(report.passed)) == (True, [], 11)
    assert check(Subscriptions).mixing_rate == pytest.approx(0.05, rel=0.2)
    assert check("Pricing-v0").ok


def moved(transition):
    return {"transition": transition}


def test_every_wrong_declaration_is_caught():
    faults = {
        "risk": lambda self, theta: 1.01 * subscriptions_risk(theta[0]),
        "risk_gradient": lambda self, theta: -1000 * np.exp(-theta / 12),
        "loss_gradient": lambda self, theta, sample: -1.01 * sample,
        "optimum": (14.0,),
        "stable_point": (12.0,),
    }
    report = check(type("Planted", (Declared,), faults)())
    assert {problem.partition(":")[0] for problem in report.problems} == set(faults)
    assert all(f"Correct `{problem.partition(':')[0]}`" in problem for problem in report.problems)


@pytest.mark.parametrize(
    ("base", "fault", "finding"),
    [
        (Declared, {"optimum": (12.2,)}, "optimum: "),
        (Declared, {"optimum": (40.0,)}, "within `bounds`"),
        (FastSubscriptions, moved(lambda self, state, theta, rng: state), "does not mix"),
        (
            FastSubscriptions,
            moved(lambda self, state, theta, rng: state + theta + rng.normal()),
            "does not mix",
        ),
        (
            FastSubscriptions,
            moved(lambda self, state, theta, rng: state + rng.normal()),
            "does not mix",
        ),
        (
            FastSubscriptions,
            moved(lambda self, state, theta, rng: theta + rng.normal()),
            "mixing_rate is 0.05",
        ),
        (
            Subscriptions,
            moved(lambda self, state, theta, rng: theta + np.random.normal()),  # noqa: NPY002
            "global generator",
        ),
        (
            Subscriptions,
            moved(lambda self, state, theta, rng: theta + random.random()),
            "global generator",
        ),
        (
            Subscriptions,
            moved(lambda self, state, theta, rng: theta + np.random.default_rng().normal()),
            "same seed",
        ),
        (
            FastSubscriptions,
            moved(lambda self, state, theta, rng: theta + np.random.normal()),  # noqa: NPY002
            "global generator",
        ),
        (
            Subscriptions,
            moved(lambda self, state, theta, rng: state[3]),
            "IndexError in <lambda>, line",
        ),
        (
            Pricing,
            {"loss": lambda self, theta, sample: np.sqrt(55 - theta[0] + theta[3])},
            "`loss` gives NaN",
        ),
    ],
)
def test_a_planted_fault_is_the_one_finding(base, fault, finding):
    report = check(type("Planted", (base,), fault)())
    assert not report.ok
    (problem,) = report.problems
    assert finding in problem


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.5])
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("Regression", {}),
        ("Parking", {}),
        ("RideShare", {}),
        ("Credit", {"dynamics": "groups"}),
        ("Credit", {"dynamics": "subset"}),
    ],
)
def test_the_mixing_rate_is_within_a_factor_of_two(name, fields, rate):
    problem = make(name, mixing_rate=rate, **fields).unwrapped.problem
    assert 0.5 < measure_mixing_rate(problem) / rate < 2


def test_a_method_that_means_something_else_compiled_is_named():
    def loss(self, theta, sample):
        return float(int(theta[0]) ** 30)  # compiled whole numbers wrap

    (problem,) = check(type("Wrapping", (FastSubscriptions,), {"loss": loss})()).problems
    assert problem.startswith("both engines: `loss` differs")


def test_a_population_that_ignores_theta_mixes_at_once():
    assert measure_mixing_rate(Credit(sensitivity=0)) > 0.5


def test_a_response_only_near_a_bound_is_found():
    threshold = moved(
        lambda self, state, theta, rng: state + 0.05 * (max(theta[0] - 28, 0) - state)
    )
    assert measure_mixing_rate(type("Late", (FastSubscriptions,), threshold)()) == pytest.approx(
        0.05, rel=0.3
    )


def test_one_wandering_coordinate_is_enough_not_to_mix():
    class Wandering(FastSubscriptions):
        def initial_state(self, rng):
            return np.zeros(2)

        def transition(self, state, theta, rng):
            return np.array([(state[0] + theta[0]) / 2, state[1] + rng.normal()])

    assert measure_mixing_rate(Wandering()) is None


@dataclass(frozen=True)
class TwoSpeeds(perfenv.Problem):
    """Demand that answers the price at once, and again as a memory of it catches up."""

    now: float = 30.0
    later: float = 10.0
    trend: float = 0.0
    season: float = 0.0
    mixing_rate: float = 0.05
    theta0: tuple[float, ...] = (9.0,)
    bounds: tuple[float, float] = (1.0, 30.0)
    compiled = True

    def initial_state(self, rng):
        return np.array([500.0, 9.0, 0.0])

    def transition(self, state, theta, rng):
        state[1] += 0.05 * (theta[0] - state[1])
        state[2] += 1
        level = 2000 + self.trend * state[2] + self.season * np.sin(state[2] / 58)
        state[0] = rng.poisson(level - self.now * theta[0] - self.later * state[1])
        return state

    def observe(self, state):
        return state[:1]

    def loss(self, theta, sample):
        return -theta[0] * sample[0]


@pytest.mark.parametrize("later", [10.0, 2.0, -20.0, -30.0])
def test_the_slowest_response_counts(later):
    report = check(TwoSpeeds(later=later))
    assert report.ok
    assert report.mixing_rate == pytest.approx(0.05, rel=0.3)


def test_a_rate_declared_for_the_wrong_response_is_caught():
    assert "slowest response" in check(TwoSpeeds(mixing_rate=1.0)).problems[0]
    assert "slowest response" in check(TwoSpeeds(later=0.0)).problems[0]


@pytest.mark.parametrize(("trend", "season"), [(1.0, 0.0), (2e-4, 0.0), (-1e-3, 50.0)])
def test_demand_with_a_trend_never_settles(trend, season):
    (problem,) = check(TwoSpeeds(trend=trend, season=season)).problems
    assert "never settles" in problem


def test_a_season_is_no_trend():
    assert check(TwoSpeeds(season=200.0)).ok


@pytest.mark.parametrize("samples", [100, 3000, 12_000, 40_000])
def test_settling_steps_keeps_to_its_samples(samples):
    steps = itertools.count()

    class Counted(Subscriptions):
        def transition(self, state, theta, rng):
            return state + 0.05 * (rng.poisson(1000 * np.exp(-theta[0] / 12)) - state)

        def loss(self, theta, sample):
            next(steps)
            return super().loss(theta, sample)

    problem = Counted(mixing_rate=None)
    assert 100 <= settling_steps(problem, samples) <= 400  # ten lags are 200
    assert next(steps) <= samples + 100  # building the env takes a few


@dataclass(frozen=True)
class Shares(perfenv.Problem):
    """It trails θ on a simplex. The optimum is on an edge, and the stable point a vertex."""

    mixing_rate: float = 0.3
    theta0: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3, 2.0)
    bounds: tuple = ((0, 0, 0, 2), (np.inf, np.inf, np.inf, 2))
    constraints = LinearConstraint([[1, 1, 1, 0]], 1, 1)
    optimum = (0.75, 0.25, 0, 2)
    stable_point = (1, 0, 0, 2)
    compiled = True

    def initial_state(self, rng):
        return np.zeros(4)

    def transition(self, state, theta, rng):
        for i in range(4):
            state[i] += self.mixing_rate * (theta[i] + 0.1 * rng.normal() - state[i])
        return state

    def loss(self, theta, sample):
        return theta[0] * (sample[0] - 3) + theta[1] * (sample[1] - 2) + theta[2] * sample[2]

    def risk(self, theta):
        assert theta[:3].sum() == pytest.approx(1)
        return theta[:3] @ (theta[:3] - [3, 2, 0])

    def risk_gradient(self, theta):
        return 2 * theta - [3, 2, 0, 0] + 7  # across the simplex, any slope will do


def test_a_constrained_problem_is_tried_only_where_it_is_allowed():
    report = check(Shares())
    assert (report.problems, report.skipped) == ([], [])
    assert {"risk", "risk_gradient", "optimum", "stable_point"} <= set(report.passed)


def test_wrong_claims_on_a_simplex_are_caught(monkeypatch):
    faults = {
        "optimum": (1, 0, 0, 2),
        "stable_point": (0.75, 0.25, 0, 2),
        "risk_gradient": lambda self, theta: 2 * theta,
    }
    for name, fault in faults.items():
        monkeypatch.setattr(Shares, name, fault)
    assert {problem.partition(":")[0] for problem in check(Shares()).problems} == set(faults)


@pytest.fixture
def slow_network(monkeypatch):
    """241 weights, under a clock that only the problem moves: 0.3 ms for each loss."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))

    @dataclass(frozen=True)
    class Network(perfenv.Problem):
        theta0: tuple[float, ...] = (0.1,) * 241
        stable_point = (0.0,) * 241

        def initial_state(self, rng):
            return np.zeros(8)

        def transition(self, state, theta, rng):
            return state + 0.1 * (theta[:8] + rng.normal(size=8) - state)

        def loss(self, theta, sample):
            clock.now += 3e-4
            return theta @ theta + sample @ sample

    return Network(), clock


def test_check_keeps_to_its_time_and_says_what_it_left(slow_network):
    (problem, clock), started = slow_network, []
    report = perfenv.check(problem, progress=started.append)
    assert 15 < clock.now < 20.5
    assert report.ok
    assert report.mixing_rate == pytest.approx(0.1, rel=0.2)
    left = [line.partition(":")[0] for line in report.skipped]
    assert {"finite values", "stable_point"} <= set(left)
    assert sorted(started) == sorted(left + report.passed)
    assert "skipped stable_point: no time" in str(report)


def test_with_hardly_any_time_nothing_is_called_wrong_or_right(slow_network):
    problem, clock = slow_network
    report = perfenv.check(problem, seconds=0.1)
    assert clock.now < 0.2
    assert (report.ok, report.mixing_rate) == (True, None)
    assert not {"finite values", "mixing", "stable_point"} & set(report.passed)
    with pytest.raises(ValueError, match="seconds"):
        perfenv.check(problem, seconds=0)
