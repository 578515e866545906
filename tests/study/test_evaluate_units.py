"""`evaluate` scores in the units that were meant, or names what stands in the way."""

import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformAction, TransformReward
from study_helpers import Level

import perfenv
from perfenv import evaluate


class Echo(Level):
    """Its loss is its action, and it always shows 1."""

    observation_space = gym.spaces.Box(-9, 9, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        loss = float(action[0]) + 1e-6 * self.np_random.standard_normal()
        return np.ones(1, np.float32), -loss, False, False, {}


def risk(agent, env, **options):
    return evaluate(agent, env, 100, objective="step", **options).risk


def test_wrappers_round_feedback_are_not_dropped_for_its_policy():
    env = perfenv.Feedback(Echo())
    policy = env.policy([0.5, 0])
    assert risk(policy, RecordEpisodeStatistics(env)) == pytest.approx(0.5, abs=1e-4)
    for outer in TransformReward(env, lambda reward: 10 * reward), TimeLimit(env, 5):
        with pytest.raises(ValueError, match=type(outer).__name__):
            evaluate(policy, outer)


@pytest.fixture
def loaded(tmp_path):
    """A model whose file cannot show whether it was normalised."""
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", Echo(), buffer_size=9, policy_kwargs={"net_arch": []}, seed=0)
    model.learn(2).save(tmp_path / "sac.zip")
    return SAC.load(tmp_path / "sac.zip")


def action_at(model, seen):
    return pytest.approx(model.predict(np.float32([seen]), deterministic=True)[0][0], abs=1e-4)


def test_statistics_come_from_the_keyword_or_the_env(loaded):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    vector = VecNormalize(DummyVecEnv([Echo]))
    vector.obs_rms.mean[:] = 3
    with pytest.raises(ValueError, match="Give `statistics`"):
        risk(loaded, Echo())
    plain = risk(loaded, Echo(), statistics=False)
    assert plain == action_at(loaded, 1)
    assert plain != risk(loaded, vector) == action_at(loaded, -2)
    assert risk(loaded, Echo(), statistics=vector) == action_at(loaded, -2)
    with pytest.raises(ValueError, match="give only one"):
        risk(loaded, vector, statistics=False)


def test_wrapper_gives_a_model_its_actions_and_leaves_the_reward(loaded):
    def halved(env):
        return TransformReward(TransformAction(env, lambda a: a / 2, None), lambda _: 0)

    assert 2 * risk(loaded, Echo(), statistics=False, wrapper=halved) == action_at(loaded, 1)
    with pytest.raises(ValueError, match="only for an SB3 model"):
        risk([1.0], Echo(), wrapper=halved)
    with pytest.raises(TypeError, match="give the model"):
        risk(loaded.policy, Echo())


def test_a_small_budget_still_sees_long_episodes_end():
    class Long(Level):
        def reset(self, *, seed=None, options=None):
            self.steps = 0
            return super().reset(seed=seed)

        def step(self, action):
            self.steps += 1
            return None, 1.0, self.steps == 2600, False, {}

    score = evaluate([1.0], Long(), 100)
    assert (score.objective, score.risk) == ("return", -2600)


@pytest.mark.parametrize("answer", [(np.ones(1), None), np.ones((1, 1)), (1.0, None)])
def test_a_predict_that_gives_no_batch_is_told_so(answer):
    with pytest.raises(ValueError, match="gets a batch"):
        risk(types.SimpleNamespace(predict=lambda *_, **__: answer), Echo())


@pytest.mark.parametrize("limit", [TimeLimit, perfenv.Episodes])
def test_copies_with_other_time_limits_differ(limit):
    copies = gym.vector.SyncVectorEnv([lambda: limit(Echo(), 5), lambda: limit(Echo(), 6)])
    with pytest.raises(ValueError, match="differ"):
        evaluate([1.0], copies)
