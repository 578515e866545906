"""The built-in problems against closed forms, simulation and a second implementation."""

import numpy as np
import pytest
from helpers import BUILT_INS, make
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, differential_evolution

from perfenv.envs.stepping import hold
from perfenv.measure.simulation import batch_means
from perfenv.problems import Parking, Pricing, Promotion, Quartic, Regression

MU, W = np.array([5, -5, -5, 5, -5]), np.array([5, -5, 5, -5, 5])
OTHER_FIELDS = [
    ("Quartic", {"bounds": (-6, 2.5), "theta0": -4, "noise_std": 2, "mixing_rate": 0.2}),
    (
        "Pricing",
        {"base_demand": (3, 9), "sensitivity": 0.2, "bounds": ([-9, 0], [9, 20]), "theta0": (1, 2)},
    ),
    (
        "Regression",
        {"coefficients": (4, -1, 2), "sensitivity": 0.7, "feature_std": 2, "bounds": (-0.2, 1)},
    ),
    ("GaussianMean", {"sensitivity": -0.5, "base_mean": 3, "noise_std": 2}),
    ("Parking", {"noise_std": 0.4, "target": 0.9, "mixing_rate": 0.5}),
    ("Credit", {"gamers": "all", "dynamics": "groups", "sensitivity": 0.5, "applicants": 500}),
    ("Credit", {"dynamics": "subset", "ridge": 0.05, "bounds": (-0.3, 0.4), "applicants": 500}),
    ("RideShare", {"requests": (40, 2), "rival_fares": 12, "cost": 1, "mixing_rate": 0.3}),
    ("Promotion", {"reluctance": (1, 3), "teaching": 0.5, "mixing_rate": 1}),
    ("WideRegression", {"bounds": (-0.4, 0.7), "theta0": 0.5, "population_seed": 3}),
]
every_problem = pytest.mark.parametrize(
    ("name", "fields"), [(name, {}) for name in BUILT_INS] + OTHER_FIELDS
)


@pytest.mark.parametrize(
    ("problem", "optimum", "best", "stable", "at_stable"),
    [
        (Quartic(), [4], -42.667, [3.3635], -38.623),
        (Pricing(), MU, -62.5, 2 * MU, 0),
        (Regression(), W / 2, 63.5, W, 126),
    ],
)
def test_reference_values(problem, optimum, best, stable, at_stable):
    assert_allclose(problem.optimum, optimum)
    assert_allclose(problem.stable_point, stable, atol=1e-4)
    assert_allclose([problem.risk(optimum), problem.risk(stable)], [best, at_stable], atol=1e-3)


def test_the_risks_that_the_paper_misprints():
    assert Quartic().risk([3]) == -33.75
    assert Regression().risk([3, 1, -2, 0.5, 4]) == pytest.approx(123.7, abs=0.05)


def test_parking_reference_values():
    assert Parking().optimum == pytest.approx([-0.58], abs=0.005)
    assert Parking().stable_point == [0]


@every_problem
def test_risk_and_its_gradient(name, fields):
    env = make(name, **fields)
    problem = env.unwrapped.problem
    env.action_space.seed(0)
    for theta in (problem.optimum, 0.7 * env.action_space.sample() + 0.3 * problem.optimum):
        mean, error = batch_means(hold(env, theta, 401_000, keep=False)[0][1000:])
        assert problem.risk(theta) == pytest.approx(mean, abs=4.5 * error)
        slope = approx_fprime(theta.ravel(), problem.risk, 1e-7).reshape(theta.shape)
        assert_allclose(problem.risk_gradient(theta), slope, rtol=1e-4, atol=2e-5)


@every_problem
def test_a_global_search_cannot_beat_the_optimum(name, fields):
    env = make(name, **fields)
    problem, space = env.unwrapped.problem, env.action_space
    project, box = (
        env.unwrapped.chain.polytope.project,
        np.c_[space.low.ravel(), space.high.ravel()],
    )
    found = differential_evolution(
        lambda theta: problem.risk(project(theta)), box, seed=0, popsize=8, maxiter=30
    )
    assert problem.optimum in space
    assert problem.risk(problem.optimum) <= found.fun + 1e-9


@every_problem
def test_retraining_rests_at_the_stable_point(name, fields):
    env = make(name, **fields)
    problem, chain = env.unwrapped.problem, env.unwrapped.chain
    theta = problem.stable_point
    samples = map(chain.layout.sample, hold(env, theta, 21_000)[1][1000:])
    gradients = np.array([problem.loss_gradient(theta, z).ravel() for z in samples])
    mean, error = np.transpose([batch_means(column) for column in gradients.T])
    theta = theta.ravel()
    unopposed = (theta - chain.polytope.project(theta - 1e-4 * mean)) / 1e-4
    assert (abs(unopposed) <= 4.5 * error + 1e-7).all()


@pytest.mark.parametrize("name", BUILT_INS)
def test_retraining_is_clearly_worse_except_on_the_control(name):
    problem = make(name).unwrapped.problem
    start, stable, best = map(problem.risk, (problem.theta0, problem.stable_point, problem.optimum))
    assert stable == best if name == "GaussianMean" else stable - best > 0.05 * (start - best)


@pytest.mark.parametrize("name", BUILT_INS)
def test_the_population_starts_settled(name):
    env = make(name)
    problem, theta = env.unwrapped.problem, np.array(env.unwrapped.problem.theta0)
    losses = [problem.loss(theta, env.reset(seed=seed)[0]) for seed in range(1500)]
    assert np.mean(losses) == pytest.approx(
        problem.risk(theta), abs=4 * np.std(losses) / 1500**0.5 + 1e-12
    )


@pytest.mark.parametrize("name", ["Quartic", "Pricing", "Regression"])
def test_transitions_match_plain_numpy_on_the_same_stream(name):
    env, rng = make(name), np.random.default_rng(7)
    env.unwrapped.np_random = np.random.default_rng(7)
    z, gamma = env.unwrapped.chain.sample.copy(), env.unwrapped.problem.mixing_rate
    env.action_space.seed(1)
    for _ in range(50):
        theta = env.action_space.sample()
        noise = np.sqrt((2 - gamma) / gamma) * rng.standard_normal(z.size)
        if name == "Regression":
            fresh = np.append(noise[:5], (noise[:5] + theta / np.linalg.norm(W)) @ W + noise[5])
        else:
            fresh = noise + (theta if name == "Quartic" else MU - 0.5 * theta)
        z = (1 - gamma) * z + gamma * fresh
        assert_allclose(env.step(theta)[0], z, atol=1e-12)


def test_the_best_feedback_policy_solves_the_riccati_equation():
    rho, b, cost = 0.9, 0.05, 0.0
    for _ in range(1000):  # value iteration, as SciPy 1.16's solver returns a false root here
        cost = rho**2 * cost - (rho * b * cost + rho / 2) ** 2 / (b + b**2 * cost)
    assert Pricing().feedback_risk == pytest.approx(-62.5 + 5 * cost * (1 - rho**2))
    assert Pricing().feedback_risk == pytest.approx(-67.86, abs=0.005)
    assert Pricing(bounds=(-6, 6), theta0=0).feedback_risk is None


def test_promotion_has_the_stationary_vector_and_the_contraction_it_states():
    problem, theta = Promotion(), np.array([0.3, -1.0, 4.0])
    climb = problem.teaching / (1 + np.exp(-theta))
    moves = np.array(
        [[1 - climb[0], climb[0], 0], [1 - climb[1], 0, climb[1]], [1 - climb[2], 0, climb[2]]]
    )
    kernel = 0.5 * np.eye(3) + 0.5 * moves
    assert_allclose(problem.stationary_law(theta), np.linalg.matrix_power(kernel, 2000)[0])
    distances = (
        abs(np.linalg.matrix_power(kernel, 20) - problem.stationary_law(theta)).sum(axis=1) / 2
    )
    assert distances.max() <= (1 - 0.5 * (1 - problem.teaching)) ** 20


def test_any_number_of_goods_and_an_open_box():
    assert make("Pricing", base_demand=np.ones(50)).action_space.shape == (50,)
    assert Pricing(sensitivity=0, bounds=(-np.inf, np.inf)).optimum is None
    assert_allclose(Pricing(sensitivity=0).optimum, 6 * MU)
