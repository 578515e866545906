"""Wrappers that fit an endless chain to libraries built for episodes, such as SB3."""

import copy
import dataclasses
import math
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.arguments import brief, real_number, reward_number, whole_number
from perfenv.core.contracts import Sample
from perfenv.core.members import declared
from perfenv.core.samples import Layout
from perfenv.envs.copies import Copier
from perfenv.envs.pilot import ASSUMED_MIXING_RATE
from perfenv.envs.scaling import ATTRIBUTE, Scaling
from perfenv.envs.stepping import problem_behind

_ACTION_LIMIT = 1 + 1e-6

Step = tuple[Sample, SupportsFloat, bool, bool, dict[str, Any]]


class Episodes(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A time limit that truncates episodes without restarting the chain.

    Every `episode_length` steps it reports `truncated`, and `reset()` then goes on from the same
    population. Only `reset(seed=...)` starts it afresh. A time limit that restarted it would pay
    a policy for using up a population that it never has to live with.

    Args:
        env: Any Gymnasium env.
        episode_length: The steps in an episode.
    """

    def __init__(self, env: gym.Env, episode_length: int = 1000) -> None:
        self.episode_length = whole_number("episode_length", episode_length)
        gym.utils.RecordConstructorArgs.__init__(self, episode_length=self.episode_length)
        super().__init__(env)
        self._steps = 0
        self._sample: Sample = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        info: dict[str, Any] = {}
        if seed is not None or self._sample is None:
            self._sample, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return copy.deepcopy(self._sample), info

    def step(self, action: ArrayLike) -> Step:
        sample, reward, terminated, truncated, info = self.env.step(action)
        self._sample = None if terminated or truncated else _copy_of(sample)
        self._steps += 1
        return sample, reward, terminated, truncated or self._steps >= self.episode_length, info


class PolicyWrapper(Episodes):
    """A wrapper for Stable-Baselines3: `Episodes`, with normalised actions, samples and rewards.

    Actions are float32 in [−1, 1], with 0 at `theta0`. The θ deployed is the nearest that keeps
    the constraints. Samples become one vector. They and the rewards are shifted and scaled by
    constants from a short pilot on a copy of the env. `info["loss"]` stays in the env's units.
    Discrete actions are counted from 0, and a Discrete sample becomes a one-hot vector.

    An offset would pay a policy for the length of its episodes. So the first time that one
    terminates, the last step pays back that episode's offsets, and from then on there are none.

    Args:
        env: Any Gymnasium env with a finite Box of actions, or Discrete ones.
        episode_length: By default the longest of 1,000 steps, 100 lags and 10 of `env`'s own.
        blind: Show the policy a constant, so that it must learn one θ.
        reward_offset: What is subtracted from each reward, in place of the pilot's.
        reward_scale: What it is then divided by, likewise.
        scaling: In place of the whole pilot, such as a saved policy's, or its `to_json()`.

    Raises:
        UnsuitableError: If the actions are neither a finite Box nor Discrete, or the samples
            are not arrays and numbers of fixed shapes.
    """

    _steps_since_restart = 0  # on the class, as the releases' pickles lack it

    def __init__(
        self,
        env: gym.Env,
        episode_length: int | None = None,
        *,
        blind: bool = False,
        reward_offset: float | None = None,
        reward_scale: float | None = None,
        scaling: Scaling | dict[str, Any] | None = None,
    ) -> None:
        if episode_length is not None:
            episode_length = whole_number("episode_length", episode_length)
        if isinstance(scaling, dict):
            scaling = Scaling.from_json(scaling)
        given: dict[str, Any] = {}
        if reward_offset is not None:
            given["reward_offset"] = real_number("reward_offset", reward_offset)
        if reward_scale is not None:
            given["reward_scale"] = real_number("reward_scale", reward_scale, above=0)
        rate, longest = declared(problem_behind(env)).mixing_rate or ASSUMED_MIXING_RATE, 0
        if scaling is None:
            plain = Scaling.of_actions(env)
            pilot = plain.pilot(Copier(env))
            scaling = plain.fitted(pilot, blind=blind)
            rate, longest = pilot.mixing_rate, max(pilot.episodes, default=0)
        episode_length = episode_length or default_episode_length(rate, longest)
        self.scaling = dataclasses.replace(scaling, **given)
        gym.utils.RecordConstructorArgs.__init__(
            self, episode_length=episode_length, scaling=self.scaling.to_json()
        )
        super().__init__(env, episode_length)
        size = scaling.inputs or math.prod(Layout.of_space(env.observation_space).shape)
        self.action_space = (
            gym.spaces.Discrete(int(scaling.high) - int(scaling.low) + 1)
            if scaling.discrete
            else gym.spaces.Box(-1, 1, env.action_space.shape, np.float32)
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        for space in (self.action_space, self.observation_space):
            setattr(space, ATTRIBUTE, self.scaling.to_json())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        if seed is not None or self._sample is None:
            self._steps_since_restart = 0
        sample, info = super().reset(seed=seed, options=options)
        return self.scaling.observation_of(sample), info

    def step(self, action: ArrayLike) -> Step:
        scaling = self.scaling
        sample, reward, terminated, truncated, info = super().step(self._deployed(action))
        offset = scaling.reward_offset
        if terminated and offset:
            offset *= -self._steps_since_restart
            self.scaling = dataclasses.replace(scaling, reward_offset=0.0)
        self._steps_since_restart += 1
        reward = (reward_number(reward) - offset) / scaling.reward_scale
        return scaling.observation_of(sample), reward, terminated, truncated, info

    def _deployed(self, action: ArrayLike) -> np.ndarray:
        scaling = self.scaling
        if scaling.discrete:
            if action not in self.action_space:
                raise ValueError(f"action must be in {self.action_space}, got {action!r}")
            return scaling.theta(np.asarray(action))[()]  # a number, which an env may hash
        action = np.asarray(action, dtype=float)
        if action.shape != scaling.low.shape or not abs(action).max() <= _ACTION_LIMIT:
            if np.isnan(action).any():
                raise ValueError(f"action is {brief(action)}: the policy's training has diverged")
            raise ValueError(
                f"action must have shape {scaling.low.shape} and lie in [-1, 1], got "
                f"{brief(action)}. For a θ in the env's own units, use perfenv.Episodes."
            )
        return scaling.theta(action)


def _copy_of(sample: Sample) -> Sample:
    is_plain = type(sample) is np.ndarray and not sample.dtype.hasobject
    return sample.copy() if is_plain else copy.deepcopy(sample)  # which takes ten times as long


def default_episode_length(mixing_rate: float, longest_episode: int = 0) -> int:
    """A cut hides an action's later effect, so it comes only after 100 lags, or 10 episodes."""
    return max(1000, round(100 / mixing_rate), 10 * longest_episode)
