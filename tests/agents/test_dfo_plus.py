import copy
import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import gmean

import agents
import perfenv
from agents import DFOLambda, DFOPlus

OFF = {"baseline": False, "averaging": False, "adaptive": False, "per_coordinate": False}
OLDER = ["Quartic", "Pricing", "Regression", "GaussianMean"]
OLDER += ["Parking", "Credit", "RideShare", "Promotion"]
SQUARE = gym.spaces.Box(-3, 3, (2,), float)
OPEN = gym.spaces.Box(-np.inf, np.inf, (2,), float)


def excess(env, samples, seeds):
    problem = env.unwrapped.problem
    runs = (perfenv.run(DFOPlus.for_env(env, seed=s), env, samples, seed=s) for s in range(seeds))
    return np.array([problem.risk(run.theta) for run in runs]) - problem.risk(problem.optimum)


def learn(agent, loss, samples):
    """Tell `loss(theta)` plus standard normal noise."""
    for noise in np.random.default_rng(0).standard_normal(samples).tolist():
        agent.tell(-loss(*agent.ask().tolist()) - noise)
    return agent.theta


def bowl(x, y):
    return (x - 1.5) ** 2 + (y + 1) ** 2


@pytest.mark.parametrize("name", ["Pricing", "Queue"])
@pytest.mark.parametrize(
    "constants", [{}, {"forgetting": 0.8, "eta0": 0.002, "delta0": 1.5, "tau0": 3}, {"tau0": 0}]
)
def test_with_its_switches_off_it_is_dfo_bit_for_bit(name, constants):
    env = make(name)
    paper = DFOLambda.for_env(env, seed=3, **constants)
    plus = DFOPlus.for_env(env, seed=3, **constants, **OFF)
    expected, found = (perfenv.run(agent, env, 20_000, seed=1) for agent in (paper, plus))
    for column in ("thetas", "mean_loss", "deployments"):
        assert_array_equal(getattr(found, column), getattr(expected, column))
    assert_array_equal(plus.random_iterate, paper.random_iterate)
    assert plus.epoch == paper.epoch


def test_the_defaults_close_the_excess_on_the_built_ins():
    shares = []
    for name in OLDER:
        problem = (env := make(name)).unwrapped.problem
        start = problem.risk(problem.theta0) - problem.risk(problem.optimum)
        shares.append(excess(env, 1e5, seeds=5).mean() / start)
    assert max(shares) < 0.05
    assert gmean(shares) < 0.002


def test_noise_does_not_carry_it_onto_a_plateau():
    assert excess(make("Promotion"), 1e5, seeds=60).max() < 0.01  # the plateau's is 0.028


def test_the_queue():
    assert excess(make("Queue"), 1e5, seeds=100).mean() < 0.05
    assert excess(make("Queue", bounds=((2, 4), (7, 15))), 1e5, seeds=20).max() < 0.5


@pytest.mark.parametrize(
    ("switches", "shift", "scale", "unit"),
    [
        ({}, 1e6, 1, 1),
        ({}, 0, 1e6, 1),
        ({}, 0, 1e-10, 1),
        ({}, 0, 1, 1e6),
        ({}, 0, 1, 1e-6),
        (OFF | {"baseline": True}, 1e6, 1, 1),
        (OFF | {"per_coordinate": True}, 0, 1, 1e6),
    ],
)
def test_the_path_is_the_same_in_other_units(switches, shift, scale, unit):
    def end(shift, scale, unit):
        high = np.array([3.0 * unit, 3])
        agent = DFOPlus(gym.spaces.Box(-high, high, dtype=float), seed=0, **switches)
        for noise in np.random.default_rng(0).standard_normal(5000):
            agent.tell(-shift - scale * (bowl(*agent.ask() / [unit, 1]) + noise))
        return agent.theta / [unit, 1]

    plain = end(0, 1, 1)
    assert bowl(*plain) < bowl(0, 0) / 2
    assert_allclose(end(shift, scale, unit), plain, atol=1e-6)


def test_averaging_alone_recommends_only_what_it_has_deployed():
    agent, deployed = DFOPlus(SQUARE, seed=0, **OFF | {"averaging": True}), {(0.0, 0.0)}
    for _ in range(5000):
        deployed.add(probe := tuple(agent.ask()))
        agent.tell(-bowl(*probe))
        assert tuple(agent.theta) in deployed
    assert agent.theta.any()


def test_it_says_why_it_has_not_moved():
    agent = DFOPlus(SQUARE, seed=0)
    assert "10 probes" in agent.status
    assert learn(agent, bowl, 500).any()
    assert agent.status == ""


def test_a_penalty_that_no_probe_lands_on_is_not_recommended():
    def pitted(x, y):
        return bowl(x, y) + 1e6 * (bowl(x, y) < 0.1**2)

    assert 0.1**2 <= bowl(*learn(DFOPlus(SQUARE, seed=0), pitted, 50_000)) < 0.1


@pytest.mark.parametrize(("space", "size"), [(OPEN, 1000), (gym.spaces.Box(-1e3, 1e3, (2,)), 1)])
def test_the_box_need_not_show_how_far_the_optimum_is(space, size):
    theta = learn(DFOPlus(space, seed=0), lambda x, y: bowl(x / size, y / size) * size, 100_000)
    assert bowl(*theta / size) < 0.01 * bowl(0, 0)


def test_in_an_open_box_its_probes_do_not_run_away():
    assert excess(make("Pricing", bounds=(-np.inf, np.inf)), 1e5, seeds=40).max() < 0.5


def test_a_loss_with_no_minimum_is_an_error():
    with pytest.raises(agents.DivergedError, match="bound the action space"):
        learn(DFOPlus(OPEN, seed=0), lambda x, y: x + y, 200_000)


def test_it_outlasts_a_lag_that_nobody_declared():
    env = make("Pricing", mixing_rate=0.01)
    agent = DFOPlus.for_env(env, seed=0, mixing_rate=None)
    theta = perfenv.run(agent, env, 2e5, seed=0).theta
    assert env.unwrapped.problem.risk(theta) < -0.95 * 62.5  # not waiting earns nothing


def test_given_constants_keep_to_the_papers_schedule():
    agent = DFOPlus(OPEN, seed=0, averaging=False, forgetting=0.5, eta0=0.01, delta0=0.7, tau0=4)
    for k in range(9):
        theta, probe = agent.theta, agent.ask()
        delta, tau = 0.7 / (1 + k) ** (1 / 6), max(1, math.ceil(4 * math.log(1 + k)))
        assert np.linalg.norm(probe - theta) == pytest.approx(delta)
        for _ in range(tau):
            assert agent.epoch == k
            agent.tell(-1.0 if k == 8 else 0.0)
    step = 0.01 / 9 ** (2 / 3) * (2 - 0.5 ** (tau - 1)) * 2 / delta
    assert_allclose(agent.theta - theta, -step * (probe - theta) / delta)


def test_it_resumes_exactly_after_outliers_in_an_open_box(tmp_path):
    def spiked(x, y):
        return bowl(x / 50, y / 50) * 100 + 1e3 * (int(abs(x) * 1e6) % 20 == 0)

    agent = DFOPlus(OPEN, seed=0)
    learn(agent, spiked, 10_007)
    agent.save(tmp_path / "agent")
    twins = agents.load(tmp_path / "agent"), copy.deepcopy(agent)
    expected = learn(agent, spiked, 5000)
    for twin in twins:
        assert_array_equal(learn(twin, spiked, 5000), expected)


def test_a_switch_is_true_or_false():
    with pytest.raises(ValueError, match="averaging must be True or False, got 'no'"):
        DFOPlus(SQUARE, averaging="no")


@pytest.mark.parametrize("cls", [DFOLambda, DFOPlus])
def test_a_file_that_is_past_the_end_of_its_epoch_is_refused(cls, tmp_path):
    agent = cls(SQUARE, eta0=0.1)
    agent._state.m = 10**6
    agent.save(tmp_path / "agent")
    with pytest.raises(ValueError, match="m must be at most tau"):
        agents.load(tmp_path / "agent")
