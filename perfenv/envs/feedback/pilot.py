"""A short seeded run of a copy of an env: how its episodes end, and how large its samples are."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from perfenv.core.contracts import Sample
from perfenv.core.generators import global_generators
from perfenv.core.reseeding import generators_within, reseed
from perfenv.core.wrappers import CHANGE_UNITS, has_layer, layers, time_limits
from perfenv.envs.copies import Copier, seeded
from perfenv.envs.feedback.inner import Inner
from perfenv.envs.stepping import bare_chain

# An env that has not ended by then is taken never to, until it does.
_STEPS = 2000
_REPLAY_STEPS = 100


@dataclass(frozen=True)
class Pilot:
    """What the run showed. It is the same for envs that are made alike.

    Attributes:
        episode_steps: The time limit, or else the mean length of an episode. None if none ends.
        moments: Each feature's mean and variance under random actions. They are measured only for
            Discrete actions, and where an episode terminates.
        independent_episodes: Whether `reset` was seen to forget all that went before.
    """

    episode_steps: int | None
    moments: tuple[np.ndarray, np.ndarray] | None = None
    independent_episodes: bool = False


class _Step(NamedTuple):
    sample: Sample
    reward: Any
    terminated: bool
    truncated: bool


def run_pilot(env: gym.Env, inner: Inner) -> Pilot:
    limit = next(iter(time_limits(env)), None)
    if bare_chain(env) is not None or (spare := _spare(env)) is None:
        return Pilot(limit)
    with contextlib.closing(spare), global_generators(0):
        spare.reset(seed=0)
        endings = []
        if not inner.is_discrete:  # random actions may wreck an env that has no way to end
            steps = _walk(spare, lambda: inner.action(inner.theta0), _STEPS)
            for count, step in enumerate(steps, 1):
                endings += [count] * (step.terminated or step.truncated)
                if step.terminated:
                    break
            else:
                return Pilot(limit or _mean_length(endings))
        before = _replay(spare, inner)
        moments, later_endings = _explore(spare, inner)
        length = limit or _mean_length(later_endings or endings)
        return Pilot(length, moments, length is not None and _replay(spare, inner) == before)


def _spare(env: gym.Env) -> gym.Env | None:
    """A copy, without any outer wrappers that film it or hold a file. None if there can be none."""
    spaces = env.action_space, env.observation_space
    for layer in layers(env):
        if (layer.action_space, layer.observation_space) != spaces:
            break
        if not has_layer(layer, (gym.wrappers.RecordVideo, gym.wrappers.HumanRendering)):
            with contextlib.suppress(Exception):  # it holds a connection or the like
                spare = Copier(layer)()
                if spare.unwrapped.render_mode == "human":
                    spare.unwrapped.render_mode = None
                return spare
        if isinstance(layer, CHANGE_UNITS):
            break
    return None


def _walk(env: gym.Env, choose: Callable[[], Any], steps: int) -> Iterator[_Step]:
    for _ in range(steps):
        sample, reward, terminated, truncated, _ = env.step(choose())
        yield _Step(sample, reward, bool(terminated), bool(truncated))
        if terminated or truncated:
            env.reset()


def _random_walk(env: gym.Env, inner: Inner, steps: int, seed: int) -> Iterator[_Step]:
    """From a reset with no seed, as between episodes, but with the same random numbers."""
    held = (value for layer in layers(env) for value in vars(layer).values())
    parts = (part for part in held if not isinstance(part, gym.Env | gym.Space))
    reseed(itertools.chain([env.np_random], *map(generators_within, parts)), seed)
    rng = np.random.default_rng(seed)
    with seeded(env, seed):
        env.reset()
        yield from _walk(env, lambda: inner.random_action(rng), steps)


def _replay(env: gym.Env, inner: Inner) -> list[bytes]:
    """It differs from an earlier one only if something in the env outlasts a reset."""
    return [
        np.append(inner.features(step.sample), np.append(step.reward, step[2:])).tobytes()
        for step in _random_walk(env, inner, _REPLAY_STEPS, seed=1)
    ]


def _explore(env: gym.Env, inner: Inner) -> tuple[tuple[np.ndarray, np.ndarray], list[int]]:
    """The features' moments, by Welford's method, and the steps at which episodes ended."""
    box: Any = gym.spaces.flatten_space(inner.sample_space)
    mean, squares = np.zeros((2, *box.shape))
    endings, finite = [], 0
    for count, step in enumerate(_random_walk(env, inner, _STEPS - 2 * _REPLAY_STEPS, seed=2), 1):
        endings += [count] * (step.terminated or step.truncated)
        if np.isfinite(row := inner.features(step.sample)).all():
            finite, deviation = finite + 1, row - mean
            mean += deviation / finite
            squares += deviation * (row - mean)
    # A feature that has not varied yet may, as that of a state which only a good policy reaches.
    half_widths = box.high.astype(float) / 2 - box.low.astype(float) / 2
    guess = np.minimum(half_widths, np.maximum(1, abs(mean)))
    return (mean, np.where(squares > 0, squares / max(finite, 1), guess**2)), endings


def _mean_length(endings: list[int]) -> int | None:
    return round(endings[-1] / len(endings)) if endings else None
