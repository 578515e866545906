"""Where episodes terminate, every agent seeks the return: in `run`, in a loop and in a study."""

import copy
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from episodic_envs import Churn

import agents
import perfenv
from perfenv.study import comparison

OF_REWARDS = [name for name, (cls, _) in agents.STUDY_NAMES.items() if cls.needs == "reward"]


def build(name, env, **options):
    cls, implied = agents.STUDY_NAMES[name]
    return cls.for_env(env, seed=0, **implied | options)


def loop(agent, env, steps):
    for _ in range(steps):
        sample, reward, terminated, truncated, _ = env.step(agent.ask())
        agent.tell(reward, sample, terminated, truncated)
        if terminated or truncated:
            env.reset()


class Cycling:
    """A user's agent, which knows nothing of episodes. It gives another θ at each `ask`."""

    def __init__(self):
        self.asked, self.told = [], []
        self.note = self._note

    def ask(self):
        self.asked.append(1.0 + len(self.asked) % 9)
        return np.array(self.asked[-1:])

    def tell(self, reward, sample):
        self.note(reward)

    def _note(self, reward):
        self.told.append(reward)


class Fixed:
    def __init__(self, space, theta0, seed, price):
        self.theta = np.array([price])

    def ask(self):
        return self.theta

    def tell(self, reward, sample):
        pass


class Countdown(Churn):
    """An episode lasts as many steps as its first price, so it returns that price's square."""

    def reset(self, *, seed=None, options=None):
        self.left = None
        return super().reset(seed=seed)

    def step(self, action):
        self.left = (self.left or round(action[0])) - 1
        return np.zeros(1), action[0], not self.left, False, {}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "write_outputs", lambda study: None)
    return lambda *given, **options: perfenv.compare(
        *given, seeds=1, jobs=1, out=tmp_path, progress=False, **options
    )


@pytest.mark.parametrize("name", OF_REWARDS)
def test_each_agent_learns_what_it_would_if_told_one_return_an_episode(name, tmp_path):
    env, by_hand = Churn(), build(name, Churn(), objective="step")
    env.reset(seed=1)
    while env.steps < 4000:
        theta, total, ended = by_hand.ask(), 0.0, False
        while not ended:
            _, reward, ended, _, _ = env.step(theta)
            total += reward
        by_hand.tell(total)
    steps = env.steps

    env = Churn()
    ran = build(name, env)
    assert perfenv.run(ran, env, steps, seed=1, objective="return").objective == "return"
    assert env.steps == steps

    env = Churn()
    looped = build(name, env, objective="return")
    env.reset(seed=1)
    loop(looped, env, 2001)
    looped.save(tmp_path / "agent.npz")
    looped = agents.load(tmp_path / "agent.npz")
    loop(looped, env, steps - 2001)
    for agent in (ran, looped):
        assert (agent.samples, agent.ask(), agent.theta) == (
            by_hand.samples,
            by_hand.ask(),
            by_hand.theta,
        )


@pytest.mark.parametrize("name", OF_REWARDS)
def test_by_default_each_agent_starts_again_at_the_first_termination(name):
    env = Churn()
    agent = build(name, env)
    env.reset(seed=0)
    while agent.objective is None:
        loop(agent, env, 1)
    assert env.steps > 1
    twin_env, twin = copy.deepcopy(env), build(name, env, objective="return")
    loop(agent, env, 3000)
    loop(twin, twin_env, 3000)
    assert (agent.samples, agent.ask()) == (twin.samples, twin.ask())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dfo-plus", "auto", "thrifty", "spsa", "cma"])
def test_the_price_found_has_nearly_the_best_return(name):
    """It is 49.7 at the start, 64.5 at best, and 31.2 where a step pays most."""
    found = [perfenv.run(build(name, env := Churn()), env, 1e5, seed=seed) for seed in range(3)]
    assert np.median([Churn.mean_return(result.theta) for result in found]) > 58


@pytest.mark.parametrize("name", OF_REWARDS)
def test_a_loop_that_gives_no_endings_learns_the_same(name):
    env = Churn()
    env.lock = threading.Lock()
    agent, told = build(name, env), build(name, Churn())
    env.reset(seed=0)
    for _ in range(3000):
        sample, reward, terminated, _, _ = env.step(agent.ask())
        agent.tell(reward, sample)
        if terminated:
            env.reset()
    perfenv.run(told, Churn(), 3000, seed=0)
    assert (agent.objective, agent.samples, agent.ask()) == ("return", told.samples, told.ask())
    assert env.steps == 3000
    with pytest.raises(ValueError, match="terminated, truncated"):
        agent.tell(1.0)  # with no step before it


def test_a_watched_env_copies_as_itself_and_is_left_as_it_was():
    env = Churn()
    agent = build("keep", env)
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        twin.step(np.ones(1))
        assert (twin.steps, env.steps) == (1, 0)
    assert b"agents" not in pickle.dumps(env)
    perfenv.run(agent, env, 1, seed=0)
    assert "step" not in vars(env)


def test_an_agent_keeps_its_objective_and_what_its_user_gave_it():
    agent = build("dfo", env := Churn())
    agent.name = "mine"
    perfenv.run(agent, env, 200, seed=0)
    assert (agent.objective, agent.name) == ("return", "mine")
    with pytest.raises(ValueError, match="cannot change it"):
        perfenv.run(agent, env, 1, objective="step")


def test_a_subclass_with_a_short_tell_gets_returns():
    class Noting(agents.Keep):
        def tell(self, reward, sample):
            self.rewards = [*getattr(self, "rewards", []), reward]
            super().tell(reward, sample)

    agent = Noting.for_env(env := Countdown(), theta0=[4.0])
    perfenv.run(agent, env, 10, seed=0)
    perfenv.run(agent, env, 6)
    assert (agent.rewards, agent.samples) == ([16, 16, 16], 3)


def test_the_reward_of_a_step_can_be_asked_for():
    env = Churn()
    result = perfenv.run(build("dfo-plus", env), env, 20_000, seed=0, objective="step")
    assert result.objective == "step"
    assert result.theta[0] > 9.5


def test_a_users_agent_is_asked_and_told_once_an_episode_across_runs():
    agent, env = Cycling(), Countdown()
    told = agent.told
    agent.ask()  # so that the first episode has two steps, with two prices
    perfenv.run(agent, env, 40, seed=0)
    result = perfenv.run(agent, env, 61)
    assert len(told) > 15
    assert agent.told == [price**2 for price in agent.asked[1 : 1 + len(agent.told)]]
    assert result.objective == "return"


def test_the_loss_paid_is_that_of_an_episode():
    result = perfenv.run(Fixed(None, None, 0, 4.0), Countdown(), 10, seed=0)
    assert np.isnan(result.mean_loss[result.samples < 4]).all()
    assert (result.mean_loss[result.samples >= 4] == -16).all()


def test_truncation_alone_leaves_the_reward_of_a_step():
    agent = Cycling()
    env = gym.make("perfenv/Quartic-v0", bounds=(0, 10), max_episode_steps=5)
    assert perfenv.run(agent, env, 20, seed=0).objective == "step"
    assert len(agent.told) == 20


def test_what_cannot_start_again_is_refused():
    class Late(Churn):
        def leaving(self, price):
            return self.steps > 10_100

    with pytest.raises(ValueError, match=r'10,100 single steps.*objective="return"'):
        perfenv.run(build("keep", Late()), Late(), 11_000, seed=0)
    locked = Fixed(None, None, 0, 4.0)
    locked.lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot start again"):
        perfenv.run(locked, Countdown(), 10, seed=0)
    assert perfenv.run(locked, Countdown(), 10, seed=0, objective="return").mean_loss[-1] == -16


def test_an_endless_env_has_no_return(compare):
    env = gym.make("perfenv/Quartic-v0")
    with pytest.raises(ValueError, match="never ends"):
        perfenv.run(build("keep", env), env, 10, objective="return")
    with pytest.raises(ValueError, match="never ends"):
        compare("perfenv/Quartic-v0", ["keep"], samples=10, objective="return")


def test_an_agent_of_single_samples_is_refused(compare):
    def loss(theta, sample):
        return -theta[0]

    with pytest.raises(agents.UnsuitableError, match="cannot seek the return"):
        perfenv.run(build("rrm", Churn(), loss=loss), Churn(), 200, seed=0)
    with pytest.raises(ValueError, match="cannot seek the return"):
        compare(Churn, [{"name": "rrm", "settings": {"loss": loss}}], samples=200)


@pytest.mark.parametrize("objective", [None, "step"])
def test_a_study_scores_what_is_sought(compare, objective):
    entries = [{"name": Fixed, "sweep": {"price": [2.58, 10.0]}}]
    study = compare(Churn, entries, samples=100, score_samples=40_000, objective=objective)
    last = study.frame[study.frame.samples == 100].set_index("price")
    for price, row in last.iterrows():
        truth = -price if objective else -Churn.mean_return([price])
        assert row.risk == pytest.approx(truth, abs=3 * row.risk_se + 1e-9)
        assert row.risk_se < 4
    assert study.ranking.agent[0].endswith("10.0" if objective else "2.58")


def test_feedback_seeks_the_return():
    env = perfenv.Feedback(Churn())
    theta = perfenv.run(build("dfo-plus", env), env, 40_000, seed=0).theta
    assert Churn.mean_return(theta) > 58


def test_episodes_of_one_step_in_the_trial_may_be_longer_elsewhere(compare):
    class Narrow(Churn):
        def leaving(self, price):
            return 0.25 if price == 2.0 else 1.0

    study = compare(Narrow, [{"name": Fixed, "sweep": {"price": [2.0, 5.0]}}], samples=1)
    assert list(study.ranking.risk) == pytest.approx([-8, -5], abs=0.5)


def test_a_termination_that_the_trial_missed_fails_the_run(compare):
    class Late(Churn):
        def leaving(self, price):
            return self.steps == 3000

    study = compare(Late, ["keep"], samples=4000)
    assert 'objective="return"' in study.failures.error.iloc[0]


def test_an_episode_that_never_ends_gets_no_score(compare, monkeypatch):
    monkeypatch.setattr("perfenv.study.scoring.patience", lambda *_: 0)

    class Safe(Churn):
        def leaving(self, price):
            return 0.1 * (price > 6)

    study = compare(Safe, [{"name": Fixed, "settings": {"price": 2.0}}], samples=1, score_samples=9)
    assert study.frame.risk.isna().all()
    assert "too few of its episodes ended" in str(study)
