"""Whether an env allows an agent's θ, and if not, what the agent's author should change."""

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import brief
from perfenv.core.constraints import Polytope
from perfenv.measure.checks.behaviour import show


class NotAllowedError(ValueError):
    """An agent gave a θ that the env does not allow."""


class OutsideError(NotAllowedError):
    """That θ had the right shape."""


class Allowed:
    """The actions of an env, to within the rounding of float32, as they are now."""

    def __init__(self, env: gym.Env) -> None:
        space = env.action_space
        assert isinstance(space, gym.spaces.Box)
        self._shape = space.shape
        declared: Polytope | None = getattr(space, "polytope", None)
        self._region = declared or Polytope.of(space.low, space.high)
        self._floor, self._ceiling = self._region.tolerant_bounds()
        self._latest = b""

    def require_recommended(self, theta: np.ndarray) -> None:
        if not np.isfinite(theta).all():
            raise ArithmeticError(f"the recommendation is not finite: {brief(theta)}")
        self.require(theta, "`theta` is")

    def require(self, given: object, what: str) -> None:
        """`what` begins the message."""
        region, theta = self._region, np.asarray(given)
        if theta.dtype.kind not in "biuf" or theta.size != region.low.size:
            raise NotAllowedError(
                f"{what} {given!r:.80}, but this env's θ is an array of shape {self._shape}. Take "
                "the shape from `space`"
            )
        if (bits := theta.tobytes()) == self._latest:
            return
        theta = theta.ravel()
        if not (within := (self._floor <= theta) & (theta <= self._ceiling)).all():
            at = int(within.argmin())
            remedy = "Clip every probe, and `theta`, to `space.low` and `space.high`"
            raise OutsideError(
                f"{what} {show(theta)}, where {region.name(at)} must be from {region.low[at]:g} to "
                f"{region.high[at]:g}. "
                + (remedy if np.isfinite(theta[at]) else "Look for an overflow, or a division by 0")
            )
        if len(region.matrix) and not region.keeps(theta):
            raise OutsideError(
                f"{region.refusal(theta, f'{what} a θ that')}. Take `constraints=`, and project "
                "every probe, and `theta`, with `agents.Region(space, theta0, constraints).project`"
            )
        self._latest = bits
