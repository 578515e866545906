"""Discrete actions, `predict`, the pilot, and copies of a `Feedback`."""

import copy
import threading

import gymnasium as gym
import numpy as np
import pytest
from feedback_envs import CASES, Plain, samples_of
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import make
from numpy.testing import assert_allclose, assert_array_equal

import agents
import perfenv
from perfenv import Feedback, FeedbackPolicy

SHOWN = {
    "box": (spaces.Box(0, 3000, (1,)), lambda cue: np.float32([1000 * cue + 500])),
    "discrete": (spaces.Discrete(3, start=-1), lambda cue: cue - 1),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), lambda cue: (0, cue)),
    "dict": (spaces.Dict({("cue", 0): spaces.Discrete(3)}), lambda cue: {("cue", 0): cue}),
}


class Match(gym.Env):
    """Each of five steps pays 1 for the action that matches the cue."""

    action_space = spaces.Discrete(3, start=-7)

    def __init__(self, shown="discrete", fatigue=0.0):
        self.observation_space, self.shown = SHOWN[shown][0], shown
        self.fatigue, self.tiredness = fatigue, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.tiredness = 0, self.tiredness if seed is None else 0.0
        return self._cue(), {}

    def step(self, action):
        assert action in self.action_space
        self.time, self.tiredness = self.time + 1, self.tiredness + self.fatigue
        reward = float(action + 7 == self.cue) - self.tiredness
        return self._cue(), reward, self.time == 5, False, {}

    def _cue(self):
        self.cue = int(self.np_random.integers(3))
        return SHOWN[self.shown][1](self.cue)


def some_policy(env, hidden=()):
    feedback = Feedback(env, hidden)
    feedback.action_space.seed(0)
    parameters = feedback.action_space.sample()
    feedback.reset(seed=0)
    for _ in range(30):
        if any(feedback.step(parameters)[2:4]):
            feedback.reset()
    return feedback.policy(parameters)


def batch_of(space, samples):
    return concatenate(space, samples, create_empty_array(space, len(samples)))


@pytest.mark.parametrize("shown", SHOWN)
def test_it_learns_discrete_actions_and_saves_them(shown, tmp_path):
    feedback = Feedback(Match(shown))
    agent = agents.DFOPlus.for_env(feedback, seed=0)
    policy = feedback.policy(perfenv.run(agent, feedback, 8000, seed=0).theta)
    policy.save(tmp_path / "policy.json")
    samples = [SHOWN[shown][1](cue) for cue in (2, 0, 1)]
    for own in (policy, FeedbackPolicy.load(tmp_path / "policy.json"), copy.deepcopy(policy)):
        assert [own(sample) for sample in samples] == [-5, -7, -6]
        assert {own.predict(samples[0])} == {(-5, None)}  # toy-text envs use an action as a key
        assert own.predict(batch_of(feedback.observation_space, samples))[0].tolist() == [
            -5,
            -7,
            -6,
        ]


def test_scores_beyond_the_box_of_the_bias_are_not_cut_off():
    policy = Feedback(Match("box")).policy([1, 1, 1, 1, 3, 2])
    assert policy(np.float32([2500])) == -6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("id", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_it_keeps_gymnasiums_contract_with_discrete_actions(id):
    check_env(Feedback(gym.make(id)), skip_render_check=True)


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2), spaces.Box(0, 3, (1,), int)]
)
def test_other_actions_are_refused(space):
    env = Match()
    env.action_space = space
    with pytest.raises(agents.UnsuitableError, match="Discrete or a Box of floats"):
        Feedback(env)


@pytest.mark.parametrize("name", CASES)
def test_predict_keeps_a_memory_for_each_copy_and_clears_it(name, tmp_path):
    env = CASES[name][0]()
    policy, samples = some_policy(env, CASES[name][1]), samples_of(env)
    policy.save(tmp_path / "before")
    state = alone = None
    twins = [copy.deepcopy(policy) for _ in range(2)]
    for step, pair in enumerate(zip(samples, samples[::-1], strict=True)):
        if step == 3:
            twins[1] = copy.deepcopy(policy)
        batch = batch_of(env.observation_space, pair)
        actions, state = policy.predict(batch, state, np.array([False, step == 3]))
        expected = [twin(sample) for twin, sample in zip(twins, pair, strict=True)]
        assert_array_equal(actions, expected, strict=True)
        action, alone = policy.predict(pair[0], alone)
        assert_array_equal(action, expected[0], strict=True)
    policy.save(tmp_path / "after")
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()


def test_predict_names_mistakes():
    policy = some_policy(make("Pricing"))
    state = policy.predict(np.ones((3, 5)))[1]
    for arguments, cause in [
        ((np.ones((2, 5)), state), "state must"),
        ((np.ones((3, 5)), state, [True]), "episode_start must"),
        ((np.ones((3, 4)),), "must have 5 numbers"),
        ((np.full(5, np.nan),), "finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            policy.predict(*arguments)
    for shown, sample in [("discrete", -2), ("discrete", 2), ("dict", {"cue": 0})]:
        with pytest.raises(ValueError, match="must be"):
            some_policy(Match(shown)).predict(sample)


@pytest.mark.filterwarnings("ignore:Evaluation environment")
@pytest.mark.parametrize("shown", ["discrete", "tuple", "dict"])
def test_sb3_evaluates_it(shown):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    from stable_baselines3.common.vec_env import DummyVecEnv

    copies = DummyVecEnv([lambda: Feedback(Match(shown))] * 3)
    weights = np.pad(np.eye(3), ((0, 0), (2 * (shown == "tuple"), 0)))
    (policy,) = copies.env_method("policy", np.append(np.zeros(3), weights), indices=0)
    for env in (Match(shown), DummyVecEnv([lambda: Match(shown)] * 3)):
        assert evaluation.evaluate_policy(policy, env, 6) == (5, 0)


def test_parameters_mean_the_same_in_every_copy_whatever_it_has_seen():
    copies = gym.vector.SyncVectorEnv([lambda: Feedback(gym.make("CartPole-v1"))] * 3)
    copies.reset(seed=0)
    copies.action_space.seed(0)
    for _ in range(200):
        copies.step(copies.action_space.sample())
    samples = np.random.default_rng(0).normal(0, 0.1, (200, 4))
    policies = copies.call("policy", [0, 0, 0, 0, 0, 0, 0.2, 0.3, 1, 1])
    first, *others = (list(map(policy, samples)) for policy in policies)
    assert others == [first, first]
    assert 50 < sum(first) < 150


def test_the_scale_is_that_of_random_actions():
    class Ending(Plain):
        def step(self, action):
            return np.array([100 + 10 * action[0, 0], 7]), 0.0, True, False, {}

    policy = Feedback(Ending(spaces.Box(0, 200, (2,), float))).policy([0] * 4 + [1, 0, 0, 1] * 2)
    deviation = 40 / 12**0.5  # of a uniform draw. The second feature has not varied.
    assert_allclose(policy([100 + deviation, 14])[0], [1, 1], atol=0.1)


def test_episodes_are_independent_only_if_reset_forgets():
    assert Feedback(Match()).problem.independent_episodes
    assert not Feedback(Match(fatigue=1e-4)).problem.independent_episodes


def test_only_independent_episodes_shorten_the_holds():
    def hold(fatigue, **options):
        return agents.SPSA.for_env(Feedback(Match(fatigue=fatigue)), **options).hold

    assert (hold(0), hold(0, batch=7), hold(1e-4), hold(0, mixing_rate=0.1)) == (2, 7, 88, 88)
    agent = agents.SPSA.for_env(Feedback(Match()))
    agent.objective = "step"
    assert agent.hold == hold(0, objective="step") == 15  # an episode's wait, and then ten steps


def test_one_learner_on_copies_gives_a_policy():
    copies = gym.vector.SyncVectorEnv([lambda: Feedback(Match())] * 4)
    parameters = perfenv.run(agents.DFOPlus.for_env(copies, seed=0), copies, 8000, seed=0).theta
    assert list(map(copies.call("policy", parameters)[3], [-1, 0, 1])) == [-7, -6, -5]


def test_a_study_seeks_the_return_with_discrete_actions():
    options = {"seeds": 1, "score_samples": 1000, "jobs": 1, "progress": False}
    study = perfenv.compare(Match, ["dfo-plus-feedback"], samples=4000, **options)
    assert study.frame.risk.iloc[-1] == -5


def test_a_table_of_probabilities_stays_one_in_both_engines(tmp_path):
    def run(engine):
        feedback = Feedback(make("Gridworld"), swing=3)
        agent = agents.DFOPlus.for_env(feedback, seed=0)
        return feedback, perfenv.run(agent, feedback, 600, seed=0, engine=engine).theta

    (feedback, parameters), (_, stepped) = run("compiled"), run("step")
    assert_array_equal(parameters, stepped)
    feedback.action_space.seed(0)
    feedback.policy(feedback.action_space.sample()).save(tmp_path / "policy.json")
    batch = batch_of(feedback.observation_space, samples_of(make("Gridworld")))
    tables = FeedbackPolicy.load(tmp_path / "policy.json").predict(batch)[0]
    assert tables.shape == (5, 9, 4)
    assert tables.min() == 0
    assert_allclose(tables.sum(axis=-1), 1)


def test_the_pilot_leaves_the_env_alone_and_needs_no_outer_wrapper():
    env = gym.Wrapper(Match())
    env.lock = threading.Lock()
    assert Feedback(env).problem.independent_episodes
    assert not hasattr(env.unwrapped, "time")


def test_the_return_is_sought_though_no_goal_has_been_reached_yet():
    assert Feedback(gym.make("MountainCar-v0")).problem.objective == "return"
    assert Feedback(gym.make("Pendulum-v1")).problem.objective is None


def test_a_key_that_json_cannot_hold_is_refused(tmp_path):
    policy = some_policy(Plain(spaces.Dict({b"key": spaces.Discrete(2)})))
    with pytest.raises(TypeError, match="use pickle"):
        policy.save(tmp_path / "policy.json")
