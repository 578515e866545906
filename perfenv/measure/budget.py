"""Limits on what a measurement may spend, and an env that keeps to them."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from perfenv.core.problem import Problem, start
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold

# Long enough to time, and short enough to stop near a deadline.
_STRETCH_SECONDS = 0.1
_FAST_STRETCH = 1000  # steps
# A sample may be a whole population. This many of its numbers show how it mixes.
MAX_FEATURES = 64
_NUMBERS_IN_A_STRETCH = 2**21
# A step costs more as θ or the sample grows, so past this size a full test takes fewer.
_USUAL_SIZE = 100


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

    def __init__(self, problem: Problem, budget: Budget | None = None) -> None:
        self.problem, self.env, self.budget = problem, PerformativeEnv(problem), budget or Budget()
        self._timed_steps, self._timed_seconds = 0, 0.0
        chain = self.env.chain
        self.shortening = max(1, max(chain.theta.size, chain.sample.size) / _USUAL_SIZE) ** 1.5
        """The factor by which its size shortens a full test, other than that of mixing."""
        self._watched = np.arange(min(chain.sample.size, MAX_FEATURES))
        if self.budget.seconds < math.inf:
            self._time_some_steps()

    @property
    def steps_left(self) -> float:
        return min(self.budget.steps, self._steps_in(self.budget.seconds))

    def renew(self, budget: Budget) -> None:
        """Go on under another budget. Short holds make a fast step seem slow, so time it again."""
        self.budget = budget
        if 0 < budget.seconds < math.inf and self._steps_in(_STRETCH_SECONDS) > _FAST_STRETCH:
            self._timed_seconds = 0.0
            self._time_some_steps()

    def reset(self, seed: int) -> None:
        self.budget.spend()
        self.env.reset(seed=seed)

    def losses(self, theta: np.ndarray, steps: int) -> np.ndarray:
        stretches = [
            hold(self.env, theta, count, keep=False)[0] for count in self._stretches(steps)
        ]
        return np.concatenate(stretches)

    def samples(self, theta: np.ndarray, steps: int) -> np.ndarray:
        """A flat row for each step."""
        stretches = [hold(self.env, theta, count)[1] for count in self._stretches(steps)]
        return np.concatenate(stretches).reshape(steps, -1)

    def features(self, theta: np.ndarray, steps: int) -> np.ndarray:
        """A row for each step: the numbers of the sample that are watched, and last the loss."""
        stretches = []
        for count in self._stretches(steps):
            losses, samples = hold(self.env, theta, count)
            rows = samples.reshape(count, -1)[:, self._watched]
            stretches.append(np.column_stack([rows, losses]))
        return np.concatenate(stretches)

    def watch(self, preferred: np.ndarray) -> None:
        """Of a long sample, `features` is to give first the numbers that this mask marks."""
        self._watched = np.sort(np.argsort(~preferred, kind="stable")[:MAX_FEATURES])

    def run_in(self, theta: np.ndarray, steps: int, seed: int, reseed: int) -> None:
        """Start afresh and hold `theta`. What follows has its own seed, as θs differ in draws."""
        self.reset(seed)
        self.losses(theta, steps)
        self.env.np_random = np.random.default_rng(reseed)

    def after_switch(
        self, first: np.ndarray, second: np.ndarray, steps: int, seed: int, reseed: int
    ) -> np.ndarray:
        """The samples under `second`, after as many under `first`."""
        self.run_in(first, steps, seed, reseed)
        return self.features(second, steps)[:, :-1]

    def call(self, function: Callable[..., Any] | None, *arguments: object) -> Any:
        """Call one of the problem's own methods, which may be slow, if any time is left."""
        self.budget.spend()
        return cast(Callable[..., Any], function)(*arguments)

    def _steps_in(self, seconds: float) -> float:
        if self.budget.seconds == math.inf:
            return math.inf
        return seconds * self._timed_steps / self._timed_seconds

    def _stretches(self, steps: int) -> Iterator[int]:
        """Pieces of `steps`, each timed while the caller takes it."""
        most = _NUMBERS_IN_A_STRETCH / self.env.chain.sample.size
        while steps:
            count = math.ceil(min(steps, most, self._steps_in(_STRETCH_SECONDS)))
            self.budget.spend(count)
            began = time.monotonic()
            yield count
            self._timed_seconds += time.monotonic() - began
            self._timed_steps, steps = self._timed_steps + count, steps - count

    def _time_some_steps(self) -> None:
        self.env.reset(seed=0)
        theta, self._timed_steps = start(self.problem), 1
        hold(self.env, theta, 1)  # the first may compile
        while self._timed_seconds < _STRETCH_SECONDS / 5:
            self._timed_steps, began = 2 * self._timed_steps, time.monotonic()
            hold(self.env, theta, self._timed_steps, keep=False)
            self._timed_seconds = time.monotonic() - began
