from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.online import OnlineAgent
from agents.core.region import clamp
from agents.core.schedules import current_scale, squared_norm, step_scale
from perfenv.compiled import Struct, helper

# u is cut off here, 6 times in 100,000, so that a probe fits in a box.
_MAX_DRAW = 4.0


def _update(s: Struct, loss: float) -> None:
    slope = (loss - s.answer[0]) / s.delta
    _move(s, -current_scale(s.eta, slope * slope * squared_norm(s.u)) * slope)


@helper
def _move(s: Struct, step: float) -> None:
    """θ ← θ + step·u, and the next probe."""
    margin = _MAX_DRAW * s.delta
    for i in range(len(s.theta)):
        s.theta[i] = clamp(s.theta[i] + step * s.u[i], s.low[i] + margin, s.high[i] - margin)
        s.u[i] = clamp(s.rng.standard_normal(), -_MAX_DRAW, _MAX_DRAW)
        s.probe[i] = clamp(s.theta[i] + s.delta * s.u[i], s.low[i], s.high[i])


class RSGF(OnlineAgent):
    """The randomised stochastic gradient-free method, made for data that do not react.

    With u ~ N(0, I), deploy θ + δu, then θ ← θ − η u (ℓ(θ + δu; Z) − ℓ(θ; Z))/δ. Both losses are
    on one sample, which hides the shift, so it finds the stable point.

    Args:
        eta: The constant step η. By default gain·R/G, where R is the box's smallest half-width and
            G the root mean square norm of the estimates so far.
        delta: δ. By default R/1000. θ is kept 4δ inside the box.

    Reference: Ghadimi and Lan, "Stochastic First- and Zeroth-order Methods for Nonconvex
    Stochastic Programming", 2013.
    """

    needs = "loss"
    search_space: ClassVar = {"gain": (1e-5, 1e-2)}
    _update = staticmethod(_update)
    _remedy = "lower eta"

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        loss: Callable | None = None,
        loss_gradient: Callable | None = None,
        eta: float | None = None,
        delta: float | None = None,
        gain: float = 2e-4,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        region = self._region
        delta = settings.optional("delta", delta, region.scale / 1000)
        state = self._begin(
            eta=step_scale("eta", eta, gain, region.scale),
            delta=min(delta, region.half_width / _MAX_DRAW),
            u=np.zeros(region.size),
        )
        _move(state, 0.0)
