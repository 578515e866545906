"""Stable-Baselines3 on our envs: the traps of doing it by hand."""

import json
import pickle
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import BUILT_INS, ROOT, Recording, agent_for, make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint
from stable_baselines3 import A2C, PPO
from stable_baselines3.common import env_checker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import perfenv
from perfenv import Episodes, Policy, PolicyWrapper
from perfenv.envs.scaling import Scaling
from perfenv.measure.long_run import Effort, long_run
from perfenv.measure.rollout import Rollout
from perfenv.study.agent_specs import sb3
from perfenv.study.agent_specs.sb3.shortcuts import numpy_forward

MU = np.array([5.0, -5, -5, 5, -5])
pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped version|Monitor|render_mode)")


@pytest.mark.parametrize(
    ("name", "blind"), [*((name, False) for name in BUILT_INS), ("Pricing", True), ("Credit", True)]
)
def test_both_checkers_pass(name, blind):
    env = PolicyWrapper(gym.make(f"perfenv/{name}-v0"), blind=blind)
    check_env(env, skip_render_check=True)
    env_checker.check_env(env)
    assert env.action_space == gym.spaces.Box(-1, 1, env.unwrapped.action_space.shape, np.float32)
    seen = {env.step(env.action_space.high / 9)[0].tobytes() for _ in range(20)}
    assert (len(seen) == 1) == blind


def test_a_wrapped_spec_goes_to_json_and_back():
    for wrapped in (Episodes(make("Pricing"), np.int64(7)), PolicyWrapper(make("Pricing"), 7)):
        again = gym.make(gym.envs.registration.EnvSpec.from_json(wrapped.spec.to_json()))
        for env in (wrapped, again):
            env.reset(seed=0)
        for _ in range(7):
            ours, theirs = (env.step(np.full(5, 0.3)) for env in (wrapped, again))
            assert_array_equal(ours[0], theirs[0])
            assert ours[1:4] == theirs[1:4]
        assert theirs[3]


def test_actions_map_piecewise_linearly_and_rewards_by_one_fixed_line():
    inner = Recording(make("Quartic"))
    env = PolicyWrapper(inner)
    env.reset(seed=0)
    rewards = [env.step(np.float32([action]))[1] for action in (-1, -0.5, 0, 0.5, 1) * 100]
    assert_allclose(np.ravel(inner.actions[:5]), [-10, -2, 6, 8, 10])
    assert_allclose(
        rewards, (np.array(inner.rewards) - env.scaling.reward_offset) / env.scaling.reward_scale
    )
    assert 0.1 < np.std(rewards) < 10
    with pytest.raises(ValueError, match=r"lie in \[-1, 1\]"):
        env.step(np.float32([4]))


def test_episodes_never_restart_the_population():
    env, unbroken = Episodes(make("Pricing"), 20), make("Pricing")
    env.reset(seed=0)
    for step in range(1, 101):
        sample, reward, terminated, truncated, _ = env.step(MU)
        assert (reward, terminated, truncated) == (unbroken.step(MU)[1], False, step % 20 == 0)
        if truncated:
            assert_array_equal(env.reset()[0], sample)


def test_learning_twice_does_not_restart_it_either():
    inner = Recording(make("Pricing"))
    model = PPO(
        "MlpPolicy", PolicyWrapper(inner, 10), n_steps=32, batch_size=32, n_epochs=1, seed=0
    )
    before = inner.resets
    model.learn(32).learn(32)
    assert inner.resets == before + 1


def test_the_wrapper_pickles_mid_episode():
    env = PolicyWrapper(make("Pricing"))
    env.reset(seed=0)
    twin, action = pickle.loads(pickle.dumps(env)), np.full(5, 0.3, np.float32)
    assert [env.step(action)[1] for _ in range(9)] == [twin.step(action)[1] for _ in range(9)]


@pytest.mark.parametrize("far", [np.inf, float(np.finfo(np.float32).max)])
def test_an_open_box_is_refused(far):
    with pytest.raises(ValueError, match="bounds="):
        PolicyWrapper(make("Pricing", bounds=(-far, far)))


def test_make_vec_env_works():
    envs = make_vec_env("perfenv/Pricing-v0", 2, seed=0, wrapper_class=PolicyWrapper)
    envs.reset()
    assert envs.step(np.zeros((2, 5), np.float32))[0].shape == (2, 5)


def test_evaluate_policy_returns_for_our_agents():
    raw, scaled = Episodes(make("Pricing"), 200), PolicyWrapper(make("Pricing"), 200)
    for env in (raw, scaled):
        env.reset(seed=0)
    assert evaluate_policy(agent_for("spsa", raw), raw, 3)[0] / 200 == pytest.approx(-420, rel=0.05)
    expected = (-420 - scaled.scaling.reward_offset) / scaled.scaling.reward_scale
    assert evaluate_policy(agent_for("dfo", scaled), scaled, 3)[0] / 200 == pytest.approx(
        expected, rel=0.05
    )


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "SAC", "TD3"])
def test_each_starts_at_theta0_looks_past_the_lag_and_keeps_its_budget(algorithm):
    bare, samples = make("Pricing", mixing_rate=0.02), 71 if algorithm in ("PPO", "A2C") else 7
    env = PolicyWrapper(inner := Recording(bare), scaling=PolicyWrapper(bare).scaling)
    with sb3.isolated():
        model = sb3.build(algorithm, env, samples=samples, seed=0, mixing_rate=0.02)
        assert_array_equal(Policy(model).predict(np.arange(5.0))[0], [12, -12, 12, -12, 12])
        sb3.train(model, samples, lambda: None)
    assert len(inner.actions) == samples
    assert 1 / (1 - model.gamma) == pytest.approx(10 / 0.02)
    assert (Policy(model).predict(np.arange(5.0))[0] != [12, -12, 12, -12, 12]).any()


def test_the_numpy_rollout_is_sb3s_own_forward():
    model = sb3.build("PPO", PolicyWrapper(make("Pricing")), samples=70, seed=0)
    shortcut = numpy_forward(model.policy)
    sb3.train(model, 70, lambda: None)  # it must follow the weights as they change
    observations, outputs = torch.linspace(-2, 2, 5).reshape(1, 5), []
    for forward in (model.policy.forward, shortcut):
        torch.manual_seed(0)
        with torch.no_grad():
            outputs.append(forward(observations))
    torch.testing.assert_close(*outputs)
    assert numpy_forward(PPO("MlpPolicy", model.get_env(), use_sde=True).policy) is None


@pytest.mark.parametrize("blind", [False, True])
def test_a_saved_policy_keeps_its_scaling(tmp_path, blind):
    model = sb3.build("PPO", PolicyWrapper(make("Pricing"), blind=blind), samples=70, seed=0)
    sb3.train(model, 70, lambda: None)
    Policy(model).save(tmp_path / "policy.zip")
    samples = np.random.default_rng(0).normal(0, 5, (4, 5))
    assert_array_equal(
        Policy.load(PPO, tmp_path / "policy.zip").predict(samples)[0],
        Policy(model).predict(samples)[0],
    )


def test_a_feedback_policy_is_scored_by_its_long_run_loss():
    p = (np.sqrt(0.19) - 1) / 2
    gain = 0.9 * (0.5 + p) / (0.05 * (1 + p))

    class Linear:
        def predict(self, samples, **_):
            return np.clip(MU + gain * (samples - MU / 2), -30, 30), None

    rollout = Rollout([make("Pricing") for _ in range(16)], Linear(), 0)
    loss, error = long_run(rollout, Effort(100, 100, 2000, 10_000), 0).loss
    assert loss == pytest.approx(perfenv.problems.Pricing().feedback_risk, abs=4 * error)
    assert loss < -62.5 - 10 * error


def test_a_blind_policy_is_fed_ones_so_that_its_hidden_layers_learn():
    model = sb3.build("A2C", PolicyWrapper(make("Pricing"), blind=True), samples=200, seed=0)
    first = model.policy.mlp_extractor.policy_net[0].weight.clone()
    sb3.train(model, 200, lambda: None)
    assert model.env.reset().tolist() == [[1]]
    assert (model.policy.mlp_extractor.policy_net[0].weight != first).all()


def test_a_blind_policy_of_format_1_acts_as_it_did():
    policy = Policy.load(PPO, ROOT / "tests/stored/policy-format-1/blind.zip")
    expected = json.loads((ROOT / "tests/stored/policy-format-1/theta.json").read_text())
    assert_allclose(policy.predict(np.zeros(1))[0], expected, rtol=1e-6)
    given_todays = Policy(policy.model, PolicyWrapper(make("Quartic"), blind=True).scaling)
    assert_allclose(given_todays.predict(np.zeros(1))[0], expected, rtol=1e-6)
    with pytest.raises(ValueError, match="upgrade perfenv"):
        Scaling.from_json(policy.scaling.to_json() | {"format": 99})


def test_a_normalised_policy_of_format_2_acts_as_it_did():
    folder = ROOT / "tests/stored/policy-format-2"
    expected = json.loads((folder / "expected.json").read_text())
    thetas = Policy.load(A2C, folder / "normalised.zip").predict(np.array(expected["samples"]))[0]
    assert_allclose(thetas, expected["thetas"], rtol=1e-5)


def test_a_stored_model_keeps_the_constraints_of_its_action_space():
    space = A2C.load(ROOT / "tests/stored/policy-format-2/simplex.zip").action_space
    assert (np.full(4, 0.25) in space, np.full(4, 0.5) in space) == (True, False)


@pytest.mark.parametrize("algorithm", ["SAC", "TD3"])
def test_off_policy_actions_start_about_theta0(algorithm):
    inner = Recording(make("Quartic"))
    model = sb3.build(algorithm, PolicyWrapper(inner), samples=1, seed=0)
    model.policy.predict = lambda *_, **__: (np.zeros((1, 1)), None)
    model.action_noise = None
    sb3.train(model, 1, lambda: None)
    assert inner.actions == [6]


@dataclass(frozen=True)
class Shares(perfenv.Problem):
    """θ is on a simplex whose bounds are open, and the sample is structured."""

    as_dict: bool = False
    mixing_rate: float = 1.0
    theta0: tuple = (0.5, 0.25, 0.25, 2.0)
    bounds: tuple = ((0, 0, 0, 2), (np.inf, np.inf, np.inf, 2))
    constraints = LinearConstraint([[1, 1, 1, 0]], 1, 1)

    def initial_state(self, rng):
        return np.zeros(4)

    def transition(self, state, theta, rng):
        return theta + rng.standard_normal(4)

    def observe(self, state):
        x, y = state[:2], int(state[2] > 0)
        return {"y": y, "x": x} if self.as_dict else (x, y)

    def loss(self, theta, sample):
        return -theta[1]


@pytest.mark.parametrize("as_dict", [False, True])
def test_structured_samples_and_constraints_reach_sb3_and_a_saved_policy(tmp_path, as_dict):
    env = perfenv.PerformativeEnv(Shares(as_dict))
    wrapped = PolicyWrapper(inner := Recording(env))
    model = sb3.build("A2C", wrapped, samples=200, seed=0, exploration=0.6)  # to reach the edges
    sb3.train(model, 200, lambda: None)
    assert_allclose(np.array(inner.actions) @ [[1, 0], [1, 0], [1, 0], [0, 1]], [[1, 2]] * 200)
    assert np.min(inner.actions) == 0

    Policy(model).save(tmp_path / "policy.zip")
    policy = Policy.load(A2C, tmp_path / "policy.zip")
    samples = [env.step(inner.actions[0])[0] for _ in range(3)]
    space = env.observation_space
    thetas = policy.predict(concatenate(space, samples, create_empty_array(space, 3)))[0]
    assert_allclose(thetas, [Policy(model).predict(sample)[0] for sample in samples], rtol=1e-6)
    assert_allclose(thetas[:, :3].sum(axis=1), 1)
    assert len(np.unique(thetas, axis=0)) == 3
