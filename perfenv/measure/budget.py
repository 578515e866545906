"""Limits on what a measurement may spend, and an env that keeps to them."""

import math
import time
from collections.abc import Iterator

import numpy as np

from perfenv.core.problem import Problem, start
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold

# Long enough to time, and short enough to stop near a deadline.
_STRETCH_SECONDS = 0.02
# A sample may be a whole population. This many of its numbers show how it mixes.
_MAX_FEATURES = 64


class OverBudgetError(Exception):
    """A measurement had to stop. The message, if any, says how far it got."""


class Budget:
    """Seconds from now, and steps of an env. Without seconds, a measurement is repeatable."""

    def __init__(self, seconds: float = math.inf, steps: float = math.inf) -> None:
        self._deadline = time.monotonic() + seconds
        self.steps = steps

    @property
    def seconds(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def spend(self, steps: int = 0) -> None:
        """Call before any piece of work."""
        if not self.seconds or steps > self.steps:
            raise OverBudgetError
        self.steps -= steps


class BudgetedEnv:
    """An env of its own for a measurement, which knows how many steps it can still afford."""

    def __init__(self, env: PerformativeEnv, budget: Budget | None = None) -> None:
        self.env, self.budget = env, budget or Budget()
        self.problem: Problem = env.problem
        self._seconds_a_step = self._time_a_step() if self.budget.seconds < math.inf else 0.0

    @property
    def steps_left(self) -> float:
        if not self._seconds_a_step:
            return self.budget.steps
        return min(self.budget.steps, self.budget.seconds / self._seconds_a_step)

    def reset(self, seed: int) -> None:
        self.budget.spend()
        self.env.reset(seed=seed)

    def losses(self, theta: np.ndarray, steps: int) -> np.ndarray:
        stretches = [
            hold(self.env, theta, count, keep=False)[0] for count in self._stretches(steps)
        ]
        return np.concatenate(stretches)

    def features(self, theta: np.ndarray, steps: int) -> np.ndarray:
        """A row for each step: the first numbers of the sample, and last the loss."""
        stretches = []
        for count in self._stretches(steps):
            losses, samples = hold(self.env, theta, count)
            rows = samples.reshape(count, -1)[:, :_MAX_FEATURES]
            stretches.append(np.column_stack([rows, losses]))
        return np.concatenate(stretches)

    def _stretches(self, steps: int) -> Iterator[int]:
        longest = (
            math.ceil(5 * _STRETCH_SECONDS / self._seconds_a_step)
            if self._seconds_a_step
            else steps
        )
        for done in range(0, steps, longest):
            self.budget.spend(count := min(longest, steps - done))
            yield count

    def _time_a_step(self) -> float:
        self.env.reset(seed=0)
        theta, steps = start(self.problem), 1
        hold(self.env, theta, 1)  # the first may compile
        while True:
            began = time.monotonic()
            hold(self.env, theta, steps)
            if (taken := time.monotonic() - began) > _STRETCH_SECONDS:
                return taken / steps
            steps *= 2
