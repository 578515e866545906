from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.holding import HoldingAgent
from agents.core.schedules import current_scale, step_scale

# Spall's practical exponents, and an offset that keeps the first steps small.
_ALPHA, _GAMMA, _OFFSET = 0.602, 0.101, 10


class SPSA(HoldingAgent):
    """Simultaneous perturbation stochastic approximation, holding each probe until it settles.

    With Δ uniform on {−1, 1}^d and lengths in half-widths of the box, in round k = 0, 1, ...,

        c = radius/(k+1)^0.101      g = (mean loss at θ + cΔ − mean loss at θ − cΔ)/2c
        θ ← θ − gain·gΔ/(G (k+11)^0.602)

    where G is the root mean square of g so far. θ is kept c inside the box.

    Args:
        wait: The samples dropped at each probe. By default, until 1% of a transient is left.
        batch: The samples averaged at each probe. By default `wait`, and at least 10.

    Reference: Spall, "Multivariate Stochastic Approximation Using a Simultaneous Perturbation
    Gradient Approximation", 1992.
    """

    search_space: ClassVar = {"gain": (0.02, 3.0), "radius": (0.03, 0.9), "batch": (1, 500)}

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        gain: float = 0.3,
        radius: float = 0.25,
        wait: int | None = None,
        batch: int | None = None,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed)
        self._gain = step_scale("gain", None, gain, 1.0)
        self._radius = settings.number("radius", radius, "(0, 1]")
        self._wait = settings.waiting_steps(wait, mixing_rate)
        self._batch = settings.averaging_steps(batch, self._wait)
        self._round = 0
        self._begin_round()

    def _begin_round(self) -> None:
        self._c = self._radius / (self._round + 1) ** _GAMMA
        self._delta = self._region.scales * self._rng.choice([-1.0, 1.0], self._region.size)
        self._centre = self._region.project(self._theta, self._c * self._region.scales)
        self._upper_loss: float | None = None
        self._deploy(self._centre + self._c * self._delta, wait=self._wait, batch=self._batch)

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        if self._upper_loss is None:
            self._upper_loss = float(losses.mean())
            self._deploy(self._centre - self._c * self._delta, wait=self._wait, batch=self._batch)
            return
        slope = (self._upper_loss - float(losses.mean())) / (2 * self._c)
        self._round += 1
        step = current_scale(self._gain, slope * slope) / (self._round + _OFFSET) ** _ALPHA
        self._theta = self._region.project(self._centre - step * slope * self._delta)
        self._begin_round()
