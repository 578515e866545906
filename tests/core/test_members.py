"""No member that looks as if it counts is ignored, and helpers are left alone."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import Subscriptions
from scipy.optimize import LinearConstraint


def having(**members):
    return dataclass(frozen=True)(type("Mine", (Subscriptions,), members))


def method(self, *arguments):
    return 0.0


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"action_space": Box(2, 20, (1,))}, r"bounds = \(\(2.0,\), \(20.0,\)\)"),
        ({"action_space": property(lambda self: Discrete(3))}, "real numbers"),
        ({"action_space": Box(1, 30, (1,), int)}, "real numbers"),
        ({"step": method}, "`transition`"),
        ({"reset": method}, "`initial_state`"),
        ({"reward": method}, "minus `loss`"),
        ({"is_done": method}, "never ends"),
        ({"max_episode_steps": 10}, "gym.make"),
        ({"constraint": LinearConstraint([1], 0, 10)}, "`constraints`"),
        ({"contraints": property(method)}, "`constraints`"),
        ({"bound": (0, 10)}, "`bounds`"),
        ({"bonuds": [0, 10], "__annotations__": {"bonuds": list}}, "`bounds`"),
        ({"upper_bound": 10.0, "__annotations__": {"upper_bound": float}}, "`bounds`"),
        ({"theta_0": (3.0,)}, "`theta0`"),
        ({"mixingRate": 0.5}, "`mixing_rate`"),
        ({"observation": method}, "`observe`"),
        ({"transistion": method}, "`transition`"),
        ({"metric": method}, "`metrics`"),
        ({"loss_grad": method}, "`loss_gradient`"),
        ({"optimun": (12.0,)}, "`optimum`"),
        ({"compile": True}, "`compiled`"),
    ],
)
def test_a_member_that_would_be_ignored_is_refused(members, message):
    with pytest.raises(ValueError, match=f"Mine.{next(iter(members))} would be ignored.*{message}"):
        having(**members)()


@functools.cache
def cached_reward(problem):
    return problem.reward()


def loss_by_a_function(problem, theta, sample):
    return -problem.reward(theta, sample)


@pytest.mark.parametrize(
    "members",
    [
        {"action_space": Box(1, 30, (1,))},
        {"reward": method, "loss": lambda self, theta, z: -self.reward(theta, z)},
        {"reward": method, "loss": lambda self, theta, z: loss_by_a_function(self, theta, z)},
        {"reward": method, "loss": lambda self, theta, z: -cached_reward(self)},
        {"bound": 5.0, "limit": property(lambda self: self.bound)},
        {"bound": 5.0, "bounds": (0, 10)},
        {"step": 0.1, "reward": 2.0, "metric": "euclidean", "observed": 3, "rounds": 5},
        {"_step": method, "cost": method, "rise": method, "theta1": 0, "constants": ()},
        {"exposures": method},
    ],
)
def test_helpers_are_left_alone(members):
    assert having(**members)().theta0 == (9.0,)


def test_a_new_default_needs_no_annotation():
    assert having(mixing_rate=0.5)().mixing_rate == 0.5


def test_an_error_in_a_property_does_not_hide_it():
    with pytest.raises(AttributeError, match="budgte"):
        having(constraints=property(lambda self: LinearConstraint(np.ones(1), 0, self.budgte)))()
