"""What a feedback policy must know of the env that it acts on."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Self

import gymnasium as gym
import numpy as np

from perfenv.core.constraints import Polytope
from perfenv.core.errors import UnsuitableError
from perfenv.core.extent import extent_of
from perfenv.core.generators import global_generators
from perfenv.core.members import declared
from perfenv.core.problem import start
from perfenv.envs.copies import Copier, layers
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback.policy import Flatten
from perfenv.envs.stepping import bare_chain, problem_behind

# An env that has not ended by now is taken never to, until it does.
_PILOT_STEPS = 2000


@dataclass(frozen=True)
class Inner:
    space: gym.spaces.Box
    allowed: Polytope
    theta0: np.ndarray
    units: np.ndarray
    """The half-width of each coordinate's range, or max(1, |θ₀|) where that is infinite or 0."""
    flatten: Flatten
    features: int
    mixing_rate: float | None
    episode_steps: int | None

    @classmethod
    def of(cls, env: gym.Env) -> Self:
        space, bare = env.action_space, env.unwrapped
        if not (isinstance(space, gym.spaces.Box) and space.dtype and space.dtype.kind == "f"):
            raise UnsuitableError(
                f"a feedback policy needs a Box of floats as actions, got {space}"
            )
        ours = bare if isinstance(bare, PerformativeEnv) else None
        if ours and problem_behind(env) is not None:
            allowed, theta0 = ours.chain.polytope, start(ours.problem)
        else:
            allowed = Polytope.of(space.low, space.high)
            closed = np.isfinite(allowed.high - allowed.low)
            middle = np.where(closed, allowed.low, 0) / 2 + np.where(closed, allowed.high, 0) / 2
            theta0 = allowed.project(middle)
        flatten: Flatten
        if ours and env.observation_space == ours.observation_space:
            flatten, features = ours.chain.layout.flatten, ours.chain.sample.size
        else:
            flatten, features = _flattening(env.observation_space)
        rate = declared(ours.problem).mixing_rate if ours else None
        steps = _episode_steps(env, theta0.astype(space.dtype).reshape(space.shape))
        units = _units(allowed, theta0)
        return cls(space, allowed, theta0, units, flatten, features, rate, steps)


def _units(allowed: Polytope, theta0: np.ndarray) -> np.ndarray:
    box = extent_of(allowed, theta0) if len(allowed.matrix) else allowed
    half_widths = box.high / 2 - box.low / 2
    closed = (half_widths > 0) & np.isfinite(half_widths)
    return np.where(closed, half_widths, np.maximum(1, abs(theta0)))


def _flattening(space: gym.Space) -> tuple[Flatten, int]:
    if not space.is_np_flattenable:
        raise UnsuitableError(f"a feedback policy needs samples of a fixed size, got {space}")
    if isinstance(space, gym.spaces.Box):  # several times as fast
        return np.asarray, gym.spaces.flatdim(space)
    return functools.partial(gym.spaces.flatten, space), gym.spaces.flatdim(space)


def _episode_steps(env: gym.Env, theta0: np.ndarray) -> int | None:
    """The time limit, or else the mean length of a copy's episodes. None if they do not end."""
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            return layer._max_episode_steps
    if bare_chain(env) is not None:
        return None
    try:
        pilot = Copier(env)()
    except TypeError:  # it holds a connection or the like
        return None
    endings = []
    with contextlib.closing(pilot), global_generators(0):
        pilot.reset(seed=0)
        for step in range(1, _PILOT_STEPS + 1):
            if any(pilot.step(theta0.copy())[2:4]):
                endings.append(step)
                pilot.reset()
    return round(endings[-1] / len(endings)) if endings else None
