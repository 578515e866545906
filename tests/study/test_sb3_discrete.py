"""SB3's entries on Discrete actions and samples, and on a θ that is a table."""

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
from gymnasium.spaces import Discrete
from stable_baselines3 import A2C
from study_helpers import final

import perfenv
from perfenv.study.agent_specs import sb3

compare, short_lag = study_helpers.compare, study_helpers.short_lag


class Match(gym.Env):
    """The sample 10 + i pays 1 for the action i − 1. Any one action earns a third."""

    def __init__(self):
        self.observation_space, self.action_space = Discrete(3, start=10), Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(10, 13))
        return self.shown, {}

    def step(self, action):
        reward = float({-1: 10, 0: 11, 1: 12}[action] == self.shown)
        return self.reset()[0], reward, False, False, {}


def test_each_kind_of_entry_learns_and_the_rest_are_left_out(compare, short_lag):
    quick = {"gamma": 0, "peak_learning_rate": 0.01}
    agents = [{"name": name, "settings": quick} for name in ("a2c", "dqn", "a2c-blind")]
    study = compare(
        [*agents, "sac", "dfo"],
        Match,
        samples=400,
        seeds=1,
        score_samples=900,
        skip_unsuitable=True,
    )
    risks = final(study).set_index("agent").risk.to_dict()
    assert risks == {"a2c": -1, "dqn": -1, "a2c-blind": pytest.approx(-1 / 3, abs=0.1)}
    reasons = {own["agent"]: own["reason"] for own in study.manifest["skipped"]}
    assert "take ppo, a2c or dqn" in reasons["sac"]
    assert "-feedback" in reasons["dfo"]
    with pytest.raises(ValueError, match="needs Discrete actions"):
        compare(["dqn"])


def test_a_policy_keeps_the_starts_through_a_file_and_into_a_study(compare, short_lag, tmp_path):
    env = perfenv.PolicyWrapper(Match())
    assert (env.action_space, env.observation_space.shape) == (Discrete(3), (3,))
    with sb3.isolated():
        model = A2C("MlpPolicy", env, 0.01, n_steps=20, gamma=0, seed=0).learn(400)
    perfenv.Policy(model).save(tmp_path / "match.zip")
    policy = perfenv.Policy.load(A2C, tmp_path / "match.zip")
    assert policy.predict(10)[0] == -1
    assert policy.predict(np.array([12, 11, 10]))[0].tolist() == [1, 0, -1]
    study = compare([policy, model], Match, samples=5, seeds=1, score_samples=100)
    assert final(study).risk.tolist() == [-1, -1]
    with pytest.raises(ValueError, match=r"must be in Discrete\(3\)"):
        env.step(-1)


def test_a_model_trained_on_the_env_itself_is_scored(compare):
    model = A2C("MlpPolicy", env := gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False))
    model.policy.action_net.bias.data[2] = 9  # always to the right
    study = compare([model], env, samples=5, seeds=1, score_samples=100)
    assert final(study).risk.item() == -1


def test_a_policy_for_a_table_gives_rows_of_probabilities(tmp_path):
    env = gym.make("perfenv/Gridworld-v0", size=2)
    with sb3.isolated():
        model = A2C("MlpPolicy", perfenv.PolicyWrapper(env), seed=0).learn(10)
        model.policy.action_net.bias.data.normal_()
    perfenv.Policy(model).save(tmp_path / "table.zip")
    policy, sample = perfenv.Policy.load(A2C, tmp_path / "table.zip"), env.reset(seed=0)[0]
    theta = policy.predict(sample)[0]
    env.step(theta)
    assert theta.shape == (4, 4)
    assert theta.min() == 0  # so the projection had work to do
    np.testing.assert_allclose(theta.sum(axis=1), 1)
    np.testing.assert_allclose(policy.predict(np.array([sample] * 3))[0], [theta] * 3, atol=1e-6)
