"""A trained SB3 model is scored in the units that it was trained in, or is refused."""

from dataclasses import dataclass

import numpy as np
import pytest
import study_helpers
import torch
from gymnasium.wrappers import RescaleAction, TransformObservation, TransformReward
from stable_baselines3 import A2C, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from study_helpers import final

import perfenv

compare = study_helpers.compare


@dataclass(frozen=True)
class Echo(perfenv.Problem):
    """The sample is always 5 and the loss is θ, so a policy's score is the θ that it deploys."""

    mixing_rate: float = 1.0
    theta0: tuple = (0.0,)
    bounds: tuple = (-10.0, 10.0)

    def initial_state(self, rng):
        return np.array([5.0])

    def transition(self, state, theta, rng):
        return state

    def loss(self, theta, sample):
        return theta[0]


def echo():
    return perfenv.PerformativeEnv(Echo())


def linear(env):
    """A model whose action is 0.5 + observation/10."""
    model = A2C("MlpPolicy", env, n_steps=2, policy_kwargs={"net_arch": []}, seed=0).learn(2)
    torch.nn.init.constant_(model.policy.action_net.weight, 0.1)
    torch.nn.init.constant_(model.policy.action_net.bias, 0.5)
    return model


def normalised(make):
    env = VecNormalize(DummyVecEnv([make]), training=False)
    env.obs_rms.mean[:], env.obs_rms.var[:] = 4, 4
    return env


@pytest.fixture
def score(compare):
    def score(model, **settings):
        agent = {"name": model, "settings": settings}
        (row,) = final(compare([agent], Echo, samples=2, seeds=1, score_samples=40)).itertuples()
        assert row.risk == pytest.approx(row.mean_loss)
        return round(row.risk, 5)

    return score


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        model.save(tmp_path / "model.zip")
        return type(model).load(tmp_path / "model.zip")

    return reloaded


def test_a_model_of_the_raw_env_or_of_our_wrapper_needs_nothing(score, reloaded):
    for env, theta in ((echo(), 1), (perfenv.PolicyWrapper(echo()), 5)):
        model = linear(env)
        assert score(model) == score(reloaded(model)) == theta


def test_other_wrappers_must_be_given(score, reloaded):
    def wrapper(env):
        halved = TransformObservation(env, lambda sample: sample / 2, env.observation_space)
        return TransformReward(RescaleAction(halved, -1, 1), lambda reward: 100 * reward)

    model = linear(wrapper(echo()))
    same_spaces = linear(wrapper(echo()).env.env)
    rescaled_within = linear(perfenv.PolicyWrapper(RescaleAction(echo(), -1, 1)))
    for ambiguous in (model, reloaded(model), same_spaces, reloaded(rescaled_within)):
        with pytest.raises(ValueError, match="Give the wrappers that it was trained with"):
            score(ambiguous)
    assert score(reloaded(model), wrapper=wrapper) == 7.5


def test_vec_normalize_is_used_or_asked_for(score, reloaded, tmp_path):
    model = linear(env := normalised(echo))
    env.save(tmp_path / "statistics.pkl")
    with pytest.raises(ValueError, match="Give `statistics`"):
        score(reloaded(model))
    assert score(model) == score(reloaded(model), statistics=tmp_path / "statistics.pkl") == 0.55


def test_a_saved_policy_keeps_its_statistics(score, tmp_path):
    perfenv.Policy(linear(normalised(lambda: perfenv.PolicyWrapper(echo())))).save(tmp_path / "p")
    assert score(perfenv.Policy.load(A2C, tmp_path / "p")) == 3


def test_an_off_policy_model_is_refused_only_where_it_may_need_statistics(score, reloaded):
    def trained(env):
        return TD3("MlpPolicy", env, buffer_size=9, policy_kwargs={"net_arch": []}, seed=0).learn(2)

    raw = trained(echo())
    assert score(reloaded(raw)) == pytest.approx(raw.predict(np.array([5.0]))[0][0], abs=1e-4)
    unsure = trained(perfenv.PolicyWrapper(echo()))
    for model in (trained(normalised(echo)), unsure):
        with pytest.raises(ValueError, match="Give `statistics`"):
            score(reloaded(model))
    assert score(reloaded(unsure), statistics=False) == score(unsure)
