"""Copies of other people's envs that are faithful, and that repeat under a seed."""

import contextlib
import copy
import inspect
import pickle
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from perfenv.core.generators import global_generators


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """Each wrapper from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


class Copier:
    """Makes copies of `env` as it stands, here or on a worker.

    Copying an `EzPickle` builds it afresh from its arguments, which loses every later change. So
    its attributes are carried beside it, but for handles that cannot be copied.
    """

    def __init__(self, env: gym.Env) -> None:
        rebuilt = [layer for layer in layers(env) if isinstance(layer, EzPickle)]
        self._parts = env, [(layer, _copyable(vars(layer))) for layer in rebuilt]

    def __call__(self) -> gym.Env:
        env, rebuilt = copy.deepcopy(self._parts)
        for layer, attributes in rebuilt:
            vars(layer).update(attributes)
        return env


def _copyable(attributes: dict[str, object]) -> dict[str, object]:
    kept = {}
    for name, value in attributes.items():
        try:
            copy.deepcopy(value)
        except (TypeError, pickle.PicklingError):
            continue
        kept[name] = value
    return kept


@contextlib.contextmanager
def seeded(env: gym.Env, seed: int) -> Iterator[None]:
    """Seed what `env.reset(seed=...)` does not: its spaces, and for now the global generators."""
    streams = np.random.SeedSequence(seed)

    def next_seed() -> int:
        return int(streams.spawn(1)[0].generate_state(1)[0])

    with global_generators(next_seed()):
        for layer in reversed(list(layers(env))):
            for name, shared in inspect.getmembers_static(type(layer), _is_space):
                vars(layer).setdefault(name, copy.deepcopy(shared))  # or all copies share a stream
            for space in filter(_is_space, vars(layer).values()):
                space.seed(next_seed())
        yield


def _is_space(value: object) -> bool:
    return isinstance(value, gym.Space)
