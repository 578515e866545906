"""Stepping any env under one θ, in compiled code where that gives the same numbers."""

from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.compiled.loops import HoldingLoop
from perfenv.envs.chain import Chain
from perfenv.envs.env import PerformativeEnv


def bare_chain(env: gym.Env) -> Chain | None:
    """The env's chain, if stepping it is all that `env.step` does."""
    transparent = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
    layer: Any = env
    while type(layer) in transparent and "step" not in vars(layer):
        layer = layer.env
    return layer.chain if type(layer) is PerformativeEnv and "step" not in vars(layer) else None


def step_through_endings(env: gym.Env, action: Any) -> tuple[Any, float]:
    """The next observation to act on, and the loss. An env that ends is reset."""
    sample, reward, terminated, truncated, _ = env.step(action)
    return env.reset()[0] if terminated or truncated else sample, -float(reward)


def hold(env: Any, theta: np.ndarray, steps: int, keep: bool = True) -> tuple[np.ndarray, Any]:
    """The losses, and if `keep` the samples, of `steps` steps under `theta`."""
    losses, samples = np.empty(steps), []
    chain = bare_chain(env)
    if chain is None or chain.kernel is None:
        for t in range(steps):
            sample, losses[t] = step_through_endings(env, theta)
            if keep:
                samples.append(np.array(sample))
        return losses, np.array(samples)
    env.unwrapped.running_chain().deploy(theta)
    holder, done = HoldingLoop(chain), 0
    while done < steps:
        rewards, rows = holder.hold(steps - done)
        losses[done : done + len(rewards)] = -rewards
        done += len(rewards)
        if keep:
            samples.append(rows.copy())
    return losses, np.concatenate(samples) if samples else np.empty(0)
