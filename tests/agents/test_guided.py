"""Guided against closed forms. test_agent_contract.py has what every agent promises."""

import copy
from dataclasses import dataclass

import gymnasium as gym
import networks
import numpy as np
import pytest
from guided_ablation import Walled
from helpers import make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.optimize import LinearConstraint, brentq, minimize

import agents
import perfenv
from agents import Guided
from agents.guided import _settled_share

AIM = np.linspace(-1.0, 1.5, 30)


@dataclass(frozen=True)
class Crowded(perfenv.Problem):
    """A cost that trails ‖θ‖²/2 is added to ‖θ − aim‖²/2. So the optimum is aim/2, and not aim."""

    theta0: tuple = (0.0,) * 30  # where the exposure's Jacobian is 0
    unit: float = 1.0
    constraints: object = None
    mixing_rate: float = 0.5

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (theta @ theta / 2 - state) + 0.02 * rng.normal()

    def loss(self, theta, sample):
        return self.unit * ((theta - AIM) @ (theta - AIM) / 2 + sample[0])

    def loss_gradient(self, theta, sample):
        return self.unit * (theta - AIM)

    def exposure(self, theta):
        return [theta[:10] @ theta[:10], theta[10:] @ theta[10:] / self.unit]


def learnt(problem, samples=4000, **settings):
    env = perfenv.PerformativeEnv(problem)
    return perfenv.run(Guided.for_env(env, seed=0, **settings), env, samples, seed=0).theta


def test_it_nears_the_optimum_of_wide_regression_where_the_stable_point_is_1_above():
    env = make("WideRegression", 0, features=1000, directions=5)
    theta = perfenv.run(Guided.for_env(env, seed=0), env, 200_000).theta
    assert env.unwrapped.problem.risk(theta) - 1.5 < 0.05


def test_it_follows_a_curved_exposure_by_differences():
    assert_allclose(learnt(Crowded()), AIM / 2, atol=0.03)


def test_it_finds_an_optimum_on_the_bounds():
    assert_allclose(learnt(Crowded(bounds=(-0.2, 2))), np.maximum(AIM / 2, -0.2), atol=0.03)


def test_it_finds_an_optimum_on_a_constraint():
    budget = LinearConstraint(np.ones((1, 30)), -np.inf, 1.0)
    best = minimize(lambda x: (x - AIM) @ (x - AIM) + x @ x, 0 * AIM, constraints=budget).x
    assert best.sum() == pytest.approx(1)
    assert_allclose(learnt(Crowded(constraints=budget)), best, atol=0.03)


def test_on_a_face_of_a_simplex_it_ends_well_below_retraining():
    def nearest(point):
        level = brentq(lambda level: np.maximum(point - level, 0).sum() - 1, 0, 2)
        return np.maximum(point - level, 0)

    def excess(theta):
        return np.sum((theta - AIM / 2) ** 2 - (nearest(AIM / 2) - AIM / 2) ** 2)

    problem = Crowded(theta0=(1 / 30,) * 30, bounds=(0, 1), constraints=perfenv.Simplex())
    assert excess(learnt(problem)) < excess(nearest(AIM)) / 2


def test_it_follows_a_narrow_valley_that_the_population_cannot_see():
    steepness = np.geomspace(1, 1000, 30)

    class Valley(Crowded):
        def loss(self, theta, sample):
            return steepness @ (theta - AIM) ** 2 / 2 + sample[0]

        def loss_gradient(self, theta, sample):
            return steepness * (theta - AIM)

        def transition(self, state, theta, rng):
            return state + self.mixing_rate * (theta[:1] ** 2 / 2 - state)

        def exposure(self, theta):
            return theta[0]

    assert_allclose(learnt(Valley(), 10_000)[1:], AIM[1:], atol=0.03)


def test_its_first_steps_do_not_run_up_a_steep_wall():
    problem = Walled()
    assert problem.risk(learnt(problem, 50_000)) - problem.risk(problem.optimum) < 1  # from 82


def test_a_needlessly_wide_box_is_like_none():
    assert_allclose(learnt(Crowded(bounds=(-1e9, 1e9)), 500), learnt(Crowded(), 500))


def test_an_exposure_whose_length_changes_is_named():
    with pytest.raises(ValueError, match="must always return 1 numbers, got 2"):
        learnt(Crowded(), exposure=lambda theta: theta[: 1 + (theta[-1] > 0.1)])


def test_the_units_of_the_loss_and_of_each_exposure_do_not_matter():
    assert_allclose(learnt(Crowded(unit=2.0**40), 1000), learnt(Crowded(), 1000), atol=1e-9)


@pytest.mark.parametrize("rows", [0, 4])
def test_with_a_useless_exposure_it_ends_near_the_stable_points_risk(rows):
    env = make("WideRegression", 0)
    problem = env.unwrapped.problem
    blind = null_space([problem.reaction]).T[:rows] if rows else np.zeros((1, problem.features))
    agent = Guided.for_env(env, seed=0, exposure=lambda theta: blind @ theta)
    assert problem.risk(perfenv.run(agent, env, 30_000).theta) < 1.1 * 2.5  # from 5.5


def test_with_no_exposure_it_probes_all_of_theta():
    env = make("Pricing", 0)
    theta = perfenv.run(Guided.for_env(env, seed=0), env, 100_000).theta
    assert env.unwrapped.problem.risk(theta) < -62  # the optimum's is -62.5, and retraining's 0


def test_an_undeclared_lag_is_outlasted():
    env = make("WideRegression", 0, mixing_rate=0.02)
    theta = perfenv.run(Guided.for_env(env, seed=0, mixing_rate=None), env, 400_000).theta
    assert env.unwrapped.problem.risk(theta) - 1.5 < 0.1


def test_the_jacobian_of_a_linear_exposure_is_not_taken_at_every_round():
    env, calls = make("WideRegression", 0), []
    basis = env.unwrapped.problem.basis
    agent = Guided.for_env(env, seed=0, exposure_jacobian=lambda theta: calls.append(1) or basis)
    perfenv.run(agent, env, 30_000)
    assert 1 <= len(calls) < 10  # in over 400 rounds


@pytest.mark.parametrize(("rho", "hold"), [(0.0, 4), (0.9, 29), (0.9, 100)])
def test_the_settled_share_is_what_a_lagged_chain_shows(rho, hold):
    state, path = 0.0, []
    for target in np.repeat([1, -1], hold):
        path.append(state := target + rho * (state - target))
    upper, lower = np.reshape(path, (2, hold))[:, hold // 3 :].mean(axis=1)
    assert _settled_share(rho, hold) == pytest.approx((upper - lower) / 2)


def test_a_subclass_that_passes_its_arguments_on_is_given_the_exposure():
    class Bolder(Guided):
        def __init__(self, space, theta0=None, **options):
            super().__init__(space, theta0, gain=2, **options)

    env = make("WideRegression", features=1000, directions=5)  # refused, with no exposure
    assert Bolder.for_env(env).ask() in env.action_space


def test_it_says_why_it_has_not_moved():
    env = perfenv.PerformativeEnv(Crowded())
    agent = Guided.for_env(env, seed=0)
    assert "140 samples" in agent.status  # 8 rounds of 2 holds, and 2 trials of 6, of 5 samples
    assert not perfenv.run(agent, env, 139, seed=0).theta.any()
    assert perfenv.run(agent, env, 1).theta.any()
    assert agent.status == ""


def test_a_saved_agent_needs_its_exposure_and_then_resumes_exactly(tmp_path):
    problem, path = Crowded(), tmp_path / "agent"
    env = perfenv.PerformativeEnv(problem)
    perfenv.run(agent := Guided.for_env(env, seed=0), env, 333, seed=0)
    agent.save(path)
    with pytest.raises(ValueError, match="needs its exposure"):
        agents.load(path, loss=problem.loss)
    with pytest.raises(ValueError, match="not saved with an exposure of 3 numbers"):
        agents.load(path, env, exposure=lambda theta: theta[:3])
    twin = agents.load(path, twin_env := copy.deepcopy(env))
    assert_array_equal(perfenv.run(twin, twin_env, 500).thetas, perfenv.run(agent, env, 500).thetas)


@pytest.mark.parametrize(
    ("size", "given", "message"),
    [
        (201, {}, "up to 200 coordinates, got 201.*DFOPlus"),
        (300, {"exposure": np.ravel, "exposure_jacobian": np.diag}, "1 to 200 numbers, got 300"),
        (3, {"exposure": np.ravel, "exposure_jacobian": np.ravel}, r"shape \(3, 3\), got \(3,\)"),
        (3, {"exposure": lambda theta: np.nan}, "finite"),
        (3, {"exposure": "slope"}, "must be a function"),
        (3, {"exposure_jacobian": np.diag}, "needs its exposure"),
    ],
)
def test_a_bad_exposure_is_refused_at_once(size, given, message):
    with pytest.raises((ValueError, agents.UnsuitableError), match=message):
        Guided(gym.spaces.Box(-1, 1, (size,)), loss=np.dot, loss_gradient=np.add, **given)


def test_the_benchmarks_true_descent_has_the_risks_own_gradient():
    rng = np.random.default_rng(0)
    for problem in map(networks.drawn, (2, 3)):  # a linear reaction, and one that saturates
        theta, way = rng.normal(0, 0.3, (2, len(problem.theta0)))
        rise = problem.risk(theta + 1e-6 * way) - problem.risk(theta - 1e-6 * way)
        assert problem.risk_gradient(theta) @ way == pytest.approx(rise / 2e-6, rel=1e-6)
