import copy
import json
import pickle
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import Recording, agent_for, make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import agents
import perfenv
from perfenv import Feedback
from perfenv.envs.stepping import hold


class Target(gym.Env):
    """The best action is the sign shown, so every constant pays at least 1 a step."""

    action_space = gym.spaces.Box(-2, 2, (1,), np.float32)
    observation_space = gym.spaces.Dict({"sign": gym.spaces.Discrete(2)})

    def __init__(self, steps=np.inf):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, 0
        return {"sign": self.sign}, {}

    def step(self, action):
        assert action in self.action_space
        reward = -float((action[0] - (2 * self.sign - 1)) ** 2)
        self.time, self.sign = self.time + 1, int(self.np_random.integers(2))
        return {"sign": self.sign}, reward, self.time >= self.steps, False, {"time": self.time}


@pytest.mark.parametrize("hidden", [(), (4, 3)])
def test_it_starts_as_the_constant_theta0(hidden):
    feedback, plain = Feedback(make("Pricing"), hidden), make("Pricing", seed=3)
    feedback.reset(seed=3)
    for _ in range(20):
        ours, theirs = feedback.step(feedback.problem.theta0), plain.step([12, -12, 12, -12, 12])
        assert_array_equal(ours[0], theirs[0])
        assert ours[1:] == theirs[1:]


@pytest.mark.parametrize(("hidden", "size"), [((), 30), ((3,), 5 + 18 + 15)])
def test_the_policy_is_the_one_described(hidden, size):
    inner = Recording(make("Pricing"))
    feedback = Feedback(inner, hidden)
    feedback.action_space.seed(0)
    parameters = feedback.action_space.sample()
    assert parameters.shape == (size,)
    sample, mean, variance = feedback.reset(seed=0)[0], 0, 0
    policy = pickle.loads(pickle.dumps(feedback.policy(parameters)))
    for count in range(1, 600):
        mean = mean + max(4 / (count + 3), 0.01) * (sample - mean)
        variance = variance + 4 / (count + 3) * ((sample - mean) ** 2 - variance)
        x = np.clip((sample - mean) / np.sqrt(variance + 1e-300), -2, 2)
        if hidden:
            x = np.tanh(parameters[5:23].reshape(3, 6) @ np.append(x, 1))
        theta = np.clip(parameters[:5] + parameters[-5 * len(x) :].reshape(5, -1) @ x, -30, 30)
        assert_allclose(policy(sample), theta, atol=1e-9)
        sample = feedback.step(parameters)[0]
        assert_allclose(inner.actions[-1], theta, atol=1e-9)


@pytest.mark.parametrize(("env", "name"), [("Pricing", "dfo"), ("Recommender", "auto")])
def test_the_engines_agree(env, name):
    def run(engine):
        feedback = Feedback(make(env), (2,))
        agent = agent_for(name, feedback)
        perfenv.run(agent, feedback, 500, seed=0, engine=engine)
        return perfenv.run(agent, copy.deepcopy(feedback), 1000, engine=engine)

    stepped, compiled = run("step"), run("compiled")
    assert_array_equal(stepped.thetas, compiled.thetas)
    assert_allclose(stepped.mean_loss, compiled.mean_loss, rtol=1e-12)


def test_the_engines_agree_across_a_change():
    changes = [{"at": 700, "fields": {"sensitivity": 2.0}}]

    def run(engine, changes):
        feedback = Feedback(make("Pricing", changes=changes))
        return perfenv.run(agent_for("spsa", feedback), feedback, 1500, seed=0, engine=engine).theta

    assert_array_equal(run("step", changes), run("compiled", changes))
    assert not np.allclose(run("compiled", changes), run("compiled", None))


def test_it_beats_every_fixed_price():
    feedback = Feedback(make("Pricing"))
    parameters = perfenv.run(agent_for("spsa", feedback), feedback, 2e5, seed=0).theta
    earned = -hold(feedback.fork(), parameters, 200_000, keep=False)[0][1000:].mean()
    assert 65 < earned < 68  # the best fixed price earns 62.5, and the best policy 67.86


@pytest.mark.parametrize("steps", [np.inf, 10])
def test_it_learns_on_a_plain_env(steps):
    feedback = Feedback(Target(steps), swing=1)
    parameters = perfenv.run(agent_for("spsa", feedback), feedback, 10_000, seed=0).theta
    assert hold(feedback.fork(), parameters, 1000, keep=False)[0].mean() < 0.2


@pytest.mark.parametrize("env", [Target(10), gym.wrappers.TimeLimit(Target(), 10)])
def test_a_probe_is_held_for_whole_episodes(env):
    inner = Recording(env)
    feedback = Feedback(inner)
    feedback.reset(seed=0)
    for step in range(30):
        *_, terminated, truncated, info = feedback.step([step / 16, 0, 0])
        assert info["time"] == step % 10 + 1
        if terminated or truncated:
            feedback.reset()
    assert_array_equal(16 * np.ravel(inner.actions), np.repeat([0, 10, 20], 10))
    # One episode to wait, and one to measure.
    assert agents.SPSA.for_env(feedback, objective="step").hold == 20


def test_the_inner_bounds_and_constraints_hold():
    @dataclass(frozen=True)
    class Ladder(perfenv.Problem):
        theta0: tuple = (0.2, 0.4, 0.6, 3.0)
        bounds: tuple = ((0, 0, 0, 3), (1, 1, 1, 3))
        constraints = LinearConstraint([[1, -1, 0, 0], [0, 1, -1, 0]], ub=0)

        def initial_state(self, rng):
            return np.zeros(2)

        def transition(self, state, theta, rng):
            return rng.normal(size=2)

        def loss(self, theta, sample):
            return 0.0

    inner = Recording(perfenv.PerformativeEnv(Ladder()))
    feedback = Feedback(inner, swing=3)
    feedback.reset(seed=0)
    feedback.action_space.seed(0)
    for _ in range(200):
        feedback.step(feedback.action_space.sample())
    thetas = np.array(inner.actions)
    assert np.diff(thetas[:, :3]).min() == pytest.approx(0, abs=1e-12)
    assert (thetas[:, :3].min(), thetas[:, :3].max(), set(thetas[:, 3])) == (0, 1, {3})


def test_a_fork_keeps_the_statistics_and_leaves_the_run_alone():
    feedback, parameters = Feedback(gym.wrappers.TimeLimit(Target(), 10)), np.array([0, -0.5, 0.5])
    feedback.reset(seed=0)
    hold(feedback, parameters, 500)
    fork, before = feedback.fork(), feedback.policy(parameters)({"sign": 0})
    fork.reset(seed=1)
    other = feedback.fork(Target(5))
    other.reset(seed=2)
    assert other.policy(parameters)({"sign": 0}) == before
    with pytest.raises(ValueError, match="spaces"):
        feedback.fork(make("Quartic"))
    assert fork.policy(parameters)({"sign": 0}) == before == pytest.approx([-1], abs=0.25)
    hold(fork, parameters, 500)
    assert feedback.policy(parameters)({"sign": 0}) == before
    feedback.reset(seed=1)
    assert feedback.policy(parameters)({"sign": 0}) == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("id", ["Pendulum-v1", "perfenv/Quartic-v0"])
def test_it_keeps_gymnasiums_contract(id):
    check_env(Feedback(gym.make(id)), skip_render_check=True)


def test_mistakes_are_named():
    feedback = Feedback(make("Quartic"))
    with pytest.raises(gym.error.ResetNeeded):
        feedback.step([0, 0])
    feedback.reset(seed=0)
    for action, cause in (([1], "shape"), ([11, 0], "bounds"), ([0, np.nan], "finite")):
        with pytest.raises(ValueError, match=cause):
            feedback.step(action)
    for options, cause in (({"hidden": 8}, "hidden"), ({"hidden": (10**4,) * 2}, "parameters")):
        with pytest.raises(ValueError, match=cause):
            Feedback(make("Quartic"), **options)
    with pytest.raises(agents.UnsuitableError, match="needs"):
        agent_for("sgd-gd", feedback)
    with pytest.raises(ValueError, match="must have 1 numbers, got 2"):
        feedback.policy([0, 0])(np.zeros(2))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"format": 99}, "format version 99.*upgrade perfenv"),
        ({"kind": "perfenv shop"}, "it is a perfenv shop"),
        ({"hidden": [3]}, "not a whole file"),
        *(({key: [0.5]}, "not a whole file") for key in ("parameters", "mean", "low", "units")),
    ],
)
def test_a_policys_file_is_checked(edit, message, tmp_path):
    feedback, path = Feedback(make("Pricing")), tmp_path / "policy.json"
    feedback.policy(feedback.problem.theta0).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(ValueError, match=message):
        perfenv.FeedbackPolicy.load(path)
    path.write_text(path.read_text()[:-9])
    with pytest.raises(ValueError, match="not a whole file"):
        perfenv.FeedbackPolicy.load(path)
