"""A simulated score is the long-run loss, within its error, or it is withheld."""

from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
from study_helpers import Level, Still, final

import perfenv
from perfenv.measure.long_run import Effort, long_run
from perfenv.measure.rollout import Rollout
from perfenv.problems import Queue
from perfenv.study.allowance import Allowance

compare = study_helpers.compare
OPEN_QUEUE = Queue(bounds=((2, 4), (7, 15)))


class Fading(Level):
    """Its loss starts at −50 and fades to 0, under noise with the correlation `echo`."""

    def __init__(self, lag, noise, echo=0.0):
        self.lag, self.noise, self.echo = lag, noise, echo

    def reset(self, *, seed=None, options=None):
        self.level, self.shock = -50.0, 0.0
        return super().reset(seed=seed)

    def loss(self, action):
        self.level -= self.level / self.lag
        self.shock = self.echo * self.shock + self.draw()
        return self.level + self.noise * self.shock

    def draw(self):
        return self.np_random.standard_normal()


class FadingGlobally(Fading):
    def draw(self):
        return np.random.standard_normal()  # noqa: NPY002


class FadingWithin(Fading):
    def reset(self, *, seed=None, options=None):
        self.simulator = SimpleNamespace(parts=[np.random.default_rng(seed)])
        return super().reset(seed=seed)

    def draw(self):
        return self.simulator.parts[0].standard_normal()


class Constant:
    def __init__(self, theta):
        self.theta = np.array(theta)

    def predict(self, observation, **memory):
        return np.tile(self.theta, (len(observation), 1)), None


def last_score(envs, actor, seed, settling=200, budget=6000, patience=10**6, **options):
    effort = Allowance(budget, 1, patience).take(0, settling)
    return long_run(Rollout(envs, actor, seed, **options), effort, seed)


def holds(score, truth):
    return abs(score.loss.value - truth) <= 1.96 * score.loss.error


@pytest.mark.parametrize("env", [Fading(3000, 0), Fading(3000, 100), FadingGlobally(3000, 100)])
def test_a_slow_env_is_waited_for(env):
    score = last_score([env], np.ones(1), seed=0)
    assert abs(score.loss.value) < 3 * score.loss.error + 1e-4
    assert score.early_bias > 5


@pytest.mark.parametrize("kind", [Fading, FadingWithin])
def test_a_drift_far_below_the_noise_is_seen(kind):
    """Over the first window the loss moves by 2.4, under noise of 100."""
    score = last_score([kind(10**5, 100)], np.ones(1), seed=0, patience=0)
    assert "had not settled" in score.withheld


@pytest.mark.slow
@pytest.mark.parametrize("echo", [0.0, 0.9])
def test_the_error_holds_the_truth_and_a_settled_env_is_never_refused(echo):
    scores = [last_score([Fading(5, 1, echo)], np.ones(1), seed) for seed in range(200)]
    assert not any(score.withheld for score in scores)
    assert 0.91 <= np.mean([holds(score, 0) for score in scores]) < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("service", [7.1, 5.6, 5.4, 5.3, 5.1])
def test_a_queue_near_its_limit_is_right_or_withheld(service):
    env, theta = perfenv.PerformativeEnv(OPEN_QUEUE), np.array([4.0, service])
    scores = [last_score([env], theta, seed, 10, 60_000, 4 * 10**6) for seed in range(30)]
    wrong = [not (score.withheld or holds(score, OPEN_QUEUE.risk(theta))) for score in scores]
    assert sum(wrong) <= 4
    assert service < 5.5 or not any(score.withheld for score in scores)


@pytest.mark.parametrize("service", [5.3, 5.1])
def test_so_is_a_constant_policy_on_many_chains(service):
    envs = [perfenv.PerformativeEnv(OPEN_QUEUE) for _ in range(8)]
    rollout = Rollout(envs, Constant([4.0, service]), 0)
    assert long_run(rollout, Effort(10, 100, 800, 4000), 0).withheld


@dataclass(frozen=True)
class TwoParts(perfenv.Problem):
    """The declared rate is that of the fast part alone. The risk is θ² − 3.5."""

    slow_rate: float = 5e-4
    mixing_rate: float = 0.5
    theta0: tuple = (0.0,)
    bounds: tuple = (-1.0, 1.0)

    def initial_state(self, rng):
        return np.array([0.0, -30.0])

    def transition(self, state, theta, rng):
        return state + np.array([0.5, self.slow_rate]) * ([theta[0], -3.5] - state)

    def loss(self, theta, sample):
        return sample[0] ** 2 + sample[1]


def test_a_study_shows_no_score_from_before_the_slow_part_settles(compare):
    risks = compare([Still], env=TwoParts, seeds=1).frame.risk
    assert risks.iloc[-1] == pytest.approx(-3.5, abs=1e-3)
    assert list(risks.dropna()) == pytest.approx([-3.5] * risks.count(), abs=1e-3)


def test_earlier_scores_are_withdrawn_when_the_last_finds_a_drift(compare):
    frame = compare([Still], env=lambda: Fading(3000, 100), seeds=1).frame
    assert (abs(frame.risk.dropna()) < 4 * frame.risk_se.dropna()).all()
    assert np.isfinite(frame.risk.iloc[-1])


@pytest.mark.slow
def test_a_policy_whose_statistics_wander_is_scored_all_the_same(compare):
    study = compare(["cma-feedback"], samples=1e5, seeds=5)
    assert np.isfinite(final(study).risk).all()


def test_a_metric_that_never_settles_is_left_out():
    class Counting(Level):
        count = 0

        def step(self, action):
            self.count += 1
            return *super().step(action)[:4], {"served": self.count, "open": 1.0}

    score = long_run(Rollout([Counting()], np.ones(1), 0), Effort(10, 10, 500, 2000), 0, 500)
    assert (score.loss.value, score.metrics["open"]) == (1, 1)
    assert np.isnan(score.metrics["served"])


def test_a_time_limit_is_scored_in_whole_episodes(compare):
    limited = gym.wrappers.TimeLimit(Fading(20, 0), 70)
    truth = np.mean(-50 * 0.95 ** np.arange(1, 71))
    risks = compare([Still], env=limited, seeds=1).frame.risk.dropna()
    assert len(risks) > 3
    assert list(risks) == pytest.approx([truth] * len(risks))


def test_so_is_one_that_outlasts_the_trial(compare):
    limited = gym.wrappers.TimeLimit(Fading(1000, 0), 2600)
    truth = np.mean(-50 * 0.999 ** np.arange(1, 2601))
    assert final(compare([Still], env=limited, seeds=1)).risk.item() == pytest.approx(truth)


def test_an_unsettled_run_is_not_a_failure(compare, monkeypatch):
    monkeypatch.setattr("perfenv.study.scoring.patience", lambda *_: 0)
    study = compare([Still], env=lambda: Fading(10**6, 0), seeds=1, score_samples=1000)
    assert study.frame.risk.isna().all()
    assert (final(study).status == "ok").all()
    assert study.ranking["rank"].isna().all()
    assert "had not settled" in str(study)
