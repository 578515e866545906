"""The wrappers that a trained model's env had, so far as they change what it sees or does."""

import contextlib
import copy
from typing import TYPE_CHECKING, cast

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from perfenv.core.contracts import Sample
from perfenv.envs.copies import Copier, layers, seeded
from perfenv.envs.wrappers import PolicyWrapper, Step

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

_CHANGE_UNITS = (gym.ActionWrapper, gym.ObservationWrapper)
_LEAVE_UNITS = (
    gym.RewardWrapper,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordVideo,
    gym.wrappers.TimeLimit,
)
_TRIAL_STEPS = 32


def wrapper_kinds(model: "BaseAlgorithm") -> tuple[type, ...]:
    """The classes of wrapper that it needs. A model that was loaded from a file shows none."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    if model.env is None:
        return ()
    kinds: list[type] = [kind for kind in _CHANGE_UNITS if any(model.env.env_is_wrapped(kind))]
    if isinstance(base := model.env.unwrapped, DummyVecEnv):  # others are in other processes
        kinds += [type(layer) for layer in layers(base.envs[0]) if _alters_unannounced(layer)]
    return tuple(kinds)


def _alters_unannounced(layer: gym.Env) -> bool:
    """Whether a plain `Wrapper` changes actions or samples, or cannot be shown not to."""
    from stable_baselines3.common.monitor import Monitor

    known = (*_CHANGE_UNITS, *_LEAVE_UNITS, Monitor, PolicyWrapper)
    if not isinstance(layer, gym.Wrapper) or isinstance(layer, known):
        return False
    try:
        with contextlib.closing(Copier(layer)()) as twin, seeded(twin, 0):
            return _alters(cast(gym.Wrapper, twin))
    except Exception:  # it cannot be copied, or refuses a random action
        return True


def _alters(wrapper: gym.Wrapper) -> bool:
    wrapper.env = within = _Logged(wrapper.env)
    wrapper.reset(seed=0)
    for _ in range(_TRIAL_STEPS):
        action, within.steps = wrapper.action_space.sample(), []
        sample, _, terminated, truncated, _ = wrapper.step(action.copy())
        if not data_equivalence(within.steps, [(action, sample)]):
            return True
        if terminated or truncated:
            wrapper.reset()
    return False


class _Logged(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.steps: list[tuple[object, Sample]] = []

    def step(self, action: object) -> Step:
        given, outcome = copy.deepcopy(action), self.env.step(action)
        self.steps.append((given, copy.deepcopy(outcome[0])))
        return outcome
