"""The fixed maps between a problem's own units and those that a neural policy likes."""

import copy
import dataclasses
import math
from typing import Any, Self

import gymnasium as gym
import numpy as np

from perfenv.envs.stepping import hold

_WIDE_PROBES, _LOCAL_PROBES = 24, 72
_PILOT_BATCH = 50


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Actions map piecewise linearly: −1 to `low`, 0 to `theta0` and 1 to `high`.

    A policy sees (sample − `sample_offset`)/`sample_scale`, or a constant if it is `blind`,
    and earns (reward − `reward_offset`)/`reward_scale`.
    """

    low: np.ndarray
    theta0: np.ndarray
    high: np.ndarray
    sample_offset: Any = 0.0
    sample_scale: Any = 1.0
    reward_offset: float = 0.0
    reward_scale: float = 1.0
    blind: bool = False

    @classmethod
    def measure(cls, env: Any, *, blind: bool = False) -> Self:
        """Take the scales from a short pilot on a copy of `env`: the same for the same env."""
        space = env.action_space
        if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
            raise ValueError(f"a policy needs a finite Box of actions, got {space}: set bounds=")
        if not isinstance(env.observation_space, gym.spaces.Box):
            raise ValueError(f"a policy needs a Box of observations, got {env.observation_space}")
        problem = (
            getattr(env.unwrapped, "problem", None) if space == env.unwrapped.action_space else None
        )
        theta0 = getattr(problem, "theta0", (space.low + space.high) / 2)
        theta0 = np.broadcast_to(theta0, space.shape).astype(space.dtype)
        plain = cls(space.low, theta0, space.high, blind=blind)

        losses, samples, lowest = _pilot(env, plain, getattr(problem, "mixing_rate", None) or 0.1)
        # A policy must resolve the noise within a hold, yet not saturate across the box.
        noise, spread = np.std(samples, axis=1).mean(axis=0), np.std(samples, axis=(0, 1))
        sample_scale = np.sqrt(np.maximum(noise, spread / 10) * spread)
        return dataclasses.replace(
            plain,
            sample_offset=np.mean(samples, axis=(0, 1)),
            sample_scale=np.where(sample_scale > 0, sample_scale, 1.0),
            reward_offset=-lowest,
            reward_scale=float(np.median(losses) - np.min(losses)) or 1.0,
        )

    def theta(self, action: np.ndarray) -> np.ndarray:
        reach = np.where(action < 0, self.theta0 - self.low, self.high - self.theta0)
        theta = (self.theta0 + action * reach).astype(self.low.dtype)
        return np.minimum(np.maximum(theta, self.low), self.high)  # removes rounding alone

    def observation(self, samples: np.ndarray) -> np.ndarray:
        """For a batch of samples."""
        if self.blind:
            return np.zeros((len(samples), 1), np.float32)
        scaled = (samples - self.sample_offset) / self.sample_scale
        return scaled.reshape(len(samples), -1).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        return fields | {"dtype": self.low.dtype.name}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = {name: value for name, value in stored.items() if name != "dtype"}
        fields |= {
            name: np.array(fields[name], stored["dtype"]) for name in ("low", "theta0", "high")
        }
        fields |= {name: np.array(fields[name]) for name in ("sample_offset", "sample_scale")}
        return cls(**fields)


def _pilot(
    env: gym.Env, scaling: Scaling, mixing_rate: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean losses and the samples of probes across the box, and a low loss near the best.

    With a long discount, a critic learns far better from rewards near 0 where the policy ends up.
    """
    env, rng = copy.deepcopy(env), np.random.default_rng(0)
    env.reset(seed=0)

    def probe(action: np.ndarray) -> tuple[float, np.ndarray]:
        hold(env, scaling.theta(action), math.ceil(3 / mixing_rate), keep=False)
        losses, samples = hold(env, scaling.theta(action), _PILOT_BATCH)
        return float(losses.mean()), samples

    actions = rng.uniform(-1, 1, (_WIDE_PROBES, *scaling.low.shape))
    losses, samples = map(np.array, zip(*map(probe, actions), strict=True))
    best, lowest = actions[losses.argmin()], float(losses.min())
    for reach in np.geomspace(0.3, 0.05, _LOCAL_PROBES):
        action = np.clip(best + reach * rng.standard_normal(best.shape), -1, 1)
        if (loss := probe(action)[0]) < lowest:
            best, lowest = action, loss
    return losses, samples, lowest
