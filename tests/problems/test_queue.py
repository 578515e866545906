"""Queue against the M/M/1 formulas."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import differential_evolution

import perfenv
from perfenv.envs.stepping import hold
from perfenv.problems.queue import Queue

WIDE = ((2, 4), (7, 15))


def test_reference_values():
    queue = Queue()
    assert queue.risk(queue.theta0) == pytest.approx(-7.389, abs=5e-4)
    assert_allclose(queue.optimum, [4.023, 7.103], atol=5e-4)
    assert queue.risk(queue.optimum) == pytest.approx(-13.126, abs=5e-4)


def test_the_wait_is_that_of_an_mm1_queue():
    env = perfenv.PerformativeEnv(Queue())
    env.reset(seed=0)
    samples = hold(env, np.array([4.1, 8.0]), 400_000)[1]
    assert samples[:, 1].mean() == pytest.approx(5 / (8 * 3), rel=0.03)
    assert (samples[:, 1] > 0).mean() == pytest.approx(5 / 8, rel=0.01)
    assert env.problem.metrics(None, samples[-1]) == {"wait": samples[-1, 1]}


def test_an_unstable_queue_grows_and_has_infinite_risk():
    env = perfenv.PerformativeEnv(Queue(bounds=WIDE))
    env.reset(seed=0)
    assert env.problem.risk([4.1, 5]) == env.problem.risk([4.1, 4]) == math.inf
    wait = hold(env, np.array([4.1, 4.0]), 100_000)[1][-1, 1]
    assert wait == pytest.approx(100_000 * (1 / 4 - 1 / 5), rel=0.1)


@pytest.mark.parametrize("bounds", [WIDE, ((2, 1), (7, 3)), ((4.4, 9), (5, 12))])
def test_the_optimum_in_other_boxes(bounds):
    queue = Queue(bounds=bounds, theta0=bounds[1])
    found = differential_evolution(queue.risk, np.transpose(bounds), seed=0, polish=False, tol=1e-6)
    assert queue.risk(queue.optimum) == pytest.approx(found.fun, abs=1e-4)


def test_a_box_with_no_stable_queue_has_no_optimum():
    queue = Queue(bounds=((1, 1), (2, 2)), theta0=(2, 2))
    assert queue.optimum is None
    assert queue.stable_point is None


def test_the_service_rate_must_be_positive():
    with pytest.raises(ValueError, match="service rate above 0"):
        Queue(bounds=(0, 15))
