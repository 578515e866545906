from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core import settings
from agents.core.holding import HoldingAgent
from agents.core.state import Count, Rows, Shape, Vector

if TYPE_CHECKING:
    import cmaes


@dataclass
class Search:
    """The attributes of `cmaes.CMA` that change as it learns, less their underscores.

    The package can save only by pickle, and drops its generator when it does, so we keep these and
    rebuild the optimiser each generation.
    """

    mean: Vector
    sigma: float
    C: Annotated[np.ndarray, Shape("d", "d")]
    p_sigma: Vector
    pc: Vector
    g: Count


@dataclass(frozen=True)
class Settings:
    population: Count
    sigma0: float
    wait: Count
    max_batch: float
    growth: float


@dataclass
class State:
    batch: float
    candidates: Rows
    scores: list[float] = field(default_factory=list)
    """Of the candidates held so far."""
    search: Search | None = None
    """None at a start or a restart."""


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
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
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
        population = 2 * usual if population is None else population
        batch = settings.count("batch", batch)
        self._settings = Settings(
            population=settings.count("population", population, 4, 1e5),
            sigma0=settings.number("sigma0", sigma0),
            wait=settings.waiting_steps(wait, mixing_rate),
            max_batch=max(batch, 2**16),
            growth=settings.number("growth", growth, "[1, 10]"),
        )
        self._state = State(float(batch), candidates=np.empty((0, self._region.size)))
        self._begin_generation(self._optimiser())

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        self._state.scores.append(float(losses.mean()))
        if len(self._state.scores) < self._settings.population:
            self._deploy_next()
            return
        optimiser = self._optimiser()
        optimiser.tell(list(zip(self._state.candidates, self._state.scores, strict=True)))
        self._theta = self._region.project(self._in_own_units(optimiser.mean))
        self._state.batch = min(self._state.batch * self._settings.growth, self._settings.max_batch)
        learnt = Search(*(vars(optimiser)[f"_{item.name}"] for item in fields(Search)))
        self._state.search = None if optimiser.should_stop() else learnt
        self._begin_generation(self._optimiser())

    def _optimiser(self) -> "cmaes.CMA":
        import cmaes  # it imports scipy.stats, which is slow

        region = self._region
        bounds = (np.stack([region.low, region.high]) - region.start) / region.scales
        optimiser = cmaes.CMA(
            (self._theta - region.start) / region.scales,
            self._settings.sigma0,
            bounds=bounds.T,
            population_size=self._settings.population,
            seed=int(self._rng.integers(2**32)),
        )
        if (search := self._state.search) is not None:
            vars(optimiser).update({f"_{name}": value for name, value in vars(search).items()})
        return optimiser

    def _begin_generation(self, optimiser: "cmaes.CMA") -> None:
        self._state.candidates = np.array(
            [optimiser.ask() for _ in range(self._settings.population)]
        )
        self._state.scores = []
        self._deploy_next()

    def _deploy_next(self) -> None:
        probe = self._in_own_units(self._state.candidates[len(self._state.scores)])
        self._deploy(probe, wait=self._settings.wait, batch=int(self._state.batch))

    def _in_own_units(self, point: np.ndarray) -> np.ndarray:
        return self._region.start + self._region.scales * point
