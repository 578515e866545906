"""An env whose noise ignores the seed gives no range and no winner."""

import random

import numpy as np
import pytest
import study_helpers
from study_helpers import Level, Still

from perfenv.study.probes import shares_noise
from perfenv.study.variants import make_variant

compare = study_helpers.compare
TABLE = np.random.default_rng(0).normal(size=2000)


class Noisy(Level):
    steps = 0

    def __init__(self, seed_with, draw):
        self.seed_with, self.draw = seed_with, draw
        self.own, self.python = np.random.RandomState(0), random.Random(0)
        self.unseen = iter(TABLE.tolist())

    def reset(self, *, seed=None, options=None):
        sample, info = super().reset(seed=seed)
        self.seed_with(self)
        return sample, info

    def loss(self, action):
        self.steps += 1
        return action[0] + self.draw(self)


def nothing(env):
    return 0.0


def rewind(env):
    env.steps = 0


def start_anywhere(env):
    env.steps = env.np_random.integers(1000)


def reseed_own(env):
    env.own.seed(env.np_random.integers(2**32))
    return 0.0


SHARED = {
    "built once": (nothing, lambda env: env.own.normal()),
    "Python's": (nothing, lambda env: env.python.random()),
    "fixed at each reset": (lambda env: env.own.seed(1), lambda env: env.own.normal()),
    "a fixed seed": (lambda env: Level.reset(env, seed=1), lambda env: env.np_random.normal()),
    "global": (lambda env: random.seed(1), lambda env: random.random()),
    "in part": (nothing, lambda env: env.own.normal() + env.np_random.normal()),
    "rare": (nothing, lambda env: float(env.own.random() < 1e-4)),
    "out of sight": (nothing, lambda env: next(env.unseen)),
    "drawn in advance": (rewind, lambda env: TABLE[env.steps]),
    "made at each step": (rewind, lambda env: np.random.default_rng(env.steps).random() < 0.3),
}
SOUND = {
    "no noise": (nothing, nothing),
    "a trend that outlives a reset": (nothing, lambda env: env.steps**0.5),
    "a weekly cycle": (rewind, lambda env: TABLE[env.steps % 7]),
    "a damped zigzag": (rewind, lambda env: (-0.97) ** env.steps),
    "a replay from a seeded start": (start_anywhere, lambda env: TABLE[env.steps]),
    "np_random": (nothing, lambda env: env.np_random.normal()),
    "global": (nothing, lambda env: random.random()),
    "seeded at reset": (reseed_own, lambda env: env.own.normal()),
    "seeded at each step": (nothing, lambda env: reseed_own(env) + env.own.normal()),
    "a fixed layout": (lambda env: env.own.normal(), lambda env: env.np_random.normal()),
}


@pytest.mark.parametrize(("kinds", "expected"), [(SHARED, True), (SOUND, False)])
def test_a_generator_that_ignores_the_seed_is_found(kinds, expected, tmp_path):
    found = {
        name: shares_noise(make_variant(Noisy(*parts), None, {}, {}, tmp_path))
        for name, parts in kinds.items()
    }
    assert found == dict.fromkeys(kinds, expected)


@pytest.mark.parametrize(("parts", "wins"), [(SHARED["Python's"], False), (SOUND["global"], True)])
def test_a_study_of_it_names_no_winner(compare, parts, wins):
    def low(space, theta0, seed):
        return Still(space, 0 * theta0)

    study = compare([low, Still], Noisy(*parts), samples=1, seeds=5, score_samples=600)
    assert ("low wins" in str(study), study.ranking.risk_low.notna().any()) == (wins, wins)
