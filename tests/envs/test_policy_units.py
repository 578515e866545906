"""`PolicyWrapper` on other people's envs: its units change no policy's rank, and follow the lag."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, make

from perfenv import PolicyWrapper


class Churn(gym.Env):
    """A step pays the price, which raises the chance that the episode ends, from `patience` on."""

    action_space = gym.spaces.Box(1, 10, (1,), np.float64)
    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, patience=0):
        self.patience = patience

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.earned = 0, 0.0
        return np.zeros(1), {}

    def step(self, action):
        self.steps, self.earned = self.steps + 1, self.earned + action[0]
        leaves = self.np_random.random() < 0.02 + 0.003 * action[0] ** 2
        return np.zeros(1), action[0], bool(leaves and self.steps > self.patience), False, {}


class Lagging(gym.Env):
    """The sample is a count, so runs under one seed do not share their noise unless `smooth`."""

    action_space = gym.spaces.Box(0, 1, (1,), np.float64)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, lag, smooth):
        self.lag, self.smooth = lag, smooth

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.share = 0.5
        return np.zeros(1), {}

    def step(self, action):
        self.share += (action[0] - self.share) / self.lag
        draw = self.np_random.normal if self.smooth else self.np_random.poisson
        sold = draw(40 * self.share)
        return np.array([sold], float), sold - 20 * action[0] ** 2, False, False, {}


@pytest.mark.parametrize(
    ("patience", "given"), [(0, {}), (0, {"reward_offset": 7}), (8000, {}), (0, {"blind": True})]
)
def test_the_return_of_an_episode_that_terminates_is_only_rescaled(patience, given):
    env = PolicyWrapper(churn := Churn(patience), 25, **given)
    assert (env.scaling.reward_offset != 0) == (patience > 0 or "reward_offset" in given)
    env.reset(seed=0)
    for action in (-0.65, 1, 0):
        total, terminated = 0.0, False
        while not terminated:
            _, reward, terminated, truncated, _ = env.step(np.float32([action]))
            total += reward
            if not terminated and truncated:
                env.reset()
        assert total * env.scaling.reward_scale == pytest.approx(churn.earned)
        assert env.scaling.reward_offset == 0  # so it holds under any discount too
        env.reset()


@pytest.mark.parametrize(
    ("lag", "smooth"),
    [(1, False), (60, True), (60, False), pytest.param(600, False, marks=pytest.mark.slow)],
)
def test_episodes_last_about_100_lags_of_an_env_that_declares_none(lag, smooth):
    assert 0.4 < PolicyWrapper(Lagging(lag, smooth)).episode_length / max(1000, 100 * lag) < 2.5


def test_episodes_last_100_declared_lags():
    assert PolicyWrapper(make("Pricing", mixing_rate=0.02)).episode_length == 5000


def test_an_action_that_is_nan_is_not_blamed_on_units():
    with pytest.raises(ValueError, match="diverged"):
        PolicyWrapper(make("Pricing")).step(np.full(5, np.nan))


def test_a_pickled_wrapper_goes_on_as_it_did():
    folder = ROOT / "tests/stored/policy-format-2"
    env = pickle.loads((folder / "wrapper.pickle").read_bytes())
    expected = json.loads((folder / "expected.json").read_text())
    for sample, *rest in expected["steps"]:
        outcome = env.step(np.float32(expected["action"]))
        assert [*outcome[0], *outcome[1:4]] == pytest.approx([*sample, *rest])
