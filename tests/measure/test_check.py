import random

import numpy as np
import pytest
from helpers import FastSubscriptions, Subscriptions, make, subscriptions_risk

import perfenv
from perfenv.measure.mixing import measure_mixing_rate
from perfenv.problems import Credit, Pricing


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
    report = perfenv.check(Declared())
    assert (report.ok, report.problems, len(report.passed)) == (True, [], 10)
    assert perfenv.check(Subscriptions).mixing_rate == pytest.approx(0.05, rel=0.2)
    assert perfenv.check("Pricing-v0").ok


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
    report = perfenv.check(type("Planted", (Declared,), faults)())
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
    report = perfenv.check(type("Planted", (base,), fault)())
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
