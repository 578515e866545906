"""Gymnasium's wrappers, by what they change."""

from collections.abc import Iterator

import gymnasium as gym

CHECKERS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
"""These change nothing, and so may be stepped past."""
BOOKKEEPING = (*CHECKERS, gym.wrappers.RecordVideo, gym.wrappers.TimeLimit)
"""These change no action, sample or reward, and end an episode only by truncation."""
CHANGE_UNITS = (gym.ActionWrapper, gym.ObservationWrapper)
CHANGE_REWARDS = (gym.RewardWrapper, gym.wrappers.NormalizeReward)


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """Each wrapper from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def has_layer(env: gym.Env, kinds: type | tuple[type, ...], but: tuple[type, ...] = ()) -> bool:
    """Whether a layer is an instance of `kinds`, and not exactly of a class in `but`."""
    return any(isinstance(layer, kinds) and type(layer) not in but for layer in layers(env))


def time_limits(env: gym.Env) -> list[int]:
    """The steps that each `TimeLimit` allows, from the outside in."""
    return [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]


def keeps_actions(env: gym.Env) -> bool:
    """Whether an action means to the wrappers what it means to the env within."""
    return env.action_space == env.unwrapped.action_space and not has_layer(env, gym.ActionWrapper)
