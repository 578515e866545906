"""The two-point estimators of Liu, Li and Wai (2024), section 4.1."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.holding import HoldingAgent
from agents.core.region import random_direction
from agents.core.schedules import TwoTimescale, calibrate, epoch_constants


class _TwoPoint(HoldingAgent):
    search_space: ClassVar = {"gain": (0.01, 10), "radius": (0.05, 1)}
    _remedy = "lower eta0, or bound the action space"

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        loss: Callable | None = None,
        loss_gradient: Callable | None = None,
        eta0: float | None = None,
        delta0: float | None = None,
        tau0: float | None = None,
        alpha: float = 2 / 3,
        beta: float = 1 / 6,
        mixing_rate: float | None = None,
        gain: float = 1.0,
        radius: float = 0.3,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        self._schedule = TwoTimescale(
            self._region,
            eta0=eta0,
            delta0=delta0,
            tau0=tau0,
            alpha=alpha,
            beta=beta,
            gain=gain,
            radius=radius,
            memory=settings.lag_factor(mixing_rate),
        )
        self._settling = settings.settling_steps(mixing_rate)
        self._epoch = 0
        self._probe_loss: float | None = None
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._delta, self._eta, tau = epoch_constants(self._schedule, self._epoch)
        self._wait = tau - 1 if self._schedule.eta0 else self._settling
        self._theta = self._region.project(self._theta, self._delta)
        self._direction = random_direction(self._rng, self._region.size)
        self._deploy(self._theta + self._delta * self._direction, wait=self._wait)

    def _step(self, difference: float) -> None:
        d = self._region.size
        if self._schedule.eta0:
            self._theta -= self._eta * (d / self._delta) * difference * self._direction
            self._epoch += 1
        else:
            calibrate(self._schedule, difference, d)
        self._begin_epoch()


class TwoPointSameSample(_TwoPoint):
    """2pt-I: both losses on one sample. That hides the shift, so it finds the stable point.

    Hold θ + δu for τ steps. With the last sample, θ ← θ − η (d/δ)(ℓ(θ + δu; Z) − ℓ(θ; Z))u.
    The settings are `DFOLambda`'s, with G the root mean square of the difference.
    """

    needs = "loss"

    def _learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        self._step(float(losses[0]) - self._oracle.loss(self._theta, samples))


class TwoPointTwoSamples(_TwoPoint):
    """2pt-II: each loss on its own settled sample. It finds the optimum, at two holds an epoch.

    Hold θ + δu for τ steps, then θ for τ steps. With the last loss of each,
    θ ← θ − η (d/δ)(ℓ₁ − ℓ₂)u. The settings are `DFOLambda`'s, with G the root mean square of the
    difference.
    """

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        if self._probe_loss is None:
            self._probe_loss = float(losses[0])
            self._deploy(self._theta, wait=self._wait)
        else:
            difference, self._probe_loss = self._probe_loss - float(losses[0]), None
            self._step(difference)
