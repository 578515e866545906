"""Gridworld against its reference values, and the same walk written as a matrix."""

import gymnasium as gym
import numpy as np
import pytest

import agents
import perfenv
from perfenv.measure.budget import BudgetedEnv
from perfenv.measure.mixing import measure_mixing
from perfenv.problems import Gridworld


@pytest.mark.parametrize(
    ("size", "horizon", "start", "best"), [(3, 12, 0.202, -0.350), (8, 40, 0.492, 0.293)]
)
def test_reference_values(size, horizon, start, best):
    problem = Gridworld(size)
    assert problem.horizon == horizon
    assert problem.risk(problem.theta0) == pytest.approx(start, abs=5e-4)
    assert problem.risk(problem.optimum) == pytest.approx(best, abs=5e-4)


def test_the_optimum_is_found_from_a_start_that_never_arrives():
    problem = Gridworld(theta0=[1, 0, 0, 0])
    assert problem.risk(problem.optimum) == pytest.approx(-0.350, abs=5e-4)


def test_the_risk_is_that_of_the_chain_of_cells():
    theta = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    kernel = np.zeros((16, 16))
    for row, column, move in np.ndindex(4, 4, 4):
        cell, down, right = 4 * row + column, (-1, 0, 1, 0)[move], (0, 1, 0, -1)[move]
        inside = 0 <= row + down < 4 and 0 <= column + right < 4
        moves = inside * (1 - 0.6 * theta[cell, move] ** 2)
        kernel[cell, (cell + 4 * down + right) % 16] += theta[cell, move] * moves
        kernel[cell, cell] += theta[cell, move] * (1 - moves)
    rewards = kernel[:15, 15] - 0.1 * (1 - kernel[:15, 15])
    powers = [np.linalg.matrix_power(0.95 * kernel[:15, :15], t) for t in range(25)]
    problem = Gridworld(4, 25, congestion=0.6, move_cost=0.1, discount=0.95)
    assert problem.risk(theta) == pytest.approx(-(sum(powers) @ rewards)[0])


def test_the_lag_is_found_though_theta_also_moves_the_walk_at_once():
    assert measure_mixing(BudgetedEnv(Gridworld()), 0).rate == pytest.approx(0.2, rel=0.2)


def test_dfo_plus_learns_a_policy_above_a_floor():
    env = gym.make("perfenv/Gridworld-v0", bounds=(0.01, 1))
    result = perfenv.run(agents.DFOPlus.for_env(env, seed=0), env, 1e5, seed=0, engine="compiled")
    assert result.thetas.min() >= 0.01
    assert env.unwrapped.problem.risk(result.theta) < -0.25


@pytest.mark.parametrize(
    "fields", [{"size": 1}, {"size": 51}, {"horizon": 0}, {"theta0": 0.3}, {"theta0": [0.5, 0.5]}]
)
def test_bad_fields_are_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Gridworld(**fields)
