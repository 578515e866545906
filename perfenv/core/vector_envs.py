"""Gymnasium's vector envs and Stable-Baselines3's, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from perfenv.core.contracts import Sample
from perfenv.core.errors import UnsuitableError

AnyEnv = Any
"""A Gymnasium env or vector env, or a Stable-Baselines3 `VecEnv`."""


class Vector(ABC):
    """N copies of an env.

    Attributes:
        env: The vector env itself.
        layers: Its wrappers from the outside in, and then the vector env within them.
        action_space: That of one copy, like `observation_space`.
        mode: When a copy that has ended is reset.
        step_method: The name of the method that returns each step's outcome.
    """

    layers: list[Any]
    action_space: gym.Space
    observation_space: gym.Space
    mode: AutoresetMode
    step_method: str

    def __init__(self, env: Any) -> None:
        self.env, self.count = env, int(env.num_envs)

    @property
    def members(self) -> list[gym.Env]:
        """The copies, if they are envs in this process."""
        envs = getattr(self.layers[-1], "envs", [])
        return [env for env in envs if isinstance(env, gym.Env)]

    def values_of(self, name: str) -> Sequence[Any]:
        """Each copy's attribute, or none. A worker that is asked for a missing one would die."""
        if not (found := self._call("has_wrapper_attr", name)) or not all(found):
            return []
        return self._call("get_wrapper_attr", name)

    def has_layer_with(self, name: str) -> bool:
        """Whether any copy, or a wrapper round it, has this attribute."""
        return any(self._call("has_wrapper_attr", name))

    @abstractmethod
    def _call(self, method: str, name: str) -> Sequence[Any]: ...

    @abstractmethod
    def reset(self, seed: int | None) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
        """The samples, the rewards and the two flags. No copy is left for the caller to reset."""

    @staticmethod
    @abstractmethod
    def flags(outcome: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """`terminated` and `truncated`, from what the env's own `step` returned."""


class _OfGymnasium(Vector):
    step_method = "step"

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env)
        self.layers = _layers(env, "env")
        self.action_space = env.single_action_space
        self.observation_space = env.single_observation_space
        # Before Gymnasium 1.3, vector envs of one class of env share their metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))

    def _call(self, method: str, name: str) -> Sequence[Any]:
        bare = self.env.unwrapped
        return bare.call(method, name) if hasattr(bare, "call") else []

    def reset(self, seed: int | None) -> None:
        self.env.reset(seed=seed)

    def step(self, actions: np.ndarray) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
        outcome = self.env.step(actions)
        terminated, truncated = self.flags(outcome)
        if self.mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            self.env.reset(options={"reset_mask": ended})
        return outcome[0], outcome[1], terminated, truncated

    @staticmethod
    def flags(outcome: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        return np.array(outcome[2], bool), np.array(outcome[3], bool)


class _OfSB3(Vector):
    mode, step_method = AutoresetMode.SAME_STEP, "step_wait"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.layers = _layers(env, "venv")
        self.action_space, self.observation_space = env.action_space, env.observation_space

    def _call(self, method: str, name: str) -> Sequence[Any]:
        try:
            return self.env.env_method(method, name)
        except NotImplementedError:  # a simulator that steps all its copies at once
            return []

    def reset(self, seed: int | None) -> None:
        if seed is not None:
            self.env.seed(seed)
        self.env.reset()

    def step(self, actions: np.ndarray) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
        outcome = self.env.step(actions)
        return outcome[0], outcome[1], *self.flags(outcome)

    @staticmethod
    def flags(outcome: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        return split_dones(outcome[2], outcome[3])


def split_dones(dones: Any, infos: Sequence[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """`terminated` and `truncated`, from what an SB3 `VecEnv` returns."""
    ended = np.array(dones, bool)
    truncated = ended & [bool(info.get("TimeLimit.truncated")) for info in infos]
    return ended & ~truncated, truncated


def vector_of(env: object) -> Vector | None:
    """None for one env."""
    if isinstance(env, gym.Env):
        return None
    if isinstance(env, gym.vector.VectorEnv):
        return _OfGymnasium(env)
    if hasattr(env, "step_wait") and hasattr(env, "num_envs"):  # importing SB3 takes seconds
        return _OfSB3(env)
    raise TypeError(f"env must be a gymnasium.Env or a vector env (not an id), got {env!r}")


def cannot_learn_on_copies(agent: type) -> UnsuitableError:
    return UnsuitableError(
        f"{agent.__name__} learns on one env. On a vector env, use dfo (DFOLambda), dfo-plus "
        "(DFOPlus), spsa (SPSA) or cma (CMA)."
    )


def _layers(env: Any, inner: str) -> list[Any]:
    return [env] if env.unwrapped is env else [env, *_layers(getattr(env, inner), inner)]
