"""Worlds that change."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import Subscriptions, agent_for, loop, make
from numpy.testing import assert_array_equal

import perfenv

CHANGES = [{"at": 7, "fields": {"sensitivity": 0.0}}, {"at": 3, "fields": {"base_mean": -10}}]


def test_fields_change_after_exactly_that_many_samples_and_the_population_stays():
    env = make("GaussianMean", noise_std=0, mixing_rate=0.5, changes=CHANGES)
    z, expected = 10.0, []
    for t in range(10):
        z += 0.5 * ((10 if t < 3 else -10) + (0.5 if t < 7 else 0) * 4 - z)
        expected.append(z)
    for _ in range(2):
        first = [env.step([4.0])[0][0] for _ in range(5)]
        twin = copy.deepcopy(env)
        assert first + [twin.step([4.0])[0][0] for _ in range(5)] == expected
        assert (twin.unwrapped.problem.base_mean, twin.unwrapped.problem.sensitivity) == (-10, 0)
        env.reset(seed=0)
    assert env.unwrapped.problem.base_mean == 10


@pytest.mark.parametrize("name", ["dfo", "cma", "sgd-gd", "2pt-i", "rsgf"])
def test_the_engines_agree_through_changes_that_reach_the_loss(name):
    changes = [{"at": at, "fields": {"cost": at / 100}} for at in (0, 130, 131, 1000)]
    results = []
    for engine in ("step", "compiled"):
        env = make("RideShare", changes=changes)
        agent = agent_for(name, env)
        results += [perfenv.run(agent, env, 1500, seed=seed, engine=engine) for seed in (0, 1)]
    for step, compiled in zip(results[:2], results[2:], strict=True):
        for column in ("thetas", "mean_loss", "deployments"):
            assert_array_equal(getattr(step, column), getattr(compiled, column))


def test_an_agent_retrains_on_the_loss_in_force():
    env = make("Parking", changes=[{"at": 1, "fields": {"ridge": 0.5}}])
    thetas = loop(agent_for("sgd-gd", env, c0=1, c1=0), env, 3)[:, 0]
    assert thetas == pytest.approx([2, 1.998, 1.998 * (1 - 0.5 / 2)])


def test_a_problem_in_python_and_a_vector_env_change_too():
    changes = [{"at": 2, "fields": {"mixing_rate": 1.0}}]
    env = perfenv.PerformativeEnv(Subscriptions(mixing_rate=1e-9), changes=changes)
    env.reset(seed=0)
    assert [env.step([30.0])[0][0] < 200 for _ in range(3)] == [False, False, True]
    envs = gym.make_vec("perfenv/GaussianMean-v0", 2, noise_std=0, mixing_rate=1, changes=CHANGES)
    envs.reset(seed=0)
    assert [envs.step(np.zeros((2, 1)))[0][1, 0] for _ in range(4)] == [10, 10, 10, -10]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"at": 5, "fields": {"sensitivty": 1}}, "Did you mean 'sensitivity'"),
        ({"at": 5, "fields": {"bounds": (-40, 40)}}, "at 5 alters .* its bounds"),
        ({"at": 5, "fields": {"base_demand": (1, 2)}}, "the change at 5"),
        ({"at": -1, "fields": {}}, "`at` of a change must"),
        ({"after": 5, "fields": {}}, "unknown key"),
        ({"at": 5}, "must be like"),
    ],
)
def test_a_bad_change_is_refused_at_the_start(change, message):
    with pytest.raises(ValueError, match=message):
        gym.make("perfenv/Pricing-v0", changes=[change])
