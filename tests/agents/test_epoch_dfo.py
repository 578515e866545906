import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from agents import EpochDFO

OPEN = gym.spaces.Box(-np.inf, np.inf, (3,), float)


def test_a_constant_epoch_length_and_step():
    agent = EpochDFO(OPEN, seed=0, delta=0.5, epoch_length=8, eta=0.01)
    for loss in np.sin(np.arange(30)):
        theta, u = agent.theta, (agent.ask() - agent.theta) / 0.5
        assert agent.hold == 8
        agent.tell_many([100.0] * 7 + [-loss])
        assert_allclose(agent.theta, theta - 0.01 * (3 / 0.5) * loss * u)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"epoch_length": 0}, "epoch_length must"), ({"eta": 0.1, "c0": 1}, "give eta, or c0")],
)
def test_bad_constants_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        EpochDFO(OPEN, **options)
