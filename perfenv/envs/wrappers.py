"""Wrappers that fit an endless chain to libraries built for episodes, such as SB3."""

import copy
import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import real_number, whole_number
from perfenv.envs.scaling import Scaling

_ACTION_LIMIT = 1 + 1e-6


class Episodes(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Cuts the chain into episodes that are only bookkeeping.

    Every `episode_length` steps it reports `truncated`, and `reset()` then goes on from the same
    population. Only `reset(seed=...)` starts it afresh. A time limit that restarted it would pay
    a policy for using up a population that it never has to live with.
    """

    def __init__(self, env: gym.Env, episode_length: int = 1000) -> None:
        self.episode_length = whole_number("episode_length", episode_length)
        gym.utils.RecordConstructorArgs.__init__(self, episode_length=self.episode_length)
        super().__init__(env)
        self._steps = 0
        self._sample: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        info: dict[str, Any] = {}
        if seed is not None or self._sample is None:
            self._sample, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return copy.copy(self._sample), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        sample, reward, terminated, truncated, info = self.env.step(action)
        self._sample = None if terminated or truncated else copy.copy(sample)
        self._steps += 1
        return sample, reward, terminated, truncated or self._steps >= self.episode_length, info


class PolicyWrapper(Episodes):
    """Makes an env fit for Stable-Baselines3: `Episodes`, in the fixed units of `scaling`.

    Actions are float32 in [−1, 1], with 0 at `theta0`. Samples and rewards are shifted and scaled
    by constants from a short pilot on a copy of the env. `info["loss"]` stays in the env's units.

    Args:
        blind: Show the policy a constant, so that it must learn one θ.
        reward_offset, reward_scale: In place of the pilot's.
        scaling: In place of the whole pilot, such as a saved policy's, or its `to_json()`.
    """

    def __init__(
        self,
        env: gym.Env,
        episode_length: int = 1000,
        *,
        blind: bool = False,
        reward_offset: float | None = None,
        reward_scale: float | None = None,
        scaling: Scaling | dict[str, Any] | None = None,
    ) -> None:
        episode_length = whole_number("episode_length", episode_length)
        if isinstance(scaling, dict):
            scaling = Scaling.from_json(scaling)
        given: dict[str, Any] = {}
        if reward_offset is not None:
            given["reward_offset"] = real_number("reward_offset", reward_offset)
        if reward_scale is not None:
            given["reward_scale"] = real_number("reward_scale", reward_scale, above=0)
        self.scaling = dataclasses.replace(scaling or Scaling.measure(env, blind=blind), **given)
        gym.utils.RecordConstructorArgs.__init__(
            self, episode_length=episode_length, scaling=self.scaling.to_json()
        )
        super().__init__(env, episode_length)
        size = 1 if self.scaling.blind else gym.spaces.flatdim(env.observation_space)
        self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape, np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        sample, info = super().reset(seed=seed, options=options)
        return self.scaling.observation(sample[None])[0], info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        scaling, action = self.scaling, np.asarray(action, dtype=float)
        if action.shape != scaling.low.shape or not abs(action).max() <= _ACTION_LIMIT:
            raise ValueError(
                f"action must have shape {scaling.low.shape} and lie in [-1, 1], got {action}. "
                "For a θ in the env's own units, use perfenv.Episodes."
            )
        sample, reward, terminated, truncated, info = super().step(scaling.theta(action))
        reward = (float(reward) - scaling.reward_offset) / scaling.reward_scale
        return scaling.observation(sample[None])[0], reward, terminated, truncated, info
