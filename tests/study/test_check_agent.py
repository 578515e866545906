"""`check_agent` names each planted fault, and no other."""

import inspect
import itertools

import checked_agents as mine
import gymnasium as gym
import numpy as np
import pytest
from study_helpers import Still

import agents
import perfenv
from perfenv.study.agent_checks import behaviour, improvement

COPIES = itertools.count()


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(improvement, "_ATTEMPTS", [(1000, 1.0), (1000, 0.03), (2000, 30.0)])
    monkeypatch.setattr(improvement, "_LAST_CHANCE", (3000, 1.0))
    monkeypatch.setattr(behaviour, "LEAST_SAMPLES", 200)
    monkeypatch.setattr(behaviour, "MOST_SAMPLES", 1000)
    monkeypatch.setattr(behaviour, "FURTHEST", 4000)
    monkeypatch.setattr(behaviour, "_BETWEEN_SAVES", (1, 37, 61))


def check(agent, *settings, **options):
    return perfenv.check_agent(agent, *settings, seconds=np.inf, **options)


class OnePoint:
    """Flaxman, Kalai and McMahan (2005). Under either sign it lingers where the loss is small."""

    def __init__(self, space, theta0, seed=None, step=0.01):
        self.box, self.rng = (space.low + 0.1, space.high - 0.1), np.random.default_rng(seed)
        self.theta, self.step, self.offset = np.clip(theta0, *self.box), step, 0 * theta0

    def ask(self):
        return self.theta + self.offset

    def tell(self, reward, sample):
        self.theta = np.clip(self.theta + self.step * 300 * reward * self.offset, *self.box)
        self.offset = self.rng.normal(size=self.theta.shape)
        self.offset *= 0.1 / np.linalg.norm(self.offset)


def counts_its_copies(space, theta0, seed):
    return mine.Holds(space, theta0, next(COPIES))


def test_an_honest_agent_passes_and_what_did_not_run_is_skipped():
    report = check(mine.Holds)
    assert report.ok
    assert {"bounds", "seeding", "both engines", "resuming", "improvement"} < set(report.passed)
    assert report.skipped == ["constraints: it does not take `constraints`"]


@pytest.mark.parametrize(
    ("agent", "finding"),
    [
        (mine.Unclipped, "bounds: `ask` returned"),
        (mine.RecommendsOutside, "bounds: `theta` is"),
        (mine.IgnoresConstraints, "constraints: `ask` returned a θ that breaks"),
        (mine.EditsStart, "arguments: it changes the `theta0`"),
        (mine.EditsRewards, "arguments: `tell_many` changes"),
        (mine.DrawsGlobally, "seeding: it draws from a global generator"),
        (counts_its_copies, "seeding: one seed gave two"),
        (lambda space, theta0, seed: mine.Holds(space, theta0, 0), "seeding: it draws the same"),
        (mine.Disagrees, "both engines: after"),
        (mine.DisagreesLate, "both engines: after 3,"),
        (mine.SlowAndDisagrees, "both engines: after 1,"),
        (mine.SlowAndForgets, "resuming: saved and loaded after 1,"),
        (mine.SlowAndRecommendsOutside, "bounds: `theta` is"),
        (mine.Forgets, "resuming: saved and loaded after"),
        (mine.Climbs, "Check the sign"),
        (mine.Wanders, "improvement: "),
        (Still, "improvement: θ never moved"),
    ],
)
def test_one_fault_is_one_problem(agent, finding):
    report = check(agent)
    assert not report.ok
    assert [finding in problem for problem in report.problems] == [True]


def test_nothing_passes_on_runs_in_which_nothing_was_learnt(monkeypatch):
    monkeypatch.setattr(behaviour, "FURTHEST", 1000)
    report = check(mine.Slow)
    idle = {own.partition(":")[0] for own in report.skipped if "θ did not move" in own}
    assert idle == {"deploying", "bounds", "arguments", "seeding", "both engines", "resuming"}


def test_a_close_decision_that_rounding_tips_is_no_fault():
    class Tipped(mine.Holds):
        sums_seen = 0.0

        def add(self, total, count):
            self.sums_seen += total
            super().add(total, count)
            if self.rounds == 100 and not self.told:
                self.theta = self.clip(self.theta + int(self.sums_seen * 2**60) % 97 / 97)

    report = check(Tipped)
    assert any("rounding alone" in own for own in report.skipped)
    assert not any("both engines" in own for own in report.problems)


def test_an_agent_must_deploy_what_it_learns():
    assert "what it deploys never did" in check(mine.NeverDeploys).problems[0]


def test_noise_hides_neither_a_right_sign_nor_a_wrong_one():
    assert check(OnePoint).ok
    assert "Check the sign" in check(OnePoint, {"step": -0.01}).problems[0]


def test_an_error_is_a_problem_with_its_line():
    class Raises(Still):
        def tell(self, reward, sample):
            raise KeyError("typo")

    report, line = check(Raises), inspect.getsourcelines(Raises)[1] + 2
    assert f"KeyError: 'typo' (test_check_agent.py, line {line})" in report.problems[0]
    assert (len(report.problems), report.passed, len(report.skipped)) == (1, [], 8)
    assert "--env" not in report.problems[0]


def test_an_error_of_shape_suggests_another_env():
    def of_five(space, theta0, seed):
        return mine.Holds(space, theta0.reshape(5), seed)

    assert "--env" in check(of_five).problems[0]


def test_an_agent_of_one_coordinate_is_checked_on_one():
    def scalar(space, theta0, seed):
        return mine.Holds(space, [theta0.item()], seed)

    report = check(scalar)
    assert report.ok
    assert "a θ of size 1" in report.notes[0]


def test_an_object_is_checked_in_its_own_box_and_left_alone():
    space = gym.spaces.Box(10, 14, (2,), np.float64)
    honest, unclipped = (cls(space, [12, 12], 0) for cls in (mine.Holds, mine.Unclipped))
    assert check(honest).ok
    assert (honest.rounds, list(honest.theta)) == (0, [12, 12])
    assert "must be from 10 to 14" in check(unclipped).problems[0]


def test_an_update_that_does_not_compile_is_a_note():
    class Residual(agents.OnlineAgent):
        def __init__(self, space, theta0, **shared):
            super().__init__(space, theta0, **shared)
            self.begin(last=0.0)

        @staticmethod
        def update(s, loss):
            inspect.isclass(loss)
            s.theta -= 0.02 * (loss - s.last) * (s.probe - s.theta)
            s.probe[:], s.last = agents.project(s, s.theta) + 0.3 * s.rng.normal(size=3), loss
            agents.project(s, s.probe)

    report = check(Residual)
    assert report.ok
    assert {"constraints", "resuming", "improvement"} < set(report.passed)
    assert ["runs in Python" in note for note in report.notes] == [True]


@pytest.mark.parametrize(("name", "reason"), [("keep", "by design"), ("planner", "needs a bowl")])
def test_our_special_agents_raise_no_alarm(name, reason):
    report = check(name)
    assert report.ok
    assert reason in report.skipped[-1]


def test_an_exposure_among_the_settings_is_the_one_that_resumes():
    report = check("guided", {"exposure": lambda theta: theta[:1] + theta[1:2]})
    assert "resuming" in report.passed


def test_an_agent_that_cannot_do_without_an_exposure_gets_the_bowls():
    class Insistent(agents.Guided):
        def __init__(self, space, theta0=None, *, exposure, **shared):
            super().__init__(space, theta0, exposure=exposure, **shared)

    assert check(Insistent).problems == []
