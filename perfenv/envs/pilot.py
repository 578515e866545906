"""A short trial of a spare env across its box, which sets a policy's units and horizons."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np

from perfenv.core.contracts import Sample
from perfenv.core.members import declared
from perfenv.core.samples import Layout
from perfenv.envs.copies import seeded
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import bare_chain, hold, layout_of, problem_behind

ThetaOf = Callable[[np.ndarray], np.ndarray]

# A measure of the lag can miss a slow response, so it never gives a faster rate than this.
ASSUMED_MIXING_RATE = 0.1
_WIDE_PROBES, _LOCAL_PROBES, _FEWEST_LOCAL_PROBES = 24, 72, 8
_SAMPLES_A_PROBE, _STEPS_FOR_LOCAL_PROBES = 50, 100_000
_HORIZONS, _REPLICATES = (64, 512, 4096), 8
# A response counts while it is this many standard errors, and this share of its largest.
_SIGNIFICANT, _SHARE_LEFT = 6, 0.05


@dataclasses.dataclass(frozen=True)
class Pilot:
    mixing_rate: float
    """As the problem declares it, or else as measured."""
    has_lag: bool
    losses: np.ndarray
    """The mean of each probe across the box."""
    lowest_loss: float
    """Of a search from the best of those."""
    sample_mean: np.ndarray
    sample_noise: np.ndarray
    """The standard deviation under one θ."""
    sample_spread: np.ndarray
    """The standard deviation across the box."""
    layout: Layout | None
    episodes: tuple[int, ...]
    """The lengths of those that ended, if any of them terminated."""
    categories: tuple[int, int] | None
    """The first value of a Discrete sample, and how many it has."""

    @property
    def sample_responds(self) -> bool:
        """Whether the sample varies clearly more across the box than under one θ."""
        return bool(np.any(self.sample_spread > 1.25 * self.sample_noise))

    @classmethod
    def run(cls, spare: gym.Env, theta_of: ThetaOf) -> "Pilot":
        """The same for the same env. `theta_of` maps [−1, 1] onto its box. It closes `spare`."""
        with contextlib.closing(spare), seeded(spare, 0):
            if isinstance(spare.unwrapped, PerformativeEnv):
                del spare.unwrapped.chain.timeline[1:]  # no policy may know of changes to come
            rate = declared(problem_behind(spare)).mixing_rate
            lag = 1 / rate - 1 if rate else _measure_lag(spare, theta_of)
            rate = rate or min(ASSUMED_MIXING_RATE, 1 / (1 + lag))
            watched, seen = _EpisodeLengths(spare), spare.observation_space
            losses, samples, lowest = _probe(
                spare if bare_chain(spare) else watched, theta_of, rate
            )
            return cls(
                rate,
                lag > 0,
                losses,
                lowest,
                np.mean(samples, axis=(0, 1)),
                np.std(samples, axis=1).mean(axis=0),
                np.std(samples, axis=(0, 1)),
                layout_of(spare),
                tuple(watched.lengths) if watched.has_terminated else (),
                (int(seen.start), int(seen.n)) if isinstance(seen, gym.spaces.Discrete) else None,
            )


class MixedActions(gym.ActionWrapper):
    """Gives Discrete actions a box to probe: a point of it sets the odds of each.

    One action held for long, as a θ is, would show little of what a policy meets.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space = cast(gym.spaces.Discrete, env.action_space)
        self._first, self._rng = space.start, np.random.default_rng(0)
        self.action_space = gym.spaces.Box(-1, 1, (int(space.n),), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # a stream apart from the env's
        return self.env.reset(seed=seed, options=options)

    def action(self, action: np.ndarray) -> np.integer:
        """A draw from softmax(2·action), by the Gumbel-max trick."""
        return self._first + np.argmax(2 * action + self._rng.gumbel(size=len(action)))


class _EpisodeLengths(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.lengths: list[int] = []
        self.has_terminated, self._steps = False, 0

    def step(self, action: np.ndarray) -> tuple[Sample, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self._steps += 1
        if outcome[2] or outcome[3]:
            self.lengths.append(self._steps)
            self.has_terminated, self._steps = self.has_terminated or bool(outcome[2]), 0
        return outcome


def _probe(env: gym.Env, theta_of: ThetaOf, rate: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean losses and the samples of probes across the box, and a low loss near the best."""
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    settling, stride = math.ceil(3 / rate), math.ceil(2 / rate / _SAMPLES_A_PROBE)

    def probe(action: np.ndarray) -> tuple[float, np.ndarray]:
        hold(env, theta_of(action), settling, keep=False)
        losses, samples = hold(env, theta_of(action), _SAMPLES_A_PROBE * stride)
        return float(losses.mean()), samples[::stride].copy()

    actions = rng.uniform(-1, 1, (_WIDE_PROBES, *(env.action_space.shape or ())))
    losses, samples = map(np.array, zip(*map(probe, actions), strict=True))
    best, lowest = actions[losses.argmin()], float(losses.min())
    affordable = _STEPS_FOR_LOCAL_PROBES // (settling + _SAMPLES_A_PROBE * stride)
    for spread in np.geomspace(0.3, 0.05, np.clip(affordable, _FEWEST_LOCAL_PROBES, _LOCAL_PROBES)):
        action = np.clip(best + spread * rng.standard_normal(best.shape), -1, 1)
        if (loss := probe(action)[0]) < lowest:
            best, lowest = action, loss
    return losses, samples, lowest


def _measure_lag(env: gym.Env, theta_of: ThetaOf) -> float:
    """From a step response with common random numbers, within a factor of about two.

    Two runs under one seed hold different θs and then the same. Their gap is averaged over the
    windows of time [n, 2n), and under a geometric lag the last that counts has n near 1.5 lags.
    `perfenv.measure.mixing` is more exact, but needs a Problem.
    """
    action = np.random.default_rng(0).uniform(0.4, 0.8, env.action_space.shape)
    before, after = theta_of(-action), theta_of(action)

    def path(first: np.ndarray, steps: int, seed: int) -> np.ndarray:
        with seeded(env, seed):
            env.reset(seed=seed)
            hold(env, first, steps, keep=False)
            losses, samples = hold(env, after, steps)
        return np.column_stack([losses, samples.reshape(steps, -1)])

    def windows(steps: int, seed: int) -> list[np.ndarray]:
        gap = path(before, steps, seed) - path(after, steps, seed)
        return [gap[2**k - 1 : 2 ** (k + 1) - 1].mean(axis=0) for k in range(int(math.log2(steps)))]

    lag = 0.0
    for horizon in _HORIZONS:
        gaps = np.array([windows(horizon, seed) for seed in range(_REPLICATES)])
        size, error = abs(gaps.mean(axis=0)), gaps.std(axis=0, ddof=1) / math.sqrt(_REPLICATES)
        counts = (size > _SIGNIFICANT * error) & (size > _SHARE_LEFT * size.max(axis=0))
        seen = np.flatnonzero(counts.any(axis=1))
        lag = 2.0 ** seen[-1] / 1.5 if len(seen) else lag
        # Where the runs' noise has come apart, a slow response needs longer to stand out.
        hidden = horizon == _HORIZONS[0] and error[-1].max() > _SHARE_LEFT * size.max()
        if not (counts[-1].any() or hidden):
            break
    return lag
