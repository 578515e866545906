"""Envs and agents that were not written for perfenv."""

import collections
import random
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
from helpers import make
from study_helpers import Level, Still, final

import perfenv

compare = study_helpers.compare
COUNTS = collections.Counter()
NOISES = {
    "numpy": lambda env: np.random.normal(),  # noqa: NPY002
    "python": lambda env: random.gauss(),
    "space": lambda env: env.observation_space.sample()[0],
}


class Noisy(Level):
    def __init__(self, noise):
        self.noise = noise

    def loss(self, action):
        return self.noise(self)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_global_generators_and_spaces_are_seeded(compare, tmp_path, noise):
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    first, again, less_scored = (
        compare([Still], env=Noisy(noise), out=tmp_path / str(i), score_samples=budget).frame
        for i, budget in enumerate((1000, 1000, 600))
    )
    assert first.equals(again)
    assert first.mean_loss.equals(less_scored.mean_loss)
    assert first.mean_loss.nunique() == len(first)  # and the seeds differ
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_an_env_drawn_at_random_is_scored_as_it_is_run(compare):
    class Drawn(Level):
        def __init__(self):
            self.level = random.random()

    frame = compare([Still], env=Drawn, score_samples=600).frame.dropna(subset="risk")
    assert list(frame.risk) == pytest.approx(list(frame.mean_loss))


def test_what_cannot_be_seeded_is_refused_or_named(compare, tmp_path):
    with pytest.raises(ValueError, match="two different runs under one seed"):
        compare([Still], env=Noisy(lambda env: np.random.default_rng().normal()))
    assert not (tmp_path / "study").exists()

    private = Noisy(lambda env: env.rng.normal())
    private.rng = np.random.default_rng(0)
    assert "all seeds share its noise" in str(compare([Still], env=private, score_samples=600))

    def unseeded(space, theta0, seed):
        return Still(space, np.random.default_rng().uniform(size=1))

    assert "cannot be repeated" in str(compare([unseeded], env=Level, score_samples=600))


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_ezpickle_is_studied_as_given(compare, jobs):
    class Rebuilt(Level, gym.utils.EzPickle):
        def __init__(self):
            gym.utils.EzPickle.__init__(self)
            self.handle = threading.Lock()

    env = gym.wrappers.TimeLimit(Rebuilt(), 50)
    for level in (5.0, 7.0):
        env.unwrapped.level = level
        assert list(final(compare([Still], env=env, jobs=jobs)).risk) == [level] * 2
    assert perfenv.PolicyWrapper(env).scaling.reward_offset == -7


def test_every_env_is_closed_and_an_exit_is_a_failed_run(compare):
    class Counted(Level):
        def __init__(self):
            COUNTS["open"] += 1
            COUNTS["built"] += 1

        def __setstate__(self, state):
            self.__init__()

        def close(self):
            COUNTS["open"] -= 1

        def loss(self, action):
            return 1.0 if action[0] >= 0 else sys.exit()

    def outside(space, theta0, seed):
        return Still(space, -theta0)

    env = Counted()
    env.copied = True  # so that there is a state to set
    study = compare([Still, outside, "a2c"], env=env, samples=20, score_samples=600)
    assert (COUNTS["open"], COUNTS["built"] > 10) == (1, True)
    assert set(study.failures.agent) == {"outside"}
    assert study.failures.error.str.startswith("SystemExit").all()


def test_a_reward_of_one_entry_is_a_number(compare):
    study = compare([Still, "a2c"], Noisy(lambda env: np.ones(1)), samples=9, score_samples=600)
    assert list(final(study).risk) == list(final(study).mean_loss) == [1] * 4


def test_an_env_that_would_be_scored_wrongly_is_refused(compare):
    shared = Level()
    with pytest.raises(ValueError, match="the same env each time"):
        compare([Still], env=lambda: shared)
    changing = make("Pricing", changes=[{"at": 9, "fields": {"noise_std": 2}}])
    with pytest.raises(ValueError, match="cannot have changes"):
        compare([Still], env=gym.wrappers.TimeLimit(changing, 50))
