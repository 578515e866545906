import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import BUILT_INS, SMALL, make
from numpy.testing import assert_array_equal

from perfenv.envs.vector import PerformativeVectorEnv


def vector(name="Pricing", seed=0, count=3):
    envs = gym.make_vec(f"perfenv/{name}-v0", count, **SMALL.get(name, {}))
    envs.reset(seed=seed)
    return envs


@pytest.mark.parametrize("name", BUILT_INS)
def test_each_row_is_a_single_env(name):
    envs, singles = vector(name, seed=[4, 5, 6]), [make(name, seed) for seed in (4, 5, 6)]
    assert isinstance(envs, PerformativeVectorEnv)
    envs.action_space.seed(0)
    for _ in range(20):
        actions = envs.action_space.sample()
        samples, rewards, terminated, truncated, info = envs.step(actions)
        expected = [env.step(action) for env, action in zip(singles, actions, strict=True)]
        assert samples in envs.observation_space
        rows = list(gym.vector.utils.iterate(envs.observation_space, samples))
        np.testing.assert_equal(rows, [outcome[0] for outcome in expected])
        assert_array_equal(rewards, [outcome[1] for outcome in expected])
        assert_array_equal(info["loss"], -rewards)
        assert not (terminated | truncated).any()


def test_neighbouring_seeds_share_no_chain():
    firsts = np.concatenate(
        [vector(seed=seed, count=4).step(np.ones((4, 5)))[1] for seed in (0, 1, 2)]
    )
    assert len(set(firsts)) == 12


def test_samples_belong_to_the_caller_and_copies_go_on_alike():
    envs, actions = vector(), np.ones((3, 5))
    kept = envs.step(actions)[0]
    before, twin = kept.copy(), pickle.loads(pickle.dumps(envs))
    for _ in range(3):
        envs.step(actions)[0][:] = 0
        twin.step(actions)
    assert_array_equal(kept, before)
    assert_array_equal(envs.step(actions)[0], twin.step(actions)[0])


def test_one_bad_row_moves_no_chain():
    envs, actions = vector(), np.ones((3, 5))
    with pytest.raises(ValueError, match="action must be finite"):
        envs.step(np.vstack([actions[:2], np.full(5, np.nan)]))
    assert_array_equal(envs.step(actions)[0], vector().step(actions)[0])


def test_a_time_limit_truncates_as_gymnasiums_own_vector_env_does():
    ours, theirs = (
        gym.make_vec("perfenv/Pricing-v0", 2, vectorization_mode=mode, max_episode_steps=3)
        for mode in (None, "sync")
    )
    for envs in (ours, theirs):
        envs.reset(seed=[1, 2])
    outcomes = [[envs.step(np.ones((2, 5)))[:4] for envs in (ours, theirs)] for _ in range(9)]
    for own, expected in outcomes:
        for part, other in zip(own, expected, strict=True):
            assert_array_equal(part, other)
    assert [own[3][0] for own, _ in outcomes].count(True) == 2
