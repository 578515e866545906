"""Long-run losses by simulation, on chains that no agent is learning from."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from perfenv.core.arguments import reward_number
from perfenv.core.contracts import Sample
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import bare_chain, hold, mean_metrics

_BATCHES, _FEWEST_BATCHES = 32, 4
# A batch this many correlation times long hides about 5% of the variance.
_BATCH_IN_CORRELATION_TIMES = 10
_MAX_DOUBLINGS = 7
# Samples are kept this many at a time, as each may be large.
_CHUNK = 4096


class Estimate(NamedTuple):
    value: float
    error: float
    """One standard error."""


class LongRun(NamedTuple):
    loss: Estimate
    metrics: dict[str, float]


def batch_means(series: np.ndarray, batches: int = _BATCHES) -> Estimate:
    """The mean of a correlated series, with an error from the spread of its batches' means."""
    means = series[len(series) % batches :].reshape(batches, -1).mean(axis=1)
    return _mean_of_independent(means)


def correlation_time(series: np.ndarray) -> float:
    """How many steps are worth one independent draw. It saturates at one batch's length."""
    variance = series.var()
    return batch_means(series).error ** 2 * len(series) / variance if variance > 0 else 1.0


def mean_of_series(series: np.ndarray, settling: int) -> Estimate:
    """`batch_means` for a series that may be short, and cannot be lengthened.

    It gets fewer batches, each long enough. Their spread says less, so the error is widened by
    Student's t, and ± 1.96 errors is still a 95% interval.
    """
    batches = int(np.clip(len(series) // settling, _FEWEST_BATCHES, _BATCHES))
    while batches >= 2 * _FEWEST_BATCHES and (variance := series.var()) > 0:
        time = batch_means(series, batches).error ** 2 * len(series) / variance
        if len(series) / batches >= _BATCH_IN_CORRELATION_TIMES * time:
            break
        batches //= 2
    return Estimate(float(series.mean()), batch_means(series, batches).error * _widening(batches))


def mean_of_independent(values: np.ndarray) -> Estimate:
    """Its error is widened likewise."""
    mean, error = _mean_of_independent(values)
    return Estimate(mean, error * _widening(len(values)))


def _widening(count: int) -> float:
    return float(stdtrit(count - 1, 0.975) / ndtri(0.975))


def estimate_risk(
    env: gym.Env, theta: ArrayLike, *, settle: int, samples: int, seed: int
) -> Estimate:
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


def hold_and_measure(
    env: gym.Env, theta: np.ndarray, steps: int, measured: int
) -> tuple[np.ndarray, dict[str, float]]:
    """The losses of `steps` steps under `theta`, and mean metrics over about `measured` of them.

    Metrics are Python, and so far slower than a compiled step.
    """
    if not measured:
        return hold(env, theta, steps, keep=False)[0], {}
    bare = env.unwrapped
    if not (isinstance(bare, PerformativeEnv) and bare_chain(env)):  # only `info` has them
        first = hold(env, theta, max(steps - measured, 0), keep=False)[0]
        rest, metrics = _follow([env], [None], lambda _: theta[None], 0, steps - len(first), True)
        return np.append(first, rest), metrics
    rng, losses, rows = np.random.default_rng(0), [], []
    for done in range(0, steps, _CHUNK):
        chunk, samples = hold(env, theta, min(_CHUNK, steps - done))
        losses.append(chunk)
        rows.append(samples[rng.random(len(chunk)) * steps < measured])  # a stride could alias
    metrics = mean_metrics(bare, theta, np.concatenate(rows))
    return np.concatenate(losses), metrics


def follow_policy(
    envs: Sequence[gym.Env],
    policy: Callable[[Sample], np.ndarray],
    *,
    settle: int,
    steps: int,
    seed: int,
    state: object = None,
    with_metrics: bool = False,
) -> LongRun:
    """The long run of a map from a batch of samples to a batch of θ, on one chain or on many.

    Under feedback the long run can depend on the start, so our envs may start from `state`.
    """
    seeds = np.random.SeedSequence(seed).generate_state(len(envs)).tolist()
    samples = [env.reset(seed=own)[0] for env, own in zip(envs, seeds, strict=True)]
    for index, env in enumerate(envs if state is not None else ()):
        cast(PerformativeEnv, env.unwrapped).chain.adopt(state)
        if (chain := bare_chain(env)) is not None:
            samples[index] = chain.observation()
    space = envs[0].observation_space

    def act(samples: list[Sample]) -> np.ndarray:
        if isinstance(space, gym.spaces.Box):  # several times as fast
            return policy(np.array(samples))
        batch: Sample = create_empty_array(space, len(samples))
        return policy(concatenate(space, samples, batch))

    losses, metrics = _follow(envs, samples, act, settle, steps, with_metrics)
    if len(envs) == 1:
        return LongRun(mean_of_series(losses[:, 0], settle), metrics)
    return LongRun(_mean_of_independent(losses.mean(axis=0)), metrics)


def estimate_policy_loss(
    envs: Sequence[gym.Env],
    policy: Callable[[Sample], np.ndarray],
    *,
    settle: int,
    steps: int,
    seed: int,
    state: object = None,
) -> Estimate:
    """`follow_policy`, for the loss alone."""
    return follow_policy(envs, policy, settle=settle, steps=steps, seed=seed, state=state).loss


def _follow(
    envs: Sequence[gym.Env],
    samples: list[Sample],
    act: Callable[[list[Sample]], np.ndarray],
    settle: int,
    steps: int,
    with_metrics: bool,
) -> tuple[np.ndarray, dict[str, float]]:
    """The losses after `settle` steps, with a column for each env, and the mean metrics."""
    losses, totals = np.empty((settle + steps, len(envs))), _MetricTotals()
    for t in range(settle + steps):
        for index, (env, theta) in enumerate(zip(envs, act(samples), strict=True)):
            sample, reward, terminated, truncated, info = env.step(theta)
            samples[index] = env.reset()[0] if terminated or truncated else sample
            losses[t, index] = -reward_number(reward)
            if with_metrics and t >= settle:
                totals.add(info)
    return losses[settle:], totals.means()


class _MetricTotals:
    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, info: Mapping[str, float]) -> None:
        for name, value in info.items():
            total, count = self._totals.setdefault(name, (0.0, 0))
            if not math.isnan(value):
                self._totals[name] = total + value, count + 1

    def means(self) -> dict[str, float]:
        return {
            name: total / count if count else math.nan
            for name, (total, count) in self._totals.items()
            if name != "loss"
        }


def _mean_of_independent(values: np.ndarray) -> Estimate:
    return Estimate(float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))))
