"""Agents that model the population as a location family: θ shifts every sample alike."""

from typing import Any, Self

import gymnasium as gym
import numpy as np

from agents.base.size_limit import SizeLimitedAgent
from perfenv.core.errors import UnsuitableError
from perfenv.core.samples import Layout


class LocationAgent(SizeLimitedAgent):
    """The base class of such agents, which refuses the envs whose samples cannot be shifted."""

    needs = "loss"
    keeps_constraints = False
    _max_size = 2000  # the fit takes the square of this in memory, and the cube in time

    @classmethod
    def for_env(cls, env: Any, **options: Any) -> Self:
        agent = super().for_env(env, **options)
        space = env.observation_space
        structured = isinstance(space, gym.spaces.Tuple | gym.spaces.Dict)
        if structured and all(leaf.dtype.kind != "f" for leaf in Layout.of_space(space).leaves):
            raise UnsuitableError(
                f"{cls.__name__} shifts the real parts of samples, and these have only whole "
                "numbers. Choose an agent that needs only rewards, such as DFOPlus."
            )
        loss = agent.oracle.given_loss
        if loss is not None and space.dtype is not None and space.dtype.kind != "f":
            try:
                loss(agent.theta, np.full(space.shape or (), 0.5))
            except (IndexError, KeyError, TypeError):
                raise UnsuitableError(
                    f"{cls.__name__} shifts samples by fractions, and this loss takes only whole "
                    "numbers. Choose an agent that needs only rewards, such as DFOPlus."
                ) from None
        return agent
