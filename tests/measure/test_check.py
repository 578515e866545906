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
from perfenv.core.generators import global_generators
from perfenv.measure import budget
from perfenv.measure.checks import behaviour
from perfenv.measure.checks.rate import is_refuted
from perfenv.measure.mixing import measure_mixing, settling_steps
from perfenv.problems import Credit

UNSEEDED = np.random.default_rng(0)  # as far as `reset` knows


def check(problem):
    """With no limit of time, so that a busy machine changes nothing."""
    return perfenv.check(problem, seconds=math.inf)


def measure_mixing_rate(problem):
    return measure_mixing(budget.BudgetedEnv(problem), 0).rate


class Declared(FastSubscriptions):
    optimum = (12.0,)
    stable_point = (30.0,)

    def risk(self, theta):
        return subscriptions_risk(theta[0])

    def risk_gradient(self, theta):
        return 1000 * np.exp(-theta / 12) * (theta / 12 - 1)

    def loss_gradient(self, theta, sample):
        return -sample


def test_a_correct_problem_passes():
    """.ci/run checks every built-in as well."""
    report = check(Declared())
    assert (report.ok, report.problems, len(report.passed)) == (True, [], 11)
    assert report.mixing_rate == pytest.approx(0.05, rel=0.2)


def moved(transition):
    return {"transition": transition}


@pytest.mark.slow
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
        (Declared, {"risk": lambda self, theta: theta[3]}, "IndexError in <lambda>, line"),
        (Subscriptions, moved(lambda self, state, theta, rng: theta + rng.normal()), "is 0.05"),
        (Subscriptions, moved(lambda self, state, theta, rng: state[3]), "IndexError in <lambda>"),
        (Subscriptions, {"loss": lambda self, theta, z: np.sqrt(29.9 - theta[0])}, "gives NaN"),
    ],
)
def test_a_planted_fault_is_the_one_finding(clock, base, fault, finding):
    planted = type("Planted", (base,), fault)
    (problem,) = perfenv.check(slowed(clock, planted, 1e-3), seconds=50).problems
    assert finding in problem


@pytest.mark.filterwarnings("ignore:Planted runs in Python")
def test_a_global_generator_fails_in_a_compiled_problem_too():
    unseeded = moved(lambda self, state, theta, rng: theta + np.random.normal())  # noqa: NPY002
    (fault,) = behaviour.seeding(type("Planted", (FastSubscriptions,), unseeded)(), 0)
    assert "global generator" in fault


@dataclass(frozen=True)
class Walk(FastSubscriptions):
    push: float = 0.0
    noise: float = 0.0

    def transition(self, state, theta, rng):
        state[0] += self.push * theta[0] + self.noise * rng.standard_normal()
        return state


@pytest.mark.parametrize(
    ("push", "noise"), [(0, 0), (0, 1), pytest.param(1, 1, marks=pytest.mark.slow)]
)
def test_a_chain_that_keeps_its_past_does_not_mix(push, noise):
    (problem,) = check(Walk(push=push, noise=noise)).problems
    assert "does not mix" in problem


@pytest.mark.slow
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
    assert measure_mixing_rate(TwoSpeeds(later=later)) == pytest.approx(0.05, rel=0.3)


def test_a_rate_declared_for_the_wrong_response_is_caught():
    assert "slowest response" in check(TwoSpeeds(mixing_rate=1.0)).problems[0]
    assert "slowest response" in check(TwoSpeeds(later=0.0)).problems[0]


@dataclass(frozen=True)
class Faint(perfenv.Problem):
    """One outcome among many numbers, with a large fast response and a small slow one."""

    size: int = 1
    mixing_rate: float | None = None
    theta0 = (0.0,)
    bounds = (-1.0, 1.0)

    def initial_state(self, rng):
        return np.zeros(2)

    def transition(self, state, theta, rng):
        return state + np.array([0.8, 0.01]) * (theta[0] - state)

    def observe(self, state, rng):
        sample = np.zeros(self.size)
        sample[0] = 1.0 * (rng.random() < 0.4 + 0.3 * state[0] + 0.06 * state[1])
        return sample

    def loss(self, theta, sample):
        return sample[0]


def test_a_long_sample_is_measured_as_closely_as_a_short_one():
    short, long = (
        measure_mixing(budget.BudgetedEnv(Faint(size=size), budget.Budget(steps=20_000)), 0)
        for size in (1, 3000)
    )
    assert short.responds
    assert long == short


def test_a_shortened_measurement_does_not_refute_a_slower_rate():
    env = budget.BudgetedEnv(Faint(mixing_rate=0.01), budget.Budget(steps=14_000))
    mixing = measure_mixing(env, 0)
    assert mixing.rate > 0.1  # it missed the slow part
    assert "too small to show" in mixing.unfinished
    assert not is_refuted(0.01, mixing)


@pytest.mark.slow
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


@pytest.mark.slow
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
def clock(monkeypatch):
    """One that only the problem moves, so that a busy machine changes nothing."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def slow_network(clock):
    """241 weights, and 0.3 ms for each loss."""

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
    assert (report.ok, report.untested) == (True, [])
    assert report.mixing_rate == pytest.approx(0.1, rel=0.2)
    left = [line.partition(":")[0] for line in report.skipped]
    assert {"finite values", "stable_point"} <= set(left)
    assert set(started) == {*left, *report.passed}


def test_with_hardly_any_time_nothing_is_called_wrong_or_right(slow_network):
    problem, clock = slow_network
    report = perfenv.check(problem, seconds=0.1)
    assert clock.now < 0.2
    assert (report.ok, report.problems, report.untested) == (False, [], ["stable_point"])
    assert not {"finite values", "mixing", "stable_point"} & set(report.passed)
    assert "stable_point: declared, but not tested" in str(report)
    with pytest.raises(ValueError, match="seconds"):
        perfenv.check(problem, seconds=0)


def slowed(clock, base, seconds, **members):
    """`base` in Python, where each step takes so long on the test's clock."""

    def transition(self, state, theta, rng):
        clock.now += seconds
        return base.transition(self, state, theta, rng)

    return type("Slow", (base,), {"compiled": False, "transition": transition} | members)


def named(report):
    return {problem.partition(":")[0] for problem in report.problems}


WRONG_SIGNS = {
    "risk": lambda self, theta: -subscriptions_risk(theta[0]),
    "risk_gradient": lambda self, theta: -Declared.risk_gradient(self, theta),
    "loss_gradient": lambda self, theta, sample: sample,
    "optimum": (25.0,),
    "stable_point": (12.0,),
    "feedback_risk": 4500.0,
}


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.5])
def test_a_slow_problem_that_is_right_is_ok(clock, rate):
    report = perfenv.check(slowed(clock, Declared, 1e-3)(mixing_rate=rate))
    assert (report.problems, report.untested) == ([], [])
    assert clock.now < 20.5


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("name", WRONG_SIGNS)
def test_on_a_slow_problem_each_gross_error_is_still_found(clock, name, alone):
    problem = slowed(clock, Subscriptions if alone else Declared, 1e-3, **{name: WRONG_SIGNS[name]})
    assert named(perfenv.check(problem)) == {name}


@pytest.mark.parametrize("true_rate", [0.002, 1.0])
def test_on_a_slow_problem_a_wrong_rate_is_not_ok(clock, true_rate):
    class Other(Subscriptions):
        def transition(self, state, theta, rng):
            return Subscriptions.transition(truly, state, theta, rng)

    truly = Subscriptions(mixing_rate=true_rate)
    report = perfenv.check(slowed(clock, Other, 1e-3))
    assert "mixing" in named(report) or report.untested == ["mixing_rate"]


def test_with_no_time_to_simulate_only_the_formulas_are_tested(clock):
    report = perfenv.check(slowed(clock, Declared, 0.1))
    assert (report.ok, report.problems) == (False, [])
    assert set(report.untested) == {"mixing_rate", "risk", "stable_point"}


@dataclass(frozen=True)
class Disasters(perfenv.Problem):
    """θ earns θ, and with a small chance loses so much that the risk is θ²/4 − θ."""

    chance: float = 0.002
    noise: float = 0.0
    mixing_rate: float = 1.0
    theta0: tuple[float, ...] = (1.0,)
    bounds: tuple[float, float] = (0.0, 10.0)
    optimum = (2.0,)
    compiled = True

    def initial_state(self, rng):
        return np.zeros(2)

    def transition(self, state, theta, rng):
        state[0] = 1.0 if rng.random() < self.chance else 0.0
        state[1] = self.noise * rng.standard_normal()
        return state

    def loss(self, theta, sample):
        return sample[0] * theta[0] ** 2 / (4 * self.chance) - theta[0] + sample[1]

    def risk(self, theta):
        return theta[0] ** 2 / 4 - theta[0]


def test_a_test_too_noisy_to_show_a_wrong_sign_does_not_count(clock):
    problem = slowed(clock, Disasters, 1e-3, risk=lambda self, theta: theta[0] - theta[0] ** 2 / 4)
    assert "risk" in perfenv.check(problem(chance=1, noise=1e3)).untested


@pytest.mark.parametrize("seed", range(3))
def test_on_a_slow_problem_a_rare_event_is_no_false_alarm(clock, seed):
    assert not perfenv.check(slowed(clock, Disasters, 1e-3), seed=seed).problems


@pytest.mark.slow
def test_an_event_rarer_than_a_full_simulation_is_no_false_alarm():
    assert check(Disasters(chance=1e-6)).ok


class Reseeded(Subscriptions):
    """Other people's simulator, which knows only the global generators."""

    def transition(self, state, theta, rng):
        self.reseed(int(rng.integers(2**32)))
        fresh = np.random.poisson(1000 * np.exp(-theta[0] / 12))  # noqa: NPY002
        return state + self.mixing_rate * (fresh - state)

    def reseed(self, seed):
        np.random.seed(seed)  # noqa: NPY002


def test_a_global_generator_that_is_reseeded_at_each_step_passes(clock):
    report = perfenv.check(slowed(clock, Reseeded, 1e-3))
    assert report.ok
    assert {"seeding", "the env contract"} <= set(report.passed)


def seeded_once(self, rng):
    Reseeded.reseed(self, rng.integers(2**32))
    return np.array([500.0])


@pytest.mark.parametrize(
    ("members", "finding"),
    [
        ({"reseed": lambda self, seed: Reseeded.reseed(self, 0)}, "same way under every seed"),
        ({"reseed": lambda self, seed: random.seed(seed)}, "global generator"),
        ({"reseed": lambda self, seed: None, "initial_state": seeded_once}, "global generator"),
        ({"loss": lambda self, theta, z: 1.0 * (random.random() < 1e-9)}, "global generator"),
        ({"reseed": lambda self, seed: Reseeded.reseed(self, None)}, "global generator"),
        ({"loss": lambda self, theta, z: UNSEEDED.normal()}, "same seed"),
    ],
)
def test_other_uses_of_a_global_generator_fail(members, finding):
    (fault,) = behaviour.seeding(type("Planted", (Reseeded,), members)(), 0)
    assert finding in fault


def test_one_failure_does_not_end_the_checks_that_can_still_run(clock):
    unseeded = {"reseed": lambda self, seed: None, "risk": WRONG_SIGNS["risk"]}
    with global_generators(0):
        report = perfenv.check(slowed(clock, Reseeded, 1e-3, **unseeded)(mixing_rate=0.5))
    assert named(report) == {"seeding", "risk"}
    assert report.mixing_rate == pytest.approx(0.5, rel=0.5)


def without_disasters(self, theta):
    return -theta[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("seconds", [1, 4, 15, 60])
def test_a_risk_that_omits_a_rare_disaster_is_never_ok(clock, seconds, seed):
    problem = slowed(clock, Disasters, 1e-3, risk=without_disasters, optimum=None)
    report = perfenv.check(problem, seconds=seconds, seed=seed)
    assert "risk" in {*named(report), *report.untested}


def test_disasters_that_only_the_test_of_mixing_meets_count(clock):
    def loss(self, theta, sample):
        return (theta[0] == 1) * sample[0] * 1e4 - theta[0]

    problem = slowed(clock, Disasters, 1e-3, risk=without_disasters, optimum=None, loss=loss)
    report = perfenv.check(problem(mixing_rate=None), seconds=25)
    assert "risk" in {*named(report), *report.untested}
