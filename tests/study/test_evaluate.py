"""`evaluate` gives the risk of any recommendation with an honest range, and disturbs nothing."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from episodic_envs import Churn
from helpers import Recording, agent_for, make
from study_helpers import Level

import perfenv
from perfenv import evaluate
from perfenv.core.generators import global_states
from perfenv.measure.simulation import interval, mean_of_series, skewness_of_mean
from perfenv.problems import Pricing

THETA = [5.0] * 5


def is_near(score, truth):
    """Within twice the range, and so beyond chance, while the range is narrow."""
    low, high = score.interval
    return abs(score.risk - truth) <= high - low < 0.5 * abs(truth)


class Constant:
    def __init__(self, action):
        self.action = action

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.array([self.action] * len(observation)), None


class Asking:
    def __init__(self):
        self.asked = 0

    def ask(self):
        self.asked += 1
        return THETA

    def tell(self, reward, sample):
        pass


class Boasting(Pricing):
    compiled = False

    def risk(self, theta):
        return -1e9


def test_it_simulates_and_does_not_read_the_risk():
    score = evaluate(THETA, perfenv.PerformativeEnv(Boasting()), 5000)
    assert is_near(score, Pricing().risk(THETA))


def test_every_form_of_one_recommendation_gets_one_score():
    env, asking = gym.make("perfenv/Pricing-v0"), Asking()
    forms = [np.array(THETA), agent_for("keep", env, theta0=THETA), asking, Constant(THETA)]
    score = evaluate(THETA, env, 2000)
    assert [evaluate(form, env, 2000) for form in forms] == [score] * 4
    assert evaluate(THETA, gym.make_vec("perfenv/Pricing-v0", 2), 2000) == score
    assert evaluate(THETA, env, 2000, seed=1).risk != score.risk
    assert (asking.asked, env.unwrapped.has_reset) == (0, False)


class Global(Level):
    def loss(self, action):
        return action[0] ** 2 + np.random.standard_normal()  # noqa: NPY002


@pytest.mark.parametrize(
    "make_env",
    [lambda: make("Pricing"), lambda: perfenv.Feedback(make("Pricing")), Churn, Global],
)
def test_calling_it_from_a_callback_changes_no_number(make_env):
    outcomes = []
    for scoring in (False, True):
        np.random.seed(0)  # noqa: NPY002
        agent = agent_for("dfo", env := make_env())
        callback = (lambda _: evaluate(agent, env, 500)) if scoring else None  # noqa: B023
        result = perfenv.run(agent, env, 400, seed=0, every=150, callback=callback)
        outcomes.append(pickle.dumps([result.thetas, result.mean_loss, global_states()]))
    assert outcomes[0] == outcomes[1]


def test_wrappers_count_and_metrics_pass_through_them():
    env, theta = make("Queue"), [4.0, 10.0]
    inner = Recording(gym.wrappers.TransformReward(env, lambda reward: 2 * reward))
    wrapped = gym.wrappers.RecordEpisodeStatistics(perfenv.Episodes(inner, 100))
    score, arrivals = evaluate(theta, wrapped, 20_000), 10 / (1 + np.exp(-0.1))
    assert is_near(score, 2 * env.unwrapped.problem.risk(theta))
    assert score.metrics == {"wait": pytest.approx(arrivals / 10 / (10 - arrivals), rel=0.2)}
    assert (inner.actions, inner.resets) == ([], 0)


def test_episodes_are_scored_by_their_return_or_as_the_agent_sought():
    score = evaluate([3.0], Churn(), 20_000)
    assert (score.objective, is_near(score, -Churn.mean_return([3.0]))) == ("return", True)
    agent = agent_for("keep", Churn(), theta0=[3.0], objective="step")
    assert evaluate(agent, Churn(), 2000).risk == pytest.approx(-3)
    assert evaluate([3.0], Churn(), 2000, objective="step").risk == pytest.approx(-3)


def test_a_termination_that_only_this_theta_meets_makes_it_the_return():
    class Goal(Churn):
        leaving = staticmethod(lambda price: 0.1 * (price == 2))

    assert is_near(evaluate([2.0], Goal(), 5000), -20)


def test_discrete_actions_take_a_policy_and_seek_the_return():
    score = evaluate(Constant(1), gym.make("MountainCar-v0"), 100)
    assert (score.risk, score.objective) == (200, "return")
    with pytest.raises(ValueError, match="give a policy"):
        evaluate([1], gym.make("MountainCar-v0"))


def test_feedback_parameters_and_their_policy_score_alike():
    env = perfenv.Feedback(inner := make("Pricing"))
    parameters = np.append(THETA, np.zeros(25))
    for actor, on in [(parameters, env), (env.policy(parameters), inner)]:
        assert is_near(evaluate(actor, on, 5000), Pricing().risk(THETA))


def test_an_sb3_model_is_scored_in_the_envs_own_units(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.monitor import Monitor

    env = make("Pricing")
    model = PPO("MlpPolicy", wrapped := perfenv.PolicyWrapper(env, blind=True), seed=0)
    policy = perfenv.Policy(model)
    theta = policy.predict(env.reset(seed=0)[0])[0]
    pairs = [
        (model, env),
        (policy, Monitor(env, str(tmp_path))),
        (model, wrapped),
        (model, model.get_env()),
    ]
    risks = [evaluate(*pair, 500).risk for pair in pairs]
    assert risks == pytest.approx([evaluate(theta, env, 500).risk] * 4, rel=1e-3)


def test_a_world_that_changes_is_scored_as_it_stands():
    env = make("Pricing", changes=[{"at": 100, "fields": {"sensitivity": 1.0}}])
    assert is_near(evaluate(THETA, env), Pricing().risk(THETA))
    perfenv.run(agent_for("keep", env), env, 101)
    assert is_near(evaluate(THETA, env), Pricing(sensitivity=1.0).risk(THETA))
    with pytest.raises(ValueError, match="has changes"):
        evaluate(THETA, Recording(env))


def test_theta_keeps_its_shape():
    class Table(Level):
        action_space = gym.spaces.Box(0, 9, (2, 3), np.float32)

        def loss(self, action):
            return action[1, 0]

    table = np.arange(6).reshape(2, 3)
    assert evaluate(table.tolist(), Table(), 100).interval == pytest.approx((3, 3))
    with pytest.raises(ValueError, match=r"shape of an action, \(2, 3\)"):
        evaluate(table.T, Table())


def test_a_budget_too_short_for_the_lag_is_raised_or_refused():
    score = evaluate(THETA, make("Pricing", mixing_rate=0.001), 100)
    assert score.samples >= 40_000
    with pytest.raises(ValueError, match="100,000,000 steps to settle"):
        evaluate(THETA, make("Pricing", mixing_rate=1e-7))


def test_a_loss_that_never_settles_is_refused(monkeypatch):
    monkeypatch.setattr("perfenv.study.scoring.patience", lambda *_: 0)
    with pytest.raises(ValueError, match=r"had not settled.*raise samples"):
        evaluate([2.0, 4.0], make("Queue", bounds=((2, 4), (7, 15))), 2000)


def test_a_rare_event_is_not_taken_for_none():
    class Rare(Level):
        def loss(self, action):
            return -100.0 * (self.np_random.random() < 0.002)

    scores = [evaluate([1.0], Rare(), 100, seed) for seed in range(8)]
    assert all(score.risk < 0 for score in scores)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_range_holds_a_skewed_mean_where_students_does_not(sign):
    truth, held = sign * np.exp(2), []
    for series in sign * np.random.default_rng(1).lognormal(0, 2, (600, 500)):
        estimate = mean_of_series(series, 10)
        ranges = interval(estimate, skewness_of_mean(series)), interval(estimate, 0)
        held.append([low < truth < high for low, high in ranges])
    ours, students = np.mean(held, axis=0)
    assert students < 0.88 < 0.92 < ours < 0.98


def test_the_range_holds_the_risk_at_a_small_budget():
    env = make("Pricing", mixing_rate=0.02)
    ends = np.array([evaluate(THETA, env, 1000, seed).interval for seed in range(150)])
    risk = Pricing(mixing_rate=0.02).risk(THETA)
    assert 0.9 <= np.mean((ends[:, 0] < risk) & (risk < ends[:, 1])) < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "dfo"}, "agent must be"),
        ({"agent": Asking}, "not the class"),
        ({"agent": [99.0] * 5}, "lie in"),
        ({"agent": [np.nan] * 5}, "finite"),
        ({"env": "perfenv/Pricing-v0"}, "not an id"),
        ({"samples": 1e9}, "samples must"),
        ({"objective": "return"}, "never ends"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(**{"agent": THETA, "env": make("Pricing")} | options)


def test_a_vector_env_is_refused_if_one_copy_cannot_stand_for_it():
    envs = gym.make_vec("perfenv/Pricing-v0", 2)
    with pytest.raises(ValueError, match="would lack ClipReward"):
        evaluate(THETA, gym.wrappers.vector.ClipReward(envs, 0, 1))
    unlike = [lambda: make("Pricing"), lambda: make("Pricing", sensitivity=1.0)]
    with pytest.raises(ValueError, match="differ"):
        evaluate(THETA, gym.vector.SyncVectorEnv(unlike))
