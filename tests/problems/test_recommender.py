import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import perfenv
from perfenv.measure.simulation import batch_means
from perfenv.problems.recommender import Recommender


def mixes(kinds, steps):
    heads = (head for head in itertools.product(range(steps + 1), repeat=kinds - 1))
    return [np.array([*head, steps - sum(head)]) / steps for head in heads if sum(head) <= steps]


@pytest.mark.parametrize(
    "fields",
    [{}, {"bounds": (0.05, 1)}, {"appeal": (0.2, 0.5, 0.3), "boredom": (0, 6, 1), "habit": 0.9}],
)
def test_no_mix_on_a_grid_beats_the_optimum(fields):
    problem = Recommender(**fields)
    allowed = [mix for mix in mixes(len(problem.appeal), 20) if mix.min() >= problem.bounds[0]]
    assert 0 <= min(map(problem.risk, allowed)) - problem.risk(problem.optimum) + 1e-12 < 1e-3
    assert problem.optimum in perfenv.PerformativeEnv(problem).action_space


def test_the_mix_that_wins_clicks_today_drives_users_away():
    problem = Recommender()
    assert_allclose(problem.stable_point, [1, 0, 0, 0], atol=1e-12)
    assert problem.risk(problem.stable_point) == pytest.approx(-0.6 / 5)
    assert_allclose(problem.optimum, [0.1825, 0.3113, 0.5062, 0], atol=1e-4)


def test_the_loss_and_the_metrics_have_the_stated_means():
    env, theta = perfenv.PerformativeEnv(Recommender()), np.array([0.5, 0.5, 0, 0])
    env.reset(seed=0)
    infos = [env.step(theta)[4] for _ in range(10_000)][200:]
    audience, rate = 1 / (1 + 1 + 0.375), 0.51 * 0.875
    expected = {"audience": audience, "click_rate": rate, "variety": 2, "loss": -audience * rate}
    for name, value in expected.items():
        mean, error = batch_means(np.array([info[name] for info in infos]))
        assert mean == pytest.approx(value, abs=4 * error + 1e-12)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"theta0": (0.5, 0.5, 0.5, 0.5)}, "constraint 0"),
        ({"bounds": (0.3, 1), "theta0": 0.3}, "empty"),
        ({"bounds": (-1, 1)}, "at least 0"),
        ({"appeal": (0.5, 0.5, 0.5, 2)}, "appeal"),
        ({"boredom": (1, 2)}, "boredom"),
    ],
)
def test_fields_that_make_no_sense_are_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Recommender(**fields)
