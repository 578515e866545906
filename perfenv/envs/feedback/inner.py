"""What a feedback policy must know of the env that it acts on."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from perfenv.core.constraints import Polytope
from perfenv.core.contracts import Sample
from perfenv.core.errors import UnsuitableError
from perfenv.core.extent import extent_of
from perfenv.core.members import declared
from perfenv.core.problem import start
from perfenv.core.wrappers import keeps_actions
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback.coding import action_of, features_of
from perfenv.envs.feedback.policy import require_few


class Inner:
    """The env under a `Feedback`. For Discrete actions, θ stands for a score for each.

    Attributes:
        allowed: The θ that it accepts, flattened. For scores, the box of the policy's bias.
        theta0: Its problem's start, or else the middle of its box.
        units: The half-width of each coordinate, or max(1, |θ₀|) where that is infinite or 0.
        sample_space: The space by which a sample is flattened into features.
        mixing_rate: As its problem declares it.
    """

    def __init__(self, env: gym.Env) -> None:
        space, bare = env.action_space, env.unwrapped
        self._space, self.is_discrete = space, isinstance(space, Discrete)
        if isinstance(space, Discrete):
            require_few(int(space.n))
            space = Box(-1, 1, (int(space.n),))
        if not (isinstance(space, Box) and space.dtype and space.dtype.kind == "f"):
            raise UnsuitableError(
                f"a feedback policy needs actions that are Discrete or a Box of floats, got {space}"
            )
        ours = bare if isinstance(bare, PerformativeEnv) else None
        if ours and keeps_actions(env):
            self.allowed, self.theta0 = ours.chain.polytope, start(ours.problem)
        else:
            self.allowed = Polytope.of(space.low, space.high)
            self.theta0 = self.allowed.middle()
        self.units = _units(self.allowed, self.theta0)
        self.sample_space = env.observation_space
        if ours and env.observation_space == ours.observation_space:
            self.sample_space = ours.chain.layout.space()  # a label is a number, and not one-hot
        if not self.sample_space.is_np_flattenable:
            raise UnsuitableError(
                f"a feedback policy needs samples of a fixed size, got {self.sample_space}"
            )
        self.mixing_rate = declared(ours.problem).mixing_rate if ours else None

    def action(self, theta: np.ndarray) -> Any:
        return action_of(self._space, theta)

    def random_action(self, rng: np.random.Generator) -> Any:
        move = self.units * rng.uniform(-1, 1, self.units.size)
        return self.action(self.allowed.project(self.theta0 + move))

    def features(self, sample: Sample) -> np.ndarray:
        return features_of(self.sample_space, sample)


def _units(allowed: Polytope, theta0: np.ndarray) -> np.ndarray:
    box = extent_of(allowed, theta0) if len(allowed.matrix) else allowed
    half_widths = box.high / 2 - box.low / 2
    closed = (half_widths > 0) & np.isfinite(half_widths)
    return np.where(closed, half_widths, np.maximum(1, abs(theta0)))
