import itertools
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box

import agents
import perfenv
from agents.base import oracle
from agents.base.region import Region
from perfenv.core.errors import SlowDifferencesWarning
from perfenv.study.agent_specs.model import _warning_once


@dataclass(frozen=True)
class Wide(perfenv.Problem):
    mixing_rate: float = 1.0
    theta0: tuple[float, ...] = (1.0,) * 201
    bounds = (-2.0, 2.0)

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return rng.normal(size=1)

    def loss(self, theta, sample):
        return theta @ theta + sample[0]

    def risk(self, theta):
        return theta @ theta


@dataclass(frozen=True)
class WithGradient(Wide):
    def loss_gradient(self, theta, sample):
        return 2 * theta


def cautions(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
    return [own for own in caught if own.category is SlowDifferencesWarning]


@pytest.mark.parametrize("kind", [agents.GreedySGD, agents.RepeatedRiskMinimization, agents.PerfGD])
def test_an_agent_gives_the_cost_and_the_remedy_when_it_is_made(kind):
    (caution,) = cautions(lambda: kind.for_env(perfenv.PerformativeEnv(Wide())))
    assert caution.filename == __file__
    for words in ("402 times for each sample", "`loss_gradient`", "`autograd = True`"):
        assert words in str(caution.message)


@pytest.mark.parametrize(
    ("kind", "problem", "count"),
    [
        (agents.GreedySGD, Wide(), 1),
        (agents.GreedySGD, Wide(theta0=np.ones(200)), 0),
        (agents.GreedySGD, Wide(bounds=(1.0, [1.0] * 199 + [2.0] * 2)), 0),
        (agents.GreedySGD, WithGradient(), 0),
        (agents.TwoPointSameSample, Wide(), 0),
    ],
)
def test_only_many_differences_earn_a_warning(kind, problem, count, monkeypatch):
    monkeypatch.setattr(oracle, "time", SimpleNamespace(thread_time=lambda: 0.0))
    env = perfenv.PerformativeEnv(problem)
    assert len(cautions(lambda: perfenv.run(kind.for_env(env, seed=0), env, 3, seed=0))) == count


@pytest.mark.parametrize(("seconds", "count"), [([0.2] * 12, 1), ([9.0] + [0.01] * 11, 0)])
def test_a_costly_loss_earns_one_at_any_size(seconds, count, monkeypatch):
    spent, space = [], Box(-1, 1, (2,), float)
    monkeypatch.setattr(oracle, "time", SimpleNamespace(thread_time=lambda: sum(spent)))
    own = oracle.Oracle(
        Region(space, None, None), lambda theta, z: spent.append(seconds[len(spent)]) or 0.0, None
    )
    found = cautions(lambda: [own.gradient(np.zeros(2), np.zeros((1, 1))) for _ in range(3)])
    assert len(found) == count


def test_a_study_warns_once(tmp_path, monkeypatch):
    monkeypatch.setattr("perfenv.study.comparison.write_outputs", lambda study: None)  # slow
    options = {"samples": 3, "seeds": 2, "jobs": 1, "out": tmp_path, "progress": False}
    assert len(cautions(lambda: perfenv.compare(Wide, ["sgd-gd", "lazy-sgd"], **options))) == 1


def test_a_study_warns_once_of_a_costly_loss(tmp_path, monkeypatch):
    monkeypatch.setattr("perfenv.study.comparison.write_outputs", lambda study: None)
    monkeypatch.setattr(oracle, "time", SimpleNamespace(thread_time=itertools.count().__next__))
    options = {"samples": 3, "seeds": 2, "jobs": 1, "out": tmp_path, "progress": False}
    problem = Wide(theta0=(1.0, 1.0))
    (caution,) = cautions(lambda: perfenv.compare(problem, ["sgd-gd", "lazy-sgd"], **options))
    assert "4 times for each sample" in str(caution.message)


def test_a_study_leaves_other_warnings_alone():
    with warnings.catch_warnings(record=True, action="always") as caught, _warning_once(Wide()):
        for category in (UserWarning, SlowDifferencesWarning) * 2:
            warnings.warn("again", category, stacklevel=1)
    assert [own.category for own in caught] == [UserWarning, SlowDifferencesWarning, UserWarning]


@dataclass(frozen=True)
class LongSample(WithGradient):
    def initial_state(self, rng):
        return np.zeros(300)

    def transition(self, state, theta, rng):
        return rng.normal(size=300)


def test_perfgd_warns_once_of_hundreds_of_shifts_in_python():
    env = perfenv.PerformativeEnv(LongSample())
    (caution,) = cautions(lambda: agents.PerfGD.for_env(env))
    assert "402 times for each sample" in str(caution.message)
    agent = agents.PerfGD(env.action_space, loss=Wide().loss, loss_gradient=np.add, batch=1, wait=0)
    assert len(cautions(lambda: [agent.tell(0.0, agent.ask()) for _ in range(3)])) == 1
    assert not cautions(lambda: agents.PerfGD.for_env(perfenv.PerformativeEnv(WithGradient())))
