import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.online import OnlineAgent
from agents.core.region import clamp
from agents.core.schedules import TwoTimescale, calibrate, epoch_constants, squared_norm
from perfenv.compiled import Struct, helper


def _update(s: Struct, loss: float) -> None:
    """Lines 9 to 11 of Algorithm 1, given the loss of the model deployed at step m of epoch k."""
    d = len(s.theta)
    _move(s, -s.eta * _forgetting_power(s, s.tau - s.m) * (d / s.delta) * loss)
    if s.m < s.tau:
        s.m += 1
        return
    if s.schedule.eta0:
        s.k += 1
    else:  # η₀ was left out, and is 0 while it is being measured
        calibrate(s.schedule, loss, d)
    _begin_epoch(s)


@helper
def _begin_epoch(s: Struct) -> None:
    """Lines 4 and 5, and line 13 by reservoir sampling."""
    s.delta, s.eta, tau = epoch_constants(s.schedule, s.k)
    s.tau = tau if s.schedule.eta0 else s.calibration_hold
    s.m = 1
    for i in range(len(s.u)):
        s.u[i] = s.rng.standard_normal()
    length = math.sqrt(squared_norm(s.u))
    for i in range(len(s.u)):
        s.u[i] /= length
    _move(s, 0.0)
    if s.rng.random() * (s.k + 1) < 1:
        for i in range(len(s.u)):
            s.random_iterate[i] = s.theta[i]


@helper
def _move(s: Struct, step: float) -> None:
    """θ ← θ + step·u, kept δ inside the box; then line 7, whose clamp only removes rounding."""
    delta = s.delta
    for i in range(len(s.theta)):
        theta = clamp(s.theta[i] + step * s.u[i], s.low[i] + delta, s.high[i] - delta)
        s.theta[i] = theta
        s.probe[i] = clamp(theta + delta * s.u[i], s.low[i], s.high[i])


@helper
def _forgetting_power(s: Struct, n: int) -> float:
    return s.powers[n] if n < len(s.powers) else s.forgetting**n


class DFOLambda(OnlineAgent):
    """DFO(λ): two-timescale derivative-free optimisation that uses every sample.

    In epoch k = 0, 1, ..., with u uniform on the unit sphere,

        δ = δ₀/(1+k)^β      η = η₀/(1+k)^α      τ = max(1, ⌈τ₀ ln(1+k)⌉)
        for m = 1..τ:   deploy θ + δu, receive ℓ;   θ ← θ − η λ^(τ−m) (d/δ) ℓ u

    θ is kept in the box shrunk by δ, and δ within the smallest half-width, so no probe is clipped.

    Args:
        forgetting: λ in [0, 1). With 0, all but an epoch's last sample are burn-in.
        eta0: η₀. By default gain·δ₀²/(dG), where G is the root mean square loss of ten settled
            probes, paid from the budget.
        delta0: δ₀. By default `radius` times the smallest half-width, or in an open box times
            max(1, ‖θ₀‖).
        tau0: τ₀. By default 2/ln(1/max(ρ, λ)). With 0 this is the paper's baseline DFO-GD.
        mixing_rate: 1 − ρ, for the defaults. 0.1 if unknown.

    Example:
        >>> import gymnasium as gym, perfenv
        >>> env = gym.make("perfenv/Quartic-v0")
        >>> agent = DFOLambda.for_env(env, eta0=0.003, delta0=2, seed=0)
        >>> perfenv.run(agent, env, 1e6, seed=0).theta.round()
        array([4.])

    Reference: Liu, Li and Wai, "Two-timescale Derivative Free Optimization for Performative
    Prediction with Markovian Data", ICML 2024, Algorithm 1.
    """

    search_space: ClassVar = {"gain": (0.01, 10), "radius": (0.1, 1), "forgetting": (0.1, 0.9)}
    _update = staticmethod(_update)
    _remedy = "lower eta0, or bound the action space"

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        forgetting: float = 0.5,
        eta0: float | None = None,
        delta0: float | None = None,
        tau0: float | None = None,
        alpha: float = 2 / 3,
        beta: float = 1 / 6,
        mixing_rate: float | None = None,
        gain: float = 0.3,
        radius: float = 0.5,
    ) -> None:
        super().__init__(space, theta0, seed=seed)
        forgetting = settings.number("forgetting", forgetting, "[0, 1)")
        schedule = TwoTimescale(
            self._region,
            eta0=eta0,
            delta0=delta0,
            tau0=tau0,
            alpha=alpha,
            beta=beta,
            gain=gain,
            radius=radius,
            memory=max(settings.lag_factor(mixing_rate), forgetting),
        )
        state = self._begin(
            schedule=Struct(**vars(schedule)),
            forgetting=forgetting,
            powers=forgetting ** np.arange(512.0),  # a look-up is a sixth of a whole step faster
            calibration_hold=1 + settings.settling_steps(mixing_rate),
            k=0,
            m=1,
            delta=0.0,
            eta=0.0,
            tau=1,
            u=np.zeros(self._region.size),
            random_iterate=self._region.start.copy(),
        )
        _begin_epoch(state)

    @property
    def epoch(self) -> int:
        """k: how many epochs are complete."""
        return self._state.k

    @property
    def random_iterate(self) -> np.ndarray:
        """The output of Theorem 3.1: θ at the start of a uniformly drawn epoch."""
        return self._state.random_iterate.reshape(self._region.shape).copy()
