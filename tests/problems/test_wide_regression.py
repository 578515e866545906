"""WideRegression at full size. The tests of every built-in simulate a small one."""

import numpy as np
import pytest
from helpers import make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

from perfenv.envs.stepping import hold
from perfenv.problems import WideRegression


@pytest.mark.parametrize(
    "fields",
    [{}, {"features": 2, "directions": 2}, {"directions": 200}, {"bounds": (-np.inf, np.inf)}],
)
def test_the_closed_forms(fields):
    problem = WideRegression(**fields)
    basis, mu, beta = problem.basis, problem.reaction, problem.coefficients
    assert_allclose(basis @ basis.T, np.eye(problem.directions), atol=1e-12)
    assert_allclose([mu @ mu, np.linalg.norm(basis @ mu), mu @ beta, beta @ beta], [1, 1, 2, 10])
    assert_allclose(problem.optimum, beta - mu, atol=1e-12)
    points = problem.theta0, problem.stable_point, problem.optimum
    assert_allclose([problem.risk(theta) for theta in points], [5.5, 2.5, 1.5])
    assert_allclose(problem.exposure_jacobian(beta) @ mu, problem.exposure(mu))


def test_the_optimum_in_a_tight_box_is_that_of_bounded_least_squares():
    problem = WideRegression(features=40, bounds=(-0.1, 0.3))
    design = np.vstack([np.eye(40), problem.reaction])
    best = lsq_linear(design, np.append(problem.coefficients, 0), problem.bounds, method="bvls").x
    assert_allclose(problem.optimum, best, atol=1e-9)


def test_the_samples_follow_the_definition_on_the_same_stream():
    env, rng = make("WideRegression", features=1000, directions=5), np.random.default_rng(7)
    env.unwrapped.np_random = np.random.default_rng(7)
    problem, shift = env.unwrapped.problem, 0.0
    for theta in np.random.default_rng(1).normal(size=(20, 1000)):
        shift = 0.9 * shift + 0.1 * problem.reaction @ theta
        x = rng.standard_normal(1000)
        y = problem.coefficients @ x + shift + rng.standard_normal()
        sample, reward, *_ = env.step(theta)
        assert_allclose(sample, np.append(x, y), atol=1e-12)
        assert reward == pytest.approx(-((y - theta @ x) ** 2) / 2)


def test_the_samples_depend_on_theta_only_through_the_exposure():
    problem = make("WideRegression").unwrapped.problem
    unseen = 1 - problem.basis.T @ problem.exposure(np.ones(6))
    still, hidden, seen = (
        hold(make("WideRegression"), theta, 50)[1] for theta in (np.zeros(6), unseen, 1 - unseen)
    )
    assert_allclose(hidden, still, atol=1e-12)
    assert abs(seen - still).max() > 0.1


def test_the_seed_draws_the_population_whatever_it_sees():
    first, again, other = (
        WideRegression(population_seed=seed, directions=k).optimum
        for seed, k in [(1, 5), (1, 20), (2, 5)]
    )
    assert_array_equal(first, again)
    assert abs(first @ other) < 1


@pytest.mark.parametrize(
    "fields",
    [{"features": 1}, {"directions": 201}, {"features": 3, "directions": 4}, {"directions": 0.5}],
)
def test_bad_sizes_are_named(fields):
    with pytest.raises(ValueError, match=f"{list(fields)[-1]} must"):
        WideRegression(**fields)
