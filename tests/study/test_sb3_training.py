"""SB3's and sb3-contrib's algorithms, trained by a study."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
import torch
from helpers import Recording
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from study_helpers import Level, final

from perfenv import Policy, PolicyWrapper
from perfenv.envs.scaling import Scaling
from perfenv.problems import Quartic
from perfenv.study.agent_specs import sb3
from perfenv.study.agent_specs.sb3.shortcuts import direct_predict

compare, short_lag = study_helpers.compare, study_helpers.short_lag
SEEN = []
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*mini-batch size"),
    pytest.mark.usefixtures("short_lag"),
]


class Bowl(Level):
    """The loss is the sample, which trails (θ − 1.5)². That is 0.25 at the start."""

    def reset(self, *, seed=None, options=None):
        self.level = 0.25
        return super().reset(seed=seed)

    def step(self, action):
        self.level += ((action[0] - 1.5) ** 2 - self.level) / 2
        return np.array([self.level]), -self.level, False, False, {}


class Churn(Level):
    """Each step pays the price, which raises the chance that the episode ends."""

    action_space = gym.spaces.Box(1, 10, (1,), np.float64)

    def step(self, action):
        leaves = self.np_random.random() < 0.02 + 0.003 * action[0] ** 2
        return np.zeros(1), float(action[0]), bool(leaves), False, {}


class Watch(BaseCallback):
    """Notes the reward and the ending that the algorithm is told at each step."""

    def _on_training_start(self):
        SEEN.clear()

    def _on_step(self):
        timeout = self.locals["infos"][0]["TimeLimit.truncated"]
        SEEN.append((self.locals["rewards"][0], bool(self.locals["dones"][0]), timeout))
        return True


def entry(name, **settings):
    return {"name": name, "settings": settings}


def trained(compare, agents, env=Bowl, **options):
    study = compare(agents, env, **{"samples": 40, "seeds": 1, "score_samples": 90} | options)
    assert list(study.failures.error) == []
    return final(study)


@pytest.mark.parametrize(
    ("algorithm", "settings", "samples"),
    [
        (RecurrentPPO, {}, 70),
        (TRPO, {"use_sde": True}, 70),
        (TQC, {}, 5),
        (CrossQ, {}, 9),
        (ARS, {"n_delta": 1}, 13),
    ],
)
def test_each_starts_at_theta0_learns_and_keeps_its_budget(algorithm, settings, samples):
    env = PolicyWrapper(inner := Recording(Bowl()), 5, scaling=Scaling.of_actions(inner))
    with sb3.isolated():
        model = sb3.build(algorithm, env, samples=samples, seed=0, **settings)
        before = model.predict(np.ones(1), deterministic=True)[0]
        sb3.train(model, samples, lambda: None)
    assert (before, len(inner.actions)) == (0, samples)
    assert model.predict(np.ones(1), deterministic=True)[0] != 0


@pytest.mark.parametrize(
    ("algorithm", "settings", "named"),
    [
        ("A2C", {"n_steps": 1}, "n_steps=1"),
        ("PPO", {"n_steps": 1, "n_epochs": 1}, "n_steps=1"),
        ("PPO", {"n_steps": 2, "batch_size": 1, "n_epochs": 1}, "batch_size=1"),
        (TRPO, {"n_steps": 2, "sub_sampling_factor": 2}, "sub_sampling_factor=2"),
        (RecurrentPPO, {"n_steps": 3, "batch_size": 2, "n_epochs": 1}, "batch_size=2"),
    ],
)
def test_a_batch_of_one_runs_or_is_named(algorithm, settings, named):
    env = gym.wrappers.RescaleAction(Bowl(), -1.0, 1.0)
    with sb3.isolated():
        sb3.train(
            model := sb3.build(algorithm, env, samples=5, seed=0, **settings), 5, lambda: None
        )
    assert np.isfinite(model.policy.parameters_to_vector()).all()
    with pytest.raises(ValueError, match=named):
        sb3.build(algorithm, env, samples=5, seed=0, normalize_advantage=True, **settings)


def test_crossq_refuses_a_batch_of_one():
    with pytest.raises(ValueError, match="batch_size=1"):
        sb3.arguments(CrossQ, Bowl(), samples=5, batch_size=1)


def test_a_callback_runs_and_may_stop_the_training(compare):
    def stop(own, _):
        return own["self"].num_timesteps < 7

    (row,) = trained(compare, [entry("a2c", n_steps=1, callback=[Watch(), stop])]).itertuples()
    assert (len(SEEN), row.samples) == (7, 40)
    with pytest.raises(ValueError, match="callback must be an instance"):
        compare([entry("a2c", callback=Watch)], Bowl)


def test_the_horizon_outlasts_an_episode():
    for algorithm in ("PPO", "SAC"):
        given = sb3.arguments(algorithm, Churn(), samples=10**5, episodes=(9, 300))
        assert given["gamma"] ** 300 > 0.9


def test_the_algorithm_is_told_the_return_that_is_scored(compare):
    def limited():
        return gym.wrappers.TimeLimit(Churn(), 5)

    trained(compare, [entry("ppo", callback=Watch())], limited)
    rewards, ends, timeouts = np.array(SEEN).T
    assert min(rewards) > 0
    assert (sum(ends) >= 8, any(timeouts)) == (True, False)

    trained(compare, [entry("ppo", callback=Watch())], limited, objective="step")
    assert not any(ended for _, ended, _ in SEEN)


def test_a_time_limit_still_ends_a_rollout_that_is_counted_in_episodes(compare):
    agent = entry("td3", train_freq=(1, "episode"), batch_size=4)
    (risk,) = trained(compare, [agent], lambda: gym.wrappers.TimeLimit(Bowl(), 15)).risk
    assert risk != pytest.approx(0.25)


def test_a_memory_is_cleared_in_training_where_the_envs_episode_ends(compare):
    agent = entry(RecurrentPPO, callback=Watch())
    trained(compare, [agent], lambda: gym.wrappers.TimeLimit(Bowl(), 15))
    assert [step for step, (_, ended, _) in enumerate(SEEN, 1) if ended] == [15, 30]


@pytest.mark.parametrize("rate", [0.5, 0.02, 0.001])
@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "SAC", "TD3"])
def test_every_horizon_outlasts_the_lag(algorithm, blind, rate):
    given = sb3.arguments(
        algorithm, Bowl(), samples=10**7, mixing_rate=rate, blind=blind, shows_state=False
    )
    lags_a_step = given["action_repeat"] * rate
    if algorithm in ("SAC", "TD3"):
        assert lags_a_step / (1 - given["gamma"]) > 2.9
    else:
        assert lags_a_step / (1 - given["gamma"] * given["gae_lambda"]) > 3
        assert lags_a_step * given["n_steps"] > 4.9


def test_returns_span_a_measured_lag_unless_the_sample_lets_the_critic_carry_it(compare):
    class Slow(Bowl):
        shown = 1

        def step(self, action):
            self.level += (action[0] - self.level) / 40
            sample = self.shown * self.level + self.np_random.normal(0, 0.01, 1)
            return sample, self.level, False, False, {}

    models, env = [], Slow()
    agent = entry("a2c", callback=lambda own, _: models.append(own["self"]) or True)
    for env.shown, shortest, longest in ((1, 19, 21), (0, 100, 400)):
        trained(compare, [agent], env, samples=2, score_samples=2000)
        assert shortest < 1 / (1 - models[-1].gae_lambda) < longest
        assert 200 < 1 / (1 - models[-1].gamma) < 800


def test_a_registered_env_may_hold_a_lock(compare, monkeypatch):
    class Locked(Bowl):
        def __init__(self):
            self.lock = threading.Lock()

    monkeypatch.setitem(gym.registry, "Lock-v0", gym.envs.registration.EnvSpec("Lock-v0", Locked))
    for env in ("Lock-v0", gym.make("Lock-v0")):
        assert list(trained(compare, ["ppo"], env, samples=4).risk) == pytest.approx([0.25])


def final_theta(compare, name, env, samples):
    models = []

    def note(own, _):
        models[:] = [own["self"]]
        return True

    trained(compare, [entry(name, callback=note)], env, samples=samples, score_samples=3000)
    return Policy(models[0]).predict(np.zeros(1))[0].item()


@pytest.mark.slow
def test_a_blind_policy_finds_the_optimum_of_a_slow_chain(compare):
    env = {"id": "perfenv/Quartic-v0", "fields": {"mixing_rate": 0.02}}
    theta = final_theta(compare, "ppo-blind", [env], 1e5)
    excess = Quartic().risk([theta]) - Quartic().risk([4])
    assert excess < 2.5  # seeds range from 0 to 2; the stable point has 4, and a short horizon 7.6


@pytest.mark.slow
def test_ppo_seeks_the_price_with_the_best_return(compare):
    price = final_theta(compare, "ppo", Churn, 3e4)
    assert price / (0.02 + 0.003 * price**2) > 60  # of 64.5 at best, 49.7 at first, and 31.2 at 10


@pytest.mark.parametrize("algorithm", ["PPO", "SAC", "TD3"])
def test_the_direct_predict_gives_sb3s_own_actions(algorithm):
    with sb3.isolated():
        policy = sb3.build(algorithm, Bowl(), samples=1, seed=0).policy
        for weights in policy.parameters():
            weights.data.normal_(std=0.2)
        seen = np.random.default_rng(0).normal(size=(9, *policy.observation_space.shape))
        for deterministic in (True, False):
            actions = []
            for predict in (policy.predict, direct_predict(policy)):
                torch.manual_seed(0)
                actions.append(predict(seen, deterministic=deterministic)[0])
            np.testing.assert_array_equal(*actions)
