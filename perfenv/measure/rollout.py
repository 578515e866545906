"""Envs stepped under a fixed θ or policy, while no agent learns."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from perfenv.core.arguments import reward_number
from perfenv.core.contracts import Sample
from perfenv.core.episodes import NAME_THE_OBJECTIVE, Objective
from perfenv.core.reseeding import generators_within, reseed
from perfenv.core.wrappers import layers
from perfenv.envs.copies import seeded
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback.env import acted_on
from perfenv.envs.stepping import bare_chain, hold

# Metrics are Python, and far slower than a compiled step, so they are taken in this many bursts.
_BURSTS = 16
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)

UNFORESEEN_TERMINATION = (
    f"an episode terminated, though none had in a trial of the env: {NAME_THE_OBJECTIVE}"
)


class Predictor(Protocol):
    """A policy, called as Stable-Baselines3 calls one: on a batch, with a memory for each row."""

    def predict(
        self, observation: Sample, *, state: Any, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, Any]: ...


class Stretch(NamedTuple):
    losses: np.ndarray
    """A row for each step or episode, and a column for each env. Their mean is the score."""
    metrics: dict[str, np.ndarray]
    """Each in order of time, wherever it was given and not NaN."""


class EndlessEpisodeError(Exception):
    """An episode had not ended by the limit on steps."""


class Rollout:
    """Starts each of `envs` from its reset, or from a copy of `population`.

    Args:
        objective: None for "step" on an env that is taken never to terminate.
        by_episode: Take whole episodes, of one env, and give a loss for each.
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        actor: np.ndarray | Predictor,
        seed: int,
        *,
        population: object = None,
        objective: Objective | None = None,
        by_episode: bool = False,
    ) -> None:
        self._envs, self._actor, self._objective = envs, actor, objective
        self.by_episode, self.steps = by_episode, 0
        seeds = np.random.SeedSequence(seed).generate_state(len(envs)).tolist()
        self._samples = [_start(env, own, population) for env, own in zip(envs, seeds, strict=True)]
        self._memory: Any = None
        self._starts = np.ones(len(envs), bool)
        self._placing = np.random.default_rng(0)

    @contextlib.contextmanager
    def noise(self, seed: int) -> Iterator[None]:
        """Within it the envs draw the same random numbers whenever `seed` is the same."""
        reseed((found for env in self._envs for found in _generators(env)), seed)
        with seeded(acted_on(self._envs[0]), seed):
            yield

    def take(
        self, steps: int, *, measured: int = 0, episodes: int = 1, limit: float = math.inf
    ) -> Stretch:
        """`steps` steps, with the metrics of about `measured`.

        By episode, it goes on to the end of one and to `episodes` of them, but not past `limit`.
        """
        seen: dict[str, list[float]] = defaultdict(list)
        if self.by_episode:
            losses = self._episodes(steps, episodes, limit, seen if measured else None)
        elif isinstance(self._actor, np.ndarray) and bare_chain(self._envs[0]) is not None:
            losses = self._held(self._actor, steps, measured, seen)
        else:
            losses = np.array([self._step(seen if measured else None) for _ in range(steps)])
        seen.pop("loss", None)
        metrics = {name: np.array(values, float) for name, values in seen.items()}
        kept = {name: values[~np.isnan(values)] for name, values in metrics.items()}
        return Stretch(losses.reshape(-1, len(self._envs)), kept)

    def _held(
        self, theta: np.ndarray, steps: int, measured: int, seen: dict[str, list[float]]
    ) -> np.ndarray:
        def unmeasured(count: int) -> np.ndarray:
            self.steps += count
            return hold(self._envs[0], theta, count, keep=False)[0] if count else np.empty(0)

        if not measured:
            return unmeasured(steps)
        losses = []
        for length in np.diff(np.linspace(0, steps, _BURSTS + 1).astype(int)).tolist():
            burst = min(length, math.ceil(measured / _BURSTS))
            before = int(self._placing.integers(length - burst + 1))  # a stride could alias
            losses.append(unmeasured(before))
            losses.append(np.ravel([self._step(seen) for _ in range(burst)]))
            losses.append(unmeasured(length - burst - before))
        return np.concatenate(losses)

    def _episodes(
        self, steps: int, episodes: int, limit: float, seen: dict[str, list[float]] | None
    ) -> np.ndarray:
        totals: list[float] = []
        lengths: list[int] = []
        end = self.steps + steps
        while self.steps < end or len(totals) < episodes:
            began, total = self.steps, self._step(seen)[0]
            while not self._starts[0]:
                if self.steps >= limit:
                    raise EndlessEpisodeError
                total += self._step(seen)[0]
            totals.append(total)
            lengths.append(self.steps - began)
        if self._objective == "return":
            return np.array(totals)
        rate = sum(totals) / sum(lengths)  # these have that mean, and its error by the delta method
        return rate + (np.array(totals) - rate * np.array(lengths)) / np.mean(lengths)

    def _step(self, seen: dict[str, list[float]] | None) -> list[float]:
        losses = []
        for index, (env, theta) in enumerate(zip(self._envs, self._actions(), strict=True)):
            sample, reward, terminated, truncated, info = env.step(theta)
            if terminated and self._objective is None:
                raise ValueError(UNFORESEEN_TERMINATION)
            ended = self._starts[index] = bool(terminated or truncated)
            self._samples[index] = env.reset()[0] if ended else sample
            losses.append(-reward_number(reward))
            if seen is not None:
                for name, value in info.items():
                    if isinstance(value, _NUMBERS):  # a wrapper may add anything
                        seen[name].append(float(value))
        self.steps += 1
        return losses

    def _actions(self) -> Sequence[np.ndarray] | np.ndarray:
        if isinstance(self._actor, np.ndarray):
            return [self._actor.copy()]
        space = self._envs[0].observation_space
        if isinstance(space, gym.spaces.Box):  # several times as fast
            batch: Sample = np.array(self._samples)
        else:
            batch = create_empty_array(space, len(self._envs))
            batch = concatenate(space, self._samples, batch)
        answer = self._actor.predict(
            batch, state=self._memory, episode_start=self._starts.copy(), deterministic=True
        )
        is_pair = isinstance(answer, tuple | list) and len(answer) == 2
        if not (is_pair and _is_batch(answer[0], len(self._envs), self._envs[0].action_space)):
            raise ValueError(
                f"`predict` gets a batch of observations, here of {len(self._envs)}, and must "
                f"return (actions, state) with a row of actions for each; got {answer!r:.200}"
            )
        actions, self._memory = answer
        return actions


def _is_batch(actions: Any, count: int, space: gym.Space) -> bool:
    if space.shape is None:
        return len(actions) == count
    shape = np.shape(actions)
    return shape[:1] == (count,) and (len(shape) > 1 or not space.shape)


def _start(env: gym.Env, seed: int, population: object) -> Sample:
    sample = env.reset(seed=seed)[0]
    if population is None:
        return sample
    chain = cast(PerformativeEnv, acted_on(env).unwrapped).chain
    chain.adopt(population)
    return chain.observation() if bare_chain(env) is chain else sample


def _generators(env: gym.Env) -> Iterator[object]:
    for layer in layers(acted_on(env)):
        if type(layer) is PerformativeEnv:
            yield layer.np_random
            continue
        for value in vars(layer).values():
            yield from () if isinstance(value, gym.Env) else generators_within(value)
