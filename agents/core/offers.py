"""What an env offers an agent. It is never the truth."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core.region import Region
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.problem import declared


@dataclass(frozen=True)
class Offer:
    """Each is None unless the env has a problem, and no wrapper has changed what it means."""

    theta0: ArrayLike | None = None
    mixing_rate: float | None = None
    constraints: Constraints = None
    loss: Loss | None = None
    loss_gradient: LossGradient | None = None


def offer_of(env: gym.Env) -> Offer:
    bare = env.unwrapped
    problem = getattr(bare, "problem", None)
    if env.action_space != bare.action_space or _has_layer(env, gym.ActionWrapper):
        return Offer()
    members = declared(problem)
    theta0, loss = (getattr(problem, name, None) for name in ("theta0", "loss"))
    if env.observation_space != bare.observation_space or _has_layer(env, gym.ObservationWrapper):
        return Offer(theta0, members.mixing_rate, members.constraints)
    # Some agents compare the reward with ℓ, so the two must be in the same units.
    loss = None if _has_layer(env, gym.RewardWrapper) else loss
    return Offer(theta0, members.mixing_rate, members.constraints, loss, members.loss_gradient)


def start_of(env: gym.Env) -> np.ndarray:
    """Where every agent starts on `env`."""
    offer = offer_of(env)
    region = Region(env.action_space, offer.theta0, offer.constraints)
    return region.action(region.start)


def _has_layer(env: gym.Env, kind: type) -> bool:
    return isinstance(env, kind) or (isinstance(env, gym.Wrapper) and _has_layer(env.env, kind))
