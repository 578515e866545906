from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core import settings
from agents.core.holding import HoldingAgent

# The attributes of `cmaes.CMA` that change as it learns. The package can save only by pickle, and
# drops its generator when it does, so we keep these and rebuild the optimiser each generation.
_SEARCH_STATE = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g")


class CMA(HoldingAgent):
    """CMA-ES from the `cmaes` package, holding each probe until it settles.

    It searches in half-widths of the box and recommends the mean of its search distribution.
    It never stops early: where `cmaes` would, it restarts around that mean.

    Args:
        sigma0: The initial standard deviation, in half-widths.
        population: The probes in a generation. By default twice the usual 4 + 3 ln d, for noise.
        wait: The samples dropped at each probe. By default, until 1% of a transient is left.
        batch: The samples averaged at each probe at first. Few are needed while the search is
            wide, and long holds would leave a small budget too few generations.
        growth: The factor on `batch` with each generation, so that noise does not stall the search.

    References: Hansen, "The CMA Evolution Strategy: A Tutorial", 2016. Nomura and Shibata, "cmaes:
    A Simple yet Practical Python Library for CMA-ES", 2024.
    """

    search_space: ClassVar = {"sigma0": (0.05, 1.0), "population": (4, 100), "batch": (1, 500)}
    _remedy = "lower sigma0, or bound the action space"

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: Any = None,
        *,
        seed: int | None = None,
        sigma0: float = 0.3,
        population: int | None = None,
        wait: int | None = None,
        batch: int = 10,
        growth: float = 1.15,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed)
        usual = 4 + int(3 * np.log(self._region.size))
        self._population = settings.count(
            "population", 2 * usual if population is None else population, 4, 1e5
        )
        self._sigma0 = settings.number("sigma0", sigma0)
        self._wait = settings.waiting_steps(wait, mixing_rate)
        self._batch = float(settings.count("batch", batch))
        self._max_batch = max(self._batch, 2**16)
        self._growth = settings.number("growth", growth, "[1, 10]")
        self._search: dict[str, Any] = {}
        self._begin_generation(self._optimiser())

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        self._scores.append(float(losses.mean()))
        if len(self._scores) < self._population:
            self._deploy_next()
            return
        optimiser = self._optimiser()
        optimiser.tell(list(zip(self._candidates, self._scores, strict=True)))
        self._theta = self._region.project(self._in_own_units(optimiser.mean))
        self._batch = min(self._batch * self._growth, self._max_batch)
        self._search = {name: getattr(optimiser, name) for name in _SEARCH_STATE}
        if optimiser.should_stop():
            self._search = {}
        self._begin_generation(self._optimiser())

    def _optimiser(self) -> Any:
        import cmaes  # it imports scipy.stats, which is slow

        region = self._region
        bounds = (np.stack([region.low, region.high]) - region.start) / region.scales
        optimiser = cmaes.CMA(
            (self._theta - region.start) / region.scales,
            self._sigma0,
            bounds=bounds.T,
            population_size=self._population,
            seed=int(self._rng.integers(2**32)),
        )
        vars(optimiser).update(self._search)
        return optimiser

    def _begin_generation(self, optimiser: Any) -> None:
        self._candidates = np.array([optimiser.ask() for _ in range(self._population)])
        self._scores: list[float] = []
        self._deploy_next()

    def _deploy_next(self) -> None:
        probe = self._in_own_units(self._candidates[len(self._scores)])
        self._deploy(probe, wait=self._wait, batch=int(self._batch))

    def _in_own_units(self, point: np.ndarray) -> np.ndarray:
        return self._region.start + self._region.scales * point
