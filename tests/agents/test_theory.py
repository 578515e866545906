import math

import gymnasium as gym
import numpy as np
import pytest

from agents import DFOLambda, theory

CONSTANTS = {"d": 8, "smoothness": 2, "loss_bound": 3}


def test_the_schedules():
    assert theory.smooth_settings(27, 0.1, 0.5) == pytest.approx(
        {
            "eta0": 1 / 9,
            "delta0": 3,
            "tau0": 18.982443,
            "alpha": 2 / 3,
            "beta": 1 / 6,
            "forgetting": 0.5,
        }
    )
    assert theory.nonsmooth_settings(27, 0.9, 0.5) == pytest.approx(
        {"eta0": 1, "delta0": 27, "tau0": 1.442695, "alpha": 0.75, "beta": 1 / 6, "forgetting": 0.5}
    )
    assert theory.smooth_settings(1, 1, 0)["tau0"] == 0


def test_the_bound_worked_by_hand():
    # c₅ = 6, c₆ = 4·max(4, 7.5)/(2/3) = 45 and c₇ = 18/(2/3) = 27.
    assert theory.bound(999, **CONSTANTS, forgetting=0) == pytest.approx(12 * 45 * 4 / 10)
    assert theory.bound(999, **CONSTANTS, forgetting=0.5) == pytest.approx(12 * 54 * 4 / 10)
    # c₅ = 0.02 leads, as c₆ = 0.0005.
    assert theory.bound(0, d=1, smoothness=0.001, loss_bound=0.01, forgetting=0.5) == pytest.approx(
        0.12
    )
    assert theory.epochs_needed(100, **CONSTANTS) == math.ceil(648**3 * 64 / 100**3)


def test_samples_are_what_the_agent_takes():
    agent = DFOLambda(gym.spaces.Box(-9, 9, (8,), float), seed=0, **theory.smooth_settings(8, 0.3))
    epochs = theory.epochs_needed(400, **CONSTANTS)
    while agent.epoch < epochs:
        agent.tell(0.0)
    assert theory.samples_needed(400, **CONSTANTS, mixing_rate=0.3) == agent.samples


@pytest.mark.parametrize("mixing_rate", [0.3, 1e-6])
def test_samples_in_many_epochs(mixing_rate):
    lengths = np.maximum(
        1, np.ceil(-2 / math.log(1 - mixing_rate) * np.log(np.arange(1, 3_000_001)))
    )
    assert theory.samples_in(3e6, mixing_rate=mixing_rate) == pytest.approx(lengths.sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("smoothness", "loss_bound"), [(2, 3), (0.001, 0.01), (0.05, 0.1), (0.2, 0.05)]
)
def test_the_best_forgetting_is_the_first_minimum_on_a_grid(smoothness, loss_bound):
    constants = {"smoothness": smoothness, "loss_bound": loss_bound}
    grid = np.arange(1000) / 1000
    bounds = [theory.bound(10, d=1, forgetting=forgetting, **constants) for forgetting in grid]
    assert theory.best_forgetting(**constants) == pytest.approx(grid[np.argmin(bounds)], abs=0.0011)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: theory.smooth_settings(0, 0.5), "d"),
        (lambda: theory.smooth_settings(2, 0), "mixing_rate"),
        (lambda: theory.smooth_settings(2, 0.5, 1), "forgetting"),
        (lambda: theory.nonsmooth_settings(2, 0.5, beta=0.25), "beta"),
        (lambda: theory.bound(-1, **CONSTANTS), "epochs"),
        (lambda: theory.epochs_needed(0, **CONSTANTS), "epsilon"),
        (lambda: theory.best_forgetting(smoothness=math.nan, loss_bound=1), "smoothness"),
        (lambda: theory.best_forgetting(smoothness=1, loss_bound=0), "loss_bound"),
    ],
)
def test_bad_arguments_are_named(call, argument):
    with pytest.raises(ValueError, match=f"^{argument} must"):
        call()
