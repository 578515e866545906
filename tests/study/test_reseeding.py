"""Each run of a study has a random stream of its own, however its agent was given."""

import ctypes
import random

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
from study_helpers import Still

import agents

compare = study_helpers.compare
QUARTIC = "perfenv/Quartic-v0"


@pytest.mark.parametrize("name", agents.STUDY_NAMES)
def test_a_new_agent_reseeded_is_the_one_built_with_that_seed(name, tmp_path):
    cls, implied = agents.STUDY_NAMES[name]
    env = gym.make("perfenv/Retail-v0" if cls.needs == "samples" else QUARTIC)
    cls.for_env(env, seed=1, **implied).reseeded(7).save(tmp_path / "reseeded.npz")
    cls.for_env(env, seed=7, **implied).save(tmp_path / "built.npz")
    with np.load(tmp_path / "reseeded.npz") as reseeded, np.load(tmp_path / "built.npz") as built:
        np.testing.assert_equal(dict(reseeded), dict(built))


def test_objects_that_differ_only_in_their_seed_give_the_same_runs(compare):
    env = gym.make(QUARTIC)
    entries = {f"seed {seed}": agents.DFOLambda.for_env(env, seed=seed) for seed in (1, 2)}
    entries["factory"] = lambda space, theta0, seed: agents.DFOLambda.for_env(env, seed=3)
    frame = compare(entries | {"named": "dfo"}, env=QUARTIC).frame.query("samples == 300")
    assert frame.groupby("seed").risk.nunique().tolist() == [1, 1]
    assert frame.risk.nunique() == 2


class Guessing(Still):
    def __init__(self, generator):
        self.theta, self.parts = np.zeros(1), {"generator": generator}

    def tell(self, reward, sample):
        self.theta = np.array([self.parts["generator"].random()])


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_so_do_a_users_objects(compare, kind):
    entries = {"one": Guessing(kind(1)), "two": lambda space, theta0, seed: Guessing(kind(2))}
    frame = compare(entries, env=QUARTIC, samples=1, seeds=3).frame
    assert frame.groupby("seed").risk.nunique().tolist() == [1, 1, 1]
    assert frame.risk.nunique() == 3
    assert entries["one"].parts["generator"].random() == kind(1).random()


def test_an_agent_that_has_learnt_keeps_that_and_draws_afresh():
    env = gym.make(QUARTIC)
    agent = agents.DFOLambda.for_env(env, seed=1)
    for _ in range(50):
        agent.tell(1.0)
    twins = [agent.reseeded(seed) for seed in (2, 3)]
    assert all((twin.samples, twin.theta) == (50, agent.theta) for twin in twins)
    for twin in twins:
        for _ in range(2000):
            twin.tell(1.0)
    assert twins[0].theta != twins[1].theta


def test_a_seed_kept_for_later_is_replaced(compare):
    class Lazy(Still):
        def tell(self, reward, sample):
            self.theta = np.random.default_rng(self.seed).random(1)

    entries = {f"seed {seed}": Lazy(None, np.zeros(1), seed) for seed in (1, 2)}
    frame = compare(entries, env=QUARTIC, samples=1, seeds=3).frame
    assert frame.groupby("seed").risk.nunique().tolist() == [1, 1, 1]
    assert frame.risk.nunique() == 3


def test_an_agent_that_cannot_be_copied_still_runs(compare):
    class Native(Still):
        def __init__(self, space, theta0, seed):
            super().__init__(space, theta0)
            self.pointer = ctypes.pointer(ctypes.c_int(seed % 9))

    assert compare([Native], env=QUARTIC, samples=1).failures.empty


def test_an_object_that_drew_its_luck_in_advance_is_refused(compare):
    class Listed(Still):
        def __init__(self, seed):
            self.points, self.told = np.random.default_rng(seed).random((400, 1)), 0

        def ask(self):
            return self.points[self.told]

    with pytest.raises(ValueError, match="give its class, Listed"):
        compare([Listed(1)], env=QUARTIC)
    assert compare([Still(None, np.ones(1), 1)], env=QUARTIC).failures.empty
