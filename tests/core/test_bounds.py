"""Each way of writing `bounds` gives the box that was meant, or is refused."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from helpers import Subscriptions
from scipy.optimize import Bounds

import perfenv
from perfenv.cli.fields import parse_fields
from perfenv.core.problem import box
from perfenv.problems import Retail

INF = np.inf
PAIRS = [(1, 10), (12, 20)]


def sides(problem):
    return [side.tolist() for side in box(problem)]


@pytest.mark.parametrize(
    ("bounds", "theta0", "low", "high"),
    [
        (((1, 10), (12, 20)), (5, 15), [1, 10], [12, 20]),
        (([1, 10], np.array([12, 20])), (5, 15), [1, 10], [12, 20]),
        (PAIRS, (11, 11), [1, 10], [12, 20]),
        ([(0, 1), (0, 1)], (0.5, 0.5), [0, 0], [1, 1]),
        ([[0, 0], [1, 1]], (0.5, 0.5), [0, 0], [1, 1]),
        ([(0, 1), (1, 2)], (0.5, 1.5), [0, 1], [1, 2]),
        ([(1, 10)], (5,), [1], [10]),
        ([1, 10], (5, 5), [1, 1], [10, 10]),
        ([(1, 10)], (5, 5), [1, 1], [10, 10]),
        ([*PAIRS, (None, 3)], (5, 15, 0), [1, 12, -INF], [10, 20, 3]),
        ((*PAIRS, (0, 3)), (5, 15, 0), [1, 12, 0], [10, 20, 3]),
        (np.array([*PAIRS, (0, 3)]), (5, 15, 0), [1, 12, 0], [10, 20, 3]),
        (np.array([[1, 2, 3], [4, 5, 6]]), (3, 3, 3), [1, 2, 3], [4, 5, 6]),
        ((0, None), (5, 5), [0, 0], [INF, INF]),
        (((0, None), (0, None)), (5, 5), [0, 0], [INF, INF]),
        (Bounds([1, 12], [10, 20]), (5, 15), [1, 12], [10, 20]),
        (Bounds(0), (5, 15), [0, 0], [INF, INF]),
        ({"low": [1, 12], "high": 20}, (5, 15), [1, 12], [20, 20]),
    ],
)
def test_each_form_gives_its_box(bounds, theta0, low, high):
    problem = Subscriptions(theta0=theta0, bounds=bounds)
    assert sides(problem) == [low, high]
    own_low, own_high = problem.bounds  # as the problem's own methods may read it
    assert np.all(np.equal(own_low, low) & np.equal(own_high, high))


@pytest.mark.parametrize("bounds", [PAIRS, [[1, 10], [12, 20]], np.array(PAIRS)])
def test_two_readings_are_refused_with_both_boxes(bounds):
    with pytest.raises(ValueError, match=r"(?s)\[1, 12\] x \[10, 20\].*\[1, 10\] x \[12, 20\]"):
        Subscriptions(theta0=(5, 15), bounds=bounds)


@pytest.mark.parametrize(
    ("bounds", "theta0", "message"),
    [
        (((0, 1), (0, 1)), (0.5, 0.5), r"\[0, 0\] x \[1, 1\].*all the lows, all the highs"),
        (((0, 9), (2, 5)), (1, 3), "low < high.*all the lows, all the highs"),
        (((0, None), (0, None)), (0, 5), "two ways"),
        (PAIRS, (5, 15, 5), "θ has length 3"),
        (PAIRS, (0, 0), r"\[1, 12\] x \[10, 20\] or \[1, 10\] x \[12, 20\]"),
        ({"lo": 0}, (1,), "Did you mean 'low'"),
        (5, (1,), "bounds must be a pair"),
        ((0, np.nan), (1,), "must hold numbers"),
    ],
)
def test_mistakes_are_named(bounds, theta0, message):
    with pytest.raises(ValueError, match=message):
        Subscriptions(theta0=theta0, bounds=bounds)


@pytest.mark.parametrize("given", [Bounds(0, 1), [(0, 1), (0, None)]])
def test_a_class_written_for_scipy_keeps_its_own_form(given):
    @dataclass(frozen=True)
    class Own(Subscriptions):
        theta0: Any = (0.5, 0.5)
        bounds: Any = given

    env = perfenv.PerformativeEnv(Own())
    assert type(env.problem.bounds) is type(given)
    assert env.action_space.low.tolist() == [0, 0]


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize("bounds", [((1, 10), (12, 20)), Bounds([1, 10], [12, 20])])
def test_a_spec_keeps_its_box_through_json(make, bounds, monkeypatch):
    monkeypatch.setitem(gym.registry, "Boxed-v0", None)
    del gym.registry["Boxed-v0"]
    perfenv.register("Boxed-v0", Subscriptions)
    text = make("Boxed-v0", theta0=(5, 15), bounds=bounds).spec.to_json()
    assert sides(make(EnvSpec.from_json(text)).unwrapped.problem) == [[1, 10], [12, 20]]


@pytest.mark.parametrize(
    ("text", "high"),
    [("((1, 10), (12, inf))", [12, INF]), ("{low = [1, 10], high = [12, 20]}", [12, 20])],
)
def test_the_command_line_can_say_which(text, high):
    fields = parse_fields("helpers:Subscriptions", [f"bounds={text}", "theta0=[5, 15]"])
    assert sides(Subscriptions(**fields)) == [[1, 10], high]


def test_a_shop_of_two_items_has_its_default_box():
    shop = Retail(theta0=(5, 10), cost=1, volume=10)
    assert sides(shop) == [[4, 8], [6, 12]]
