"""Long-run losses by simulation, on chains that no agent is learning from."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from perfenv.envs.stepping import hold, step_through_endings

_BATCHES = 32
# A batch this many correlation times long hides about 5% of the variance.
_BATCH_IN_CORRELATION_TIMES = 10
_MAX_DOUBLINGS = 7


class Estimate(NamedTuple):
    value: float
    error: float
    """One standard error."""


def batch_means(series: np.ndarray) -> Estimate:
    """The mean of a correlated series, with an error from the spread of its batches' means."""
    means = series[len(series) % _BATCHES :].reshape(_BATCHES, -1).mean(axis=1)
    return _mean_of_independent(means)


def correlation_time(series: np.ndarray) -> float:
    """How many steps are worth one independent draw. It saturates at one batch's length."""
    variance = series.var()
    return batch_means(series).error ** 2 * len(series) / variance if variance > 0 else 1.0


def estimate_risk(env: gym.Env, theta: Any, *, settle: int, samples: int, seed: int) -> Estimate:
    """The risk of `theta`. The chain grows until its batches are nearly independent."""
    theta = np.asarray(theta, env.action_space.dtype)
    env.reset(seed=seed)
    hold(env, theta, settle, keep=False)
    losses = hold(env, theta, max(samples, _BATCHES * settle), keep=False)[0]
    for _ in range(_MAX_DOUBLINGS):
        if not _BATCH_IN_CORRELATION_TIMES * correlation_time(losses) > len(losses) / _BATCHES:
            break
        losses = np.append(losses, hold(env, theta, len(losses), keep=False)[0])
    return batch_means(losses)


def estimate_policy_loss(
    envs: Sequence[Any],
    policy: Callable[[np.ndarray], np.ndarray],
    *,
    settle: int,
    steps: int,
    seed: int,
    state: Any = None,
) -> Estimate:
    """The long-run loss of a map from samples to θ. Each chain is one independent batch.

    Under feedback the long run can depend on the start, so our envs may start from `state`.
    """
    seeds = np.random.SeedSequence(seed).generate_state(len(envs)).tolist()
    samples = [env.reset(seed=own)[0] for env, own in zip(envs, seeds, strict=True)]
    if state is not None:
        for env in envs:
            env.chain.adopt(state)
        samples = [env.chain.sample.copy() for env in envs]
    totals = np.zeros(len(envs))
    for t in range(settle + steps):
        thetas = policy(np.array(samples))
        samples, losses = zip(*map(step_through_endings, envs, thetas), strict=True)
        if t >= settle:
            totals += losses
    return _mean_of_independent(totals / steps)


def _mean_of_independent(values: np.ndarray) -> Estimate:
    return Estimate(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))
