"""The problem on which agents are checked. It has no id."""

import dataclasses
from typing import Any

import numpy as np

from perfenv.core.constraints import Constraints
from perfenv.core.problem import Problem

_SENSITIVITY, _NOISE = 0.2, 0.1


@dataclasses.dataclass(frozen=True)
class Bowl(Problem):
    """The loss is the squared distance from θ to a sample, which leans from `centre` towards θ.

    The risk is least at `centre`, and retraining settles there too.
    """

    centre: Any = None
    theta0: Any = None
    bounds: Any = None
    steepness: float = 1.0
    level: float = 0.0
    mixing_rate: float = 0.5
    constraints: Constraints = None
    compiled = True

    def levelled(self) -> "Bowl":
        """The same, with a loss of about 0 at the start."""
        gap = (1 - _SENSITIVITY) * (self.theta0.ravel() - self.centre)
        return dataclasses.replace(self, level=gap @ gap / 2)

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return self.centre + _SENSITIVITY * (self.theta0.ravel() - self.centre)

    def transition(
        self, state: np.ndarray, theta: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        for i in range(len(state)):
            mean = self.centre[i] + _SENSITIVITY * (theta.flat[i] - self.centre[i])
            state[i] += self.mixing_rate * (mean + _NOISE * rng.standard_normal() - state[i])
        return state

    def loss(self, theta: np.ndarray, sample: np.ndarray) -> float:
        total = 0.0
        for i in range(len(sample)):
            total += (theta.flat[i] - sample[i]) ** 2
        return self.steepness * (total / 2 - self.level)

    def loss_gradient(self, theta: np.ndarray, sample: np.ndarray) -> np.ndarray:
        return self.steepness * (theta - sample.reshape(theta.shape))

    def exposure(self, theta: np.ndarray) -> np.ndarray:
        return theta.ravel()
