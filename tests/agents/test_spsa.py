import gymnasium as gym
import numpy as np
import pytest
from helpers import make
from numpy.testing import assert_allclose, assert_array_equal

import agents
import perfenv
from agents import SPSA

SQUARE = gym.spaces.Box(-3, 3, (2,), float)


def learn(agent, risk, holds, spike_at=None):
    rng = np.random.default_rng(0)
    for hold in range(holds):
        losses = risk(agent.ask()) + rng.standard_normal(agent.hold)
        losses[-1] += 1e9 * (hold == spike_at)
        agent.tell_many(-losses)
    return agent.theta


def bowl(theta, centre=1.5):
    return ((theta - centre) ** 2).sum()


def test_the_rule_round_by_round():
    agent, rng = SPSA(SQUARE, seed=0, wait=2, batch=300, robust=False), np.random.default_rng(0)
    theta, slopes = np.zeros(2), []
    for k in range(20):
        c, means, upper = 0.25 / (k + 1) ** 0.101, [], agent.ask()
        delta = np.sign(upper - theta) * 3
        for sign in (1, -1):
            assert_allclose(agent.ask(), theta + sign * c * delta)
            losses = bowl(agent.ask()) + rng.standard_normal(302)
            means.append(losses[2:].mean())
            agent.tell_many(-losses)
        slopes.append((means[0] - means[1]) / (2 * c))
        size = np.sqrt(np.mean(np.square(slopes)))
        theta = theta - 0.3 * slopes[-1] * delta / (size * (k + 11) ** 0.602)
        assert_allclose(agent.theta, theta)


def test_it_moves_in_the_compiled_loop(monkeypatch):
    monkeypatch.setattr(SPSA, "tell_many", None)
    env = make("Regression")
    assert perfenv.run(SPSA.for_env(env, seed=0), env, 2000, seed=0).engine == "compiled"


def test_it_outlasts_a_lag_that_nobody_declared():
    env = make("Pricing", mixing_rate=0.01)
    theta = perfenv.run(SPSA.for_env(env, seed=0, mixing_rate=None), env, 1e7, seed=0).theta
    assert env.unwrapped.problem.risk(theta) < -0.99 * 62.5


@pytest.mark.parametrize("spike_at", [0, 1, 30])
def test_one_huge_loss_stalls_only_the_plain_rule(spike_at):
    def end(**options):
        return bowl(learn(SPSA(SQUARE, [-2, -2], seed=0, **options), bowl, 800, spike_at))

    assert end() < 0.01
    assert end(robust=False) > 1


def test_it_reaches_a_corner():
    assert_array_equal(learn(SPSA(SQUARE, seed=0), lambda theta: bowl(theta, 4), 1500), [3, 3])


def test_it_sees_a_penalty_that_no_probe_lands_on():
    def pitted(theta):
        return bowl(theta) + 1e6 * (bowl(theta) < 0.05**2)

    assert 0.05**2 <= bowl(learn(SPSA(SQUARE, seed=0), pitted, 2000)) < 0.5


def test_it_resumes_exactly_after_a_huge_loss(tmp_path):
    agent = SPSA(SQUARE, seed=0)
    learn(agent, bowl, 101, spike_at=30)
    agent.save(tmp_path / "agent")
    assert_array_equal(learn(agents.load(tmp_path / "agent"), bowl, 99), learn(agent, bowl, 99))


def test_the_queues_wide_box():
    env = make("Queue", bounds=((2, 4), (7, 15)))
    for seed in range(20):
        theta = perfenv.run(SPSA.for_env(env, seed=seed), env, 1e5, seed=seed).theta
        assert env.unwrapped.problem.risk(theta) < -12
