"""Agents whose fit outgrows a θ of many coordinates, and what they advise in their place."""

import math
from typing import Any, ClassVar, Self, cast

import gymnasium as gym
from numpy.typing import ArrayLike

from agents.base.hints import EnvHints, hints_of
from agents.base.holding import HoldingAgent
from perfenv.core.errors import UnsuitableError
from perfenv.core.vector_envs import AnyEnv, vector_of

ON_REWARDS_ALONE = (
    "DFOPlus (dfo-plus), which needs only rewards, but more samples for every coordinate"
)


class SizeLimitedAgent(HoldingAgent):
    """The base class of such agents, which refuses a θ of more than `_max_size` coordinates."""

    _max_size: ClassVar[int]

    def __init__(
        self, space: gym.spaces.Box, theta0: ArrayLike | None = None, **shared: Any
    ) -> None:
        if self._outgrows(space):
            given = EnvHints(loss=shared.get("loss"), loss_gradient=shared.get("loss_gradient"))
            raise self._too_large(space, given)
        super().__init__(space, theta0, **shared)

    @classmethod
    def for_env(cls, env: AnyEnv, **options: Any) -> Self:
        vector = vector_of(env)
        if cls._outgrows(space := (vector or env).action_space):
            raise cls._too_large(space, None if vector else hints_of(cast(gym.Env, env)))
        return super().for_env(env, **options)

    @classmethod
    def _outgrows(cls, space: object) -> bool:
        return isinstance(space, gym.spaces.Box) and math.prod(space.shape) > cls._max_size

    @classmethod
    def _too_large(cls, space: Any, hints: EnvHints | None) -> UnsuitableError:
        return UnsuitableError(
            f"{cls.__name__} takes up to {cls._max_size} coordinates, got "
            f"{math.prod(space.shape)}. {_advice(hints)}"
        )


def _advice(hints: EnvHints | None) -> str:
    """Only agents that run on what the env offers. On a vector env (None) that is rewards alone."""
    if hints is None:
        return f"Use {ON_REWARDS_ALONE}."
    has_gradient = hints.loss_gradient is not None
    if lacking := [f"`{name}`" for name in ("loss", "exposure") if getattr(hints, name) is None]:
        stable = ", or GreedySGD (sgd-gd) for the stable point" * has_gradient
        return (
            f"Use {ON_REWARDS_ALONE}{stable}. Guided (guided) needs far fewer samples, if it is "
            f"given {' and '.join(lacking)}."
        )
    slow = " It is slow with no `loss_gradient`." * (not has_gradient)
    return f"Use Guided (guided), which probes only the problem's exposure.{slow}"
