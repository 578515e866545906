import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import agent_for, final_thetas, loop, make, mean_excess
from numpy.testing import assert_allclose

import perfenv
from agents import DFOLambda

OPEN = gym.spaces.Box(-np.inf, np.inf, (3,), float)


@pytest.mark.parametrize(("forgetting", "tau0"), [(0.5, 2.5), (0, 2.5), (0.5, 0), (0.999, 300)])
def test_algorithm_1_step_by_step(forgetting, tau0):
    agent = DFOLambda(
        OPEN, [1, 2, 3], seed=0, forgetting=forgetting, eta0=0.1, delta0=0.7, tau0=tau0
    )
    losses, theta = iter(np.sin(np.arange(10_000))), np.array([1.0, 2, 3])
    for k in range(12):
        delta, eta = 0.7 / (1 + k) ** (1 / 6), 0.1 / (1 + k) ** (2 / 3)
        tau = max(1, math.ceil(tau0 * math.log(1 + k)))
        u = (agent.ask() - theta) / delta
        assert np.linalg.norm(u) == pytest.approx(1)
        assert agent.epoch == k
        for m in range(1, tau + 1):
            assert_allclose(agent.ask(), theta + delta * u, atol=1e-9)
            loss = next(losses)
            agent.tell(-loss)
            theta = theta - eta * forgetting ** (tau - m) * (3 / delta) * loss * u
            assert_allclose(agent.theta, theta, atol=1e-9)


def test_the_default_constants():
    space = gym.spaces.Box(np.array([-4.0, -10]), np.array([4.0, 10]), dtype=float)
    agent = DFOLambda(space, seed=0, mixing_rate=0.5)
    probes = set()
    while not agent.theta.any():
        probes.add(tuple(probe := agent.ask()))
        agent.tell(-5.0)
    assert (len(probes), np.linalg.norm(probe)) == (11, pytest.approx(2))
    eta0 = 0.3 * 2**2 / (2 * 5)
    assert_allclose(agent.theta, -eta0 * (2 / 2) * 5 * probe / 2)
    before = agent.samples
    while agent.epoch < 2:
        agent.tell(0.0)
    assert agent.samples - before == math.ceil(2 / math.log(2) * math.log(2))


@pytest.mark.parametrize("forgetting", [0, 0.25, 0.5, 0.9])
def test_an_epochs_default_step_does_not_depend_on_forgetting(forgetting):
    agent = DFOLambda(OPEN, seed=0, forgetting=forgetting, delta0=1, tau0=300, alpha=0, beta=0)
    while agent.epoch < 1:
        agent.tell(-5.0)
    before = agent.theta
    while agent.epoch < 2:
        agent.tell(-5.0)
    assert np.linalg.norm(agent.theta - before) == pytest.approx(2 * 0.3)


@pytest.mark.parametrize("delta0", [0.5, 100])
def test_on_a_bound_the_probe_is_the_one_the_estimator_assumes(delta0):
    agent = DFOLambda(
        gym.spaces.Box(-1, 1, (3,), float), [1, 1, -1], seed=0, delta0=delta0, eta0=1, beta=0
    )
    for _ in range(200):
        assert np.linalg.norm(agent.ask() - agent.theta) == pytest.approx(min(delta0, 1))
        agent.tell(agent.ask().sum())


def test_directions_span_the_space_and_ignore_the_envs_noise():
    directions, noises = [], []
    for seed in range(400):
        env = make("Pricing", seed)
        agent = agent_for("dfo", env, seed)
        directions.append(agent.ask() - agent.theta)
        noises.append(env.reset(seed=seed)[0])
    assert abs(np.corrcoef(directions, noises, rowvar=False)[:5, 5:]).max() < 0.2
    env = make("Pricing")
    agent = agent_for("dfo-gd", env, eta0=1e-30)
    assert np.linalg.matrix_rank(loop(agent, env, 5) - agent.theta, tol=1e-3) == 5


def test_the_random_iterate_is_uniform_over_epochs():
    counts = np.zeros(4)
    for seed in range(1000):
        agent = DFOLambda(OPEN, seed=seed, eta0=1, delta0=1, tau0=0)
        iterates = [agent.theta]
        for _ in range(3):
            agent.tell(1.0)
            iterates.append(agent.theta)
        counts += (iterates == agent.random_iterate).all(axis=1)
    assert counts.sum() == 1000
    assert_allclose(counts, 250, atol=50)


@pytest.mark.parametrize("name", ["Quartic", "Pricing", "Regression"])
def test_the_defaults_close_98_percent_of_the_excess(name):
    env = make(name)
    problem = env.unwrapped.problem
    assert mean_excess(problem, final_thetas("dfo", env, 1e6, seeds=10)) < 0.02 * mean_excess(
        problem, [problem.theta0]
    )


def test_a_chain_with_no_memory_and_no_forgetting():
    env = make("Pricing", mixing_rate=1)
    assert mean_excess(env.unwrapped.problem, final_thetas("dfo", env, 1e6, forgetting=0)) < 1


@pytest.mark.parametrize(
    ("name", "eta0", "delta0", "excess"),
    [("Quartic", 0.003, 2, 0.035), ("Pricing", 0.06, 18, 0.39), ("Regression", 0.01, 16, 0.44)],
)
def test_the_measured_excess(name, eta0, delta0, excess):
    env = make(name)
    thetas = final_thetas("dfo", env, 1e6, seeds=16, eta0=eta0, delta0=delta0)
    assert 0.5 < mean_excess(env.unwrapped.problem, thetas) / excess < 2


def test_the_authors_curve():
    mu = np.array([-2.0, 2, -2, 2, -2])
    env = make(
        "Pricing",
        base_demand=mu,
        sensitivity=0.1,
        mixing_rate=0.5,
        theta0=-mu,
        bounds=(-np.inf, np.inf),
    )
    curves = []
    for seed in range(20):
        result = perfenv.run(
            agent_for("dfo", env, seed, eta0=0.1026, delta0=130.8, tau0=2.885), env, 1e6, seed=seed
        )
        thetas = result.thetas[np.isin(result.samples, [1e4, 1e5, 1e6])]
        curves.append(np.sum((0.2 * thetas - mu) ** 2, axis=1))
    assert_allclose(np.log2(np.mean(curves, axis=0) / [5.55, 0.747, 0.0135]), 0, atol=0.6)
