"""Whether an env's episodes end, and so what a study of it seeks."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from agents.base.hints import hints_of
from agents.base.region import Region
from perfenv.core.episodes import Objective
from perfenv.core.wrappers import time_limits
from perfenv.study.variants import EnvVariant

# Episodes longer than a tenth of a run are too few to learn from.
_SHARE_OF_A_RUN, _FEWEST_STEPS, _MOST_STEPS = 10, 2500, 50_000
_THETAS, _EPISODES_AT_EACH = 8, 4


def with_objective(variant: EnvVariant, objective: Objective | None, samples: int) -> EnvVariant:
    """Unless one is given, it is "return" if an episode terminates in a trial across the box."""
    if variant.problem is not None:
        if objective == "return":
            raise ValueError(
                f'{variant.title} never ends, so it has no return: say objective="step"'
            )
        return variant
    steps = min(max(samples // _SHARE_OF_A_RUN, _FEWEST_STEPS), _MOST_STEPS)
    with variant.opened(seed=0) as env:
        lengths, terminated = _trial(env, steps)
        is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        limits = time_limits(env)
    # A limit that is longer than any trial only stands for "never".
    lengths = lengths or sorted(limit for limit in limits if limit <= _MOST_STEPS)[:1]
    # Discrete actions usually seek a goal, which a trial's random ones may never reach.
    if objective is None and (terminated or (lengths and is_discrete)):
        objective = "return"
    if objective == "return" and not lengths:
        lengths = [steps]
    return dataclasses.replace(
        variant,
        known_objective=objective,
        trial_steps=steps,
        episode_steps=math.ceil(np.mean(lengths)) if lengths else 0,
        description=variant.description | ({"objective": objective} if objective else {}),
    )


def _trial(env: gym.Env, steps: int) -> tuple[list[int], bool]:
    """The lengths of the episodes that ended, and whether any terminated."""
    actors, lengths, length, any_terminated = _actors(env), [], 0, False
    with contextlib.suppress(Exception), np.errstate(all="ignore"):  # for the runs to report
        env.reset(seed=0)
        for index, act in enumerate(actors, 1):
            for _ in range(steps // _THETAS):
                _, _, terminated, truncated, _ = env.step(act())
                length += 1
                if terminated or truncated:
                    lengths.append(length)
                    length, any_terminated = 0, any_terminated or bool(terminated)
                    env.reset()
                    if len(lengths) >= index * _EPISODES_AT_EACH:
                        break
    return lengths, any_terminated


def _actors(env: gym.Env) -> list[Callable[[], object]]:
    """Each gives the actions of one part of the trial: a θ of its own, or else random ones."""
    if isinstance(env.action_space, gym.spaces.Discrete):
        return [env.action_space.sample] * _THETAS
    hints = hints_of(env, with_loss=False)
    region = Region(env.action_space, hints.theta0, hints.constraints)
    moves = np.random.default_rng(0).uniform(-1, 1, (_THETAS // 2, region.size))
    moves *= np.linspace(0, 1, _THETAS // 2)[:, None] * region.scales
    both_ways = np.stack([moves, -moves], 1).reshape(_THETAS, -1)
    return [region.action(region.project(region.start + move)).copy for move in both_ways]
