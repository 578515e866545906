"""The env as an algorithm sees it in training: one step to a decision, within an exact budget."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import brief


class BudgetSpentError(Exception):
    """Stops an algorithm that ignores its callbacks, as ARS does."""


@dataclasses.dataclass
class Budget:
    """What all copies of the env may still take between them."""

    left: float = math.inf
    after_sample: Callable[[], object] | None = None


class Decisions(gym.Wrapper):
    """Repeats each action `repeat` times, or to the end of its episode.

    It pays the mean reward after the first `burn_in`, or if `episodic` the sum of them all.
    """

    def __init__(
        self, env: gym.Env, budget: Budget, repeat: int, burn_in: int, *, episodic: bool
    ) -> None:
        super().__init__(env)
        self.repeat, self._burn_in, self.episodic = repeat, burn_in, episodic
        self.budget = budget

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not (budget := self.budget).left:
            raise BudgetSpentError
        if not np.isfinite(action).all():
            raise ArithmeticError(f"training made the policy's action {brief(action)}")
        rewards = []
        for _ in range(int(min(self.repeat, budget.left))):
            sample, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(float(reward))
            budget.left -= 1
            if budget.after_sample is not None:
                budget.after_sample()
            if terminated or truncated:
                break
        if self.episodic:
            return sample, sum(rewards), terminated, truncated, info
        # Of a hold that was cut short, no reward is left out.
        paid = rewards[self._burn_in :] if len(rewards) == self.repeat else rewards
        return sample, sum(paid) / len(paid), terminated, truncated, info
