from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.location import LocationAgent

# Once the answer is deployed nothing is learnt, so any long hold will do.
_IDLE_HOLD = 10_000


class TwoStage(LocationAgent):
    """Fit how θ moves the population, then minimise the risk of that fit.

    Deploy `draws` Gaussian draws of θ around θ₀, and regress Z on θ, with an intercept, for M.
    Collect `base_samples` samples z at θ₀. Deploy the minimiser of the mean of ℓ(θ; z + M(θ − θ₀)),
    found by L-BFGS-B from θ₀.

    On a chain the fit finds γM and not M, so with `wait=0` it misses the optimum.

    Args:
        wait: How many samples to drop at each draw, while the population settles.
        spread: The draws' standard deviation, as a share of each half-width.

    Reference: Miller, Perdomo and Zrnic, "Outside the Echo Chamber: Optimizing the Performative
    Risk", 2021.
    """

    search_space: ClassVar = {"draws": (50, 10_000), "wait": (1, 200), "spread": (0.05, 1)}
    _remedy = "the fitted risk has no minimum, so bound the action space"

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        loss: Callable | None = None,
        loss_gradient: Callable | None = None,
        draws: int = 10_000,
        base_samples: int = 10_000,
        wait: int = 0,
        spread: float = 0.5,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        self._draws_left = settings.count("draws", draws, least=self._region.size + 1)
        self._base_samples = settings.count("base_samples", base_samples)
        self._wait = settings.count("wait", wait, least=0)
        self._spread = settings.number("spread", spread) * self._region.scales
        self._base_wait = max(self._wait, 2 * settings.settling_steps(mixing_rate))
        self._gram = np.zeros((self._region.size + 1,) * 2)
        self._cross: Any = 0.0
        self._solved = False
        self._deploy_draw()

    def _learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        if self._draws_left:
            self._record(samples[0])
        else:
            if not self._solved:
                self._theta, self._solved = self._minimise(samples), True
            self._deploy(self._theta, wait=_IDLE_HOLD)

    def _deploy_draw(self) -> None:
        noise = self._rng.standard_normal(self._region.size)
        self._deploy(self._theta + self._spread * noise, wait=self._wait)

    def _record(self, sample: np.ndarray) -> None:
        row = np.append((self._probe - self._theta) / self._spread, 1.0)
        self._gram += np.outer(row, row)
        self._cross = self._cross + np.outer(row, sample)
        self._draws_left -= 1
        if self._draws_left:
            self._deploy_draw()
        else:
            self._deploy(self._theta, wait=self._base_wait, batch=self._base_samples)

    def _minimise(self, base: np.ndarray) -> np.ndarray:
        start = self._theta
        response = np.linalg.lstsq(self._gram, self._cross)[0][:-1].T / self._spread
        return self._region.minimise(
            lambda theta: self._shifted_loss(theta, base, response @ (theta - start)), start
        )
