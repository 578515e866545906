"""Agents that keep one θ deployed for many samples. Their logic is plain NumPy."""

import math
from abc import abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from agents.core.base import Agent, loss_of


class HoldingAgent(Agent):
    """A subclass calls `_deploy`, and gets the hold's data in `_learn`, which deploys again."""

    def __init__(self, space: gym.spaces.Box, theta0: Any = None, **shared: Any) -> None:
        super().__init__(space, theta0, **shared)
        self._theta = self._region.start.copy()
        self._told = 0

    @abstractmethod
    def _learn(self, losses: np.ndarray, samples: Any) -> None:
        """Use the batch of the hold that just ended. `samples` is None unless the agent needs ℓ."""

    @property
    def hold(self) -> int:
        """How many more samples the agent wants at the θ of `ask`."""
        return self._hold

    def ask(self) -> np.ndarray:
        self._require_sound()
        return self._region.action(self._probe)

    def tell(self, reward: float, sample: Any = None) -> None:
        self._take([loss_of(reward)], [sample])

    def tell_many(self, rewards: Any, samples: Any = None) -> None:
        """The same as one `tell` for each reward, of which there may be at most `hold`."""
        try:
            losses = -np.asarray(rewards, dtype=float)
        except (TypeError, ValueError):
            raise ValueError("rewards must be a list of numbers") from None
        if losses.ndim != 1 or len(losses) > self._hold:
            raise ValueError(
                f"rewards must be a list of at most hold={self._hold} numbers, after which θ "
                f"changes; got shape {losses.shape}"
            )
        if not np.isfinite(losses).all():
            raise ValueError("rewards must be finite numbers")
        if len(losses):
            self._take(losses, samples)

    @property
    def theta(self) -> np.ndarray:
        self._require_sound()
        return self._theta.reshape(self._region.shape).copy()

    @property
    def samples(self) -> int:
        return self._told

    def _deploy(self, probe: np.ndarray, *, wait: int = 0, batch: int = 1) -> None:
        """Hold `probe` for `wait` samples that are dropped, then for `batch` that are kept."""
        self._probe = self._region.project(probe)
        self._hold = wait + batch
        self._losses = np.zeros(batch)
        self._samples: np.ndarray | None = None

    def _take(self, losses: Any, samples: Any) -> None:
        self._require_sound()
        count, batch = len(losses), len(self._losses)
        rows = None if self.needs == "reward" else self._checked_samples(samples, count)
        end = batch - (self._hold - count)
        if (kept := min(count, end)) > 0:
            self._losses[end - kept : end] = losses[count - kept :]
            if rows is not None:
                self._keep(rows[count - kept :], end)
        self._hold -= count
        self._told += count
        if self._hold == 0:
            self._finish_hold(count)

    def _keep(self, rows: np.ndarray, end: int) -> None:
        if self._samples is None:
            self._samples = np.zeros((len(self._losses), *rows.shape[1:]), rows.dtype)
        elif self._samples.dtype != rows.dtype:
            self._samples = self._samples.astype(np.result_type(self._samples, rows))
        self._samples[end - len(rows) : end] = rows

    def _finish_hold(self, count: int) -> None:
        try:
            self._learn(self._losses, self._samples)
        except BaseException:  # the user's loss failed, or Ctrl-C: these samples can be told again
            if self._hold == 0:
                self._hold, self._told = count, self._told - count
            raise
        self._blown_up = not math.hypot(*self._theta.tolist()) < self._region.limit
        self._require_sound()
