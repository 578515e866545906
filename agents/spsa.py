from dataclasses import dataclass, field
from typing import ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core import settings
from agents.core.holding import HoldingAgent
from agents.core.schedules import Sizes, StepRule, step_constant, step_rule
from agents.core.state import Count, Vector

# Spall's practical exponents, and an offset that keeps the first steps small.
_ALPHA, _GAMMA, _OFFSET = 0.602, 0.101, 10


@dataclass(frozen=True)
class Settings:
    gain: StepRule
    radius: float
    wait: Count
    batch: Count


@dataclass
class State:
    delta: Vector
    centre: Vector
    c: float
    round: Count = 0
    upper_loss: float | None = None
    """The mean loss at θ + cΔ, once that hold is over."""
    sizes: Sizes = field(default_factory=Sizes)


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
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        gain: float = 0.3,
        radius: float = 0.25,
        wait: int | None = None,
        batch: int | None = None,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed)
        wait = settings.waiting_steps(wait, mixing_rate)
        self._settings = Settings(
            gain=step_rule("gain", None, gain, 1.0),
            radius=settings.number("radius", radius, "(0, 1]"),
            wait=wait,
            batch=settings.averaging_steps(batch, wait),
        )
        self._state = State(np.zeros_like(self._theta), self._theta, self._settings.radius)
        self._begin_round()

    def _begin_round(self) -> None:
        s, region = self._state, self._region
        s.c = self._settings.radius / (s.round + 1) ** _GAMMA
        s.delta = region.scales * self._rng.choice([-1.0, 1.0], region.size)
        s.centre = region.project(self._theta, s.c * region.scales)
        s.upper_loss = None
        self._hold_at(s.centre + s.c * s.delta)

    def _hold_at(self, probe: np.ndarray) -> None:
        self._deploy(probe, wait=self._settings.wait, batch=self._settings.batch)

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        s = self._state
        if s.upper_loss is None:
            s.upper_loss = float(losses.mean())
            self._hold_at(s.centre - s.c * s.delta)
            return
        slope = (s.upper_loss - float(losses.mean())) / (2 * s.c)
        s.round += 1
        gain = step_constant(self._settings.gain, s.sizes, slope * slope)
        step = gain / (s.round + _OFFSET) ** _ALPHA
        self._theta = self._region.project(s.centre - step * slope * s.delta)
        self._begin_round()
