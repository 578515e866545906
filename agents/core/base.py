"""The contract that every agent keeps."""

import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np

from agents.core import settings, storage
from agents.core.oracle import Oracle
from agents.core.region import Region
from perfenv.core.errors import DivergedError, UnsuitableError

# Sets an agent's stream apart from that of an env, or any of a vector env's, with the same seed.
_STREAM = (0xA6E27, 0)


class Agent(storage.Stored, ABC):
    """Learns a model θ in a Box through `ask` and `tell`."""

    needs: ClassVar[Literal["reward", "loss", "gradient"]] = "reward"
    """The reward alone; the samples and ℓ; or the samples and ∇ℓ (else differences of ℓ)."""
    search_space: ClassVar[dict[str, tuple[float, float]]] = {}
    """The settings worth tuning, each with a range to search on a log scale."""
    _remedy: ClassVar[str] = "lower gain"
    _unstored: ClassVar[tuple[str, ...]] = ("_oracle",)

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        loss: Callable | None = None,
        loss_gradient: Callable | None = None,
    ) -> None:
        self._region = Region(space, theta0)
        seed = None if seed is None else settings.count("seed", seed, 0, 1e39)
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_STREAM))
        self._sample_shape: tuple[int, ...] | None = None
        self._blown_up = False
        self._connect(loss, loss_gradient)

    @classmethod
    def for_env(cls, env: gym.Env, **options: Any) -> Self:
        """An agent for `env`, with the start, the loss and the mixing rate of its problem."""
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be one gymnasium.Env, got {env!r}")
        known = _what_env_offers(env) if cls.needs != "reward" else {}
        problem = _problem_of(env)
        if "mixing_rate" in inspect.signature(cls).parameters:
            known["mixing_rate"] = getattr(problem, "mixing_rate", None)
        if "loss" in options:  # the problem's gradient is not that of the caller's loss
            known.pop("loss_gradient", None)
        theta0 = options.pop("theta0", getattr(problem, "theta0", None))
        agent = cls(env.action_space, theta0, **(known | options))  # type: ignore[arg-type]
        agent._sample_shape = env.observation_space.shape
        return agent

    @abstractmethod
    def ask(self) -> np.ndarray:
        """The θ to deploy: the same one until told."""

    @abstractmethod
    def tell(self, reward: float, sample: Any = None) -> None:
        """Learn from what `env.step(self.ask())` returned."""

    @property
    @abstractmethod
    def theta(self) -> np.ndarray:
        """The current recommendation: never a probe, and never the luckiest value seen."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """How many samples the agent has been told."""

    def predict(
        self,
        observation: Any = None,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """`theta` as a Stable-Baselines3 policy gives it: one row for each row of a batch."""
        theta = self._region.action(self.theta)
        rank = 1 if self._sample_shape is None else len(self._sample_shape)
        if np.ndim(observation) > rank:
            return np.repeat(theta[np.newaxis], len(observation), axis=0), None
        return theta, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file from which `agents.load` resumes exactly. It is replaced atomically."""
        storage.write(self, path)

    def _connect(self, loss: Callable | None, loss_gradient: Callable | None) -> None:
        if self.needs == "reward":
            return
        if loss is None and (self.needs == "loss" or loss_gradient is None):
            wanted = "loss=" if self.needs == "loss" else "loss_gradient= or loss="
            raise UnsuitableError(
                f"{type(self).__name__} needs {wanted}, a function of (theta, sample), or an "
                "unwrapped perfenv env to take it from. Agents such as DFOLambda need only rewards."
            )
        self._oracle = Oracle(self._region, loss, loss_gradient)

    def _checked_samples(self, samples: Any, count: int) -> np.ndarray:
        rows = np.asarray(samples)
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"{type(self).__name__} needs each sample, as an array of numbers")
        shape = rows.shape[1:] if self._sample_shape is None else self._sample_shape
        if rows.shape != (count, *shape):
            raise ValueError(f"each reward needs a sample of shape {shape}, got {rows.shape[1:]}")
        if not np.isfinite(rows).all():
            raise ValueError("a sample must be finite")
        self._sample_shape = shape
        return rows

    def _require_sound(self) -> None:
        if self._blown_up:
            name = type(self).__name__
            raise DivergedError(f"{name} diverged after {self.samples} samples: {self._remedy}")


def loss_of(reward: Any) -> float:
    try:
        if math.isfinite(reward):
            return -float(reward)
    except TypeError:
        pass
    raise ValueError(f"reward must be a finite number, got {reward!r}")


def load(
    path: str | os.PathLike[str],
    env: gym.Env | None = None,
    *,
    loss: Callable | None = None,
    loss_gradient: Callable | None = None,
) -> Any:
    """The agent that `save` wrote. A file holds no code, so give ℓ back by `env` or directly."""
    agent = storage.read(path)
    if env is not None and env.action_space.shape != agent._region.shape:
        raise ValueError(
            f"env must have actions of shape {agent._region.shape}, as the saved agent"
        )
    if env is not None and loss is None and loss_gradient is None:
        offered = _what_env_offers(env)
        loss, loss_gradient = offered.get("loss"), offered.get("loss_gradient")
    if agent.needs != "reward" and loss is None and loss_gradient is None:
        raise ValueError(f"a saved {type(agent).__name__} needs its loss: pass env= or loss=")
    agent._connect(loss, loss_gradient)
    return agent


def start_of(env: Any) -> np.ndarray:
    """Where every agent starts on `env`."""
    region = Region(env.action_space, getattr(_problem_of(env), "theta0", None))
    return region.action(region.start)


def _problem_of(env: gym.Env) -> Any:
    """The env's problem, unless a wrapper has changed what an action means."""
    rescaled = env.action_space != env.unwrapped.action_space or _has_layer(env, gym.ActionWrapper)
    return None if rescaled else getattr(env.unwrapped, "problem", None)


def _what_env_offers(env: gym.Env) -> dict[str, Any]:
    same_samples = env.observation_space == env.unwrapped.observation_space
    if not same_samples or _has_layer(env, gym.ObservationWrapper):
        return {}
    # Some agents compare the reward with ℓ, so the two must be in the same units.
    names = ["loss_gradient"] if _has_layer(env, gym.RewardWrapper) else ["loss", "loss_gradient"]
    return {name: getattr(_problem_of(env), name, None) for name in names}


def _has_layer(env: Any, kind: type) -> bool:
    return isinstance(env, kind) or (isinstance(env, gym.Wrapper) and _has_layer(env.env, kind))
