"""`check` on exposures, and at thousands of weights."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import perfenv
from perfenv.measure import budget
from perfenv.measure.checks import behaviour

UNSEEDED = np.random.default_rng(0)  # as far as `check` knows
SIZE = 1000
SEEN, UNSEEN = np.linalg.qr(np.random.default_rng(1).normal(size=(SIZE, 2)))[0].T
TARGET = 2 * SEEN + UNSEEN


@pytest.fixture
def check(monkeypatch):
    """On a clock that only steps move, of which it allows so many."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for slow in ("seeding", "env_contract"):  # which have tests of their own
        monkeypatch.setattr(behaviour, slow, lambda *given: [])

    def run(base, steps=6000, **members):
        def transition(self, *given):
            clock.now += 1e-3
            return base.transition(self, *given)

        planted = type("Planted", (base,), members | {"transition": transition})
        return perfenv.check(dataclass(frozen=True)(planted)(), seconds=steps * 1e-3)

    return run


@dataclass(frozen=True)
class Trailing(perfenv.Problem):
    theta0: object = (0.0,) * 6
    mixing_rate: float = 0.8

    def seen(self, theta):
        return theta[0] + theta[1]

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state + 0.8 * (self.seen(theta) - state)

    def observe(self, state, theta, rng):
        return state + rng.normal()

    def loss(self, theta, sample):
        return np.sum(theta**2) + sample[0]

    def exposure(self, theta):
        return self.seen(theta)


def on_the_simplex(self, theta):
    assert theta.min() >= 0
    assert theta.sum() == pytest.approx(1)
    return theta[0] ** 2 + theta[1]


def reordered(self, state, theta, rng):
    return state + rng.normal(size=2)[int(theta[5] > 0)]


def correlated(self, state, theta, rng):
    first, second = rng.normal(size=2)
    return np.array([state[0] + first, np.sin(theta[2]) * first + np.cos(theta[2]) * second])


@pytest.mark.parametrize(
    "members",
    [
        {"seen": lambda self, theta: np.sin(theta @ theta) + theta[0] * theta[1]},
        {"seen": lambda self, theta: np.sign(theta[:3]).sum()},
        {"seen": on_the_simplex, "theta0": (1.0, 0, 0, 0), "constraints": perfenv.Simplex()},
        {"exposure": lambda self, theta: [1e-9 * theta[0], 1e9 * theta[1]]},
        {"exposure": lambda self, theta: theta},
        {"observe": reordered},
    ],
)
def test_an_exact_exposure_is_not_called_rough(check, members):
    report = check(Trailing, 40_000 if "observe" in members else 4000, **members)
    assert (report.problems, report.roughness) == ([], 0)
    assert "exposure: exact" in str(report)
    assert "rough" not in str(report)


FIRST_ALONE = {"exposure": lambda self, theta: theta[0]}


@pytest.mark.parametrize(
    "members",
    [
        FIRST_ALONE | {"observe": lambda self, state, rng: np.exp(state) * rng.normal()},
        FIRST_ALONE | {"observe": lambda self, state, rng: rng.poisson(20 * np.exp(state))},
        FIRST_ALONE | {"observe": lambda self, state, rng: state > rng.normal()},
        FIRST_ALONE | {"seen": lambda self, theta: theta[0] + theta[1] * theta[2]},
        {"observe": lambda self, state, theta, rng: np.append(state + rng.normal(), theta[4])},
        {"observe": correlated},
    ],
)
def test_a_rough_exposure_is_reported_and_does_not_fail(check, members):
    report = check(Trailing, 12_000, **members)
    assert report.problems == []
    assert report.roughness > 0.1
    assert "exposure: rough" in str(report)
    assert "no slope" not in str(report)


@pytest.mark.parametrize(
    ("exposure", "note"),
    [
        (lambda self, theta: theta**2, "exact locally"),
        (lambda self, theta: np.tanh(300 * self.seen(theta)), "no slope"),
        (lambda self, theta: np.round(self.seen(theta)), "no slope"),
    ],
)
def test_the_note_names_what_blinds_the_measurement(check, exposure, note):
    assert note in str(check(Trailing, 4000, exposure=exposure))


def test_a_helper_that_is_called_exposure_is_told_to_rename(check):
    (problem,) = check(Trailing, steps=1500, exposure=lambda self, state: state[9]).problems
    assert "IndexError" in problem
    assert "if it is only a helper, call it `_exposure`" in problem


def test_a_population_that_does_not_react_leaves_nothing_to_miss(check):
    report = check(Trailing, seen=lambda self, theta: 0.0)
    assert (report.problems, report.roughness) == ([], None)
    assert "did not react" in str(report)


@pytest.mark.parametrize(
    ("exposure", "cause"),
    [
        (lambda self, theta: np.zeros(201), "from 1 to 200 numbers"),
        (lambda self, theta: theta / np.linalg.norm(theta), "finite"),
        (lambda self, theta: theta[theta >= 0], "must always return 6 numbers, got 3"),
        (lambda self, theta: theta[0] + UNSEEDED.normal(), "θ alone"),
        (lambda self, theta: theta[9], "IndexError in <lambda>, line"),
    ],
)
def test_a_malformed_exposure_fails(check, exposure, cause):
    (problem,) = check(Trailing, 500, exposure=exposure).problems
    assert problem.startswith("exposure: ")
    assert cause in problem


@dataclass(frozen=True)
class Wide(perfenv.Problem):
    """Only the last number of a long sample reacts, to one direction in 1,000."""

    theta0: object = (0.0,) * SIZE
    mixing_rate: float = 0.8
    optimum, stable_point = TARGET - SEEN, TARGET

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state + 0.8 * (SEEN @ theta - state)

    def observe(self, state, rng):
        return np.append(TARGET + rng.normal(size=SIZE) / 3, state)

    def loss(self, theta, sample):
        return (theta @ theta + sample[-1] ** 2) / 2 - theta @ sample[:-1]

    def loss_gradient(self, theta, sample):
        return theta - sample[:-1]

    def risk(self, theta):
        return (theta @ theta + (SEEN @ theta) ** 2) / 2 - theta @ TARGET

    def exposure(self, theta):
        return SEEN @ theta

    def exposure_jacobian(self, theta):
        return SEEN


def test_a_wide_problem_that_is_right_is_ok(check):
    report = check(Wide, 40_000, stable_point=None)
    assert (report.ok, report.roughness) == (True, 0), str(report)
    assert report.mixing_rate == pytest.approx(0.8, rel=0.2)


@pytest.mark.parametrize("missed", [0.2, 1])
def test_the_share_that_is_missed_is_the_sine_of_the_angle(check, missed):
    row = np.sqrt(1 - missed**2) * SEEN + missed * UNSEEN
    report = check(Wide, 4000, exposure=lambda self, theta: row @ theta, exposure_jacobian=None)
    assert report.roughness == pytest.approx(missed, rel=0.4)
    assert ("sees nothing" in str(report)) == (missed == 1)
    assert "With no `exposure_jacobian`, finite differences call" in report.notes[0]


def test_faults_that_a_random_direction_hides_are_found_and_told_briefly(check):
    at_777 = 1 + 0.05 * (np.arange(SIZE) == 777)
    report = check(
        Wide,
        3000,
        loss_gradient=lambda self, theta, sample: at_777 * (theta - sample[:-1]),
        exposure_jacobian=lambda self, theta: at_777 * SEEN,
        optimum=TARGET,
    )
    found = dict(problem.split(": ", 1) for problem in report.problems)
    assert found.keys() == {"loss_gradient", "exposure_jacobian", "optimum"}
    assert all("along theta[777]" in found[name] for name in found.keys() - {"optimum"})
    assert max(map(len, found.values())) < 400


@pytest.mark.parametrize(
    "fault",
    [
        {"stable_point": TARGET + UNSEEN / 4, "risk": None, "optimum": None},
        {"stable_point": TARGET - SEEN, "loss_gradient": None},
        {"risk": lambda self, theta: theta @ theta / 2 - theta @ TARGET, "optimum": None},
    ],
)
def test_a_small_error_spread_over_every_weight_is_found(check, fault):
    (problem,) = check(Wide, 20_000, **fault).problems
    assert problem.startswith(next(iter(fault)))


def test_a_kink_within_a_difference_is_no_wrong_gradient(check):
    """With a kink in every 10⁻⁴ of a coordinate, many of the differences cross one."""
    report = check(
        Trailing,
        500,
        theta0=(0.0,) * 200,
        loss=lambda self, theta, sample: abs(theta % 2e-4 - 1e-4).sum(),
        loss_gradient=lambda self, theta, sample: np.sign(theta % 2e-4 - 1e-4),
    )
    assert "loss_gradient" in report.passed
