import functools
import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core import settings
from agents.core.fitting.outliers import Outliers
from agents.core.holding import HoldingAgent
from agents.core.saving.state import Count, Shape
from perfenv.core.constraints import Constraints
from perfenv.core.errors import UnsuitableError

if TYPE_CHECKING:
    import cmaes

_MAX_SIZE, _MAX_ENTRIES = 1000, 10**8  # an update holds population·d² numbers: here 800 MB
_CLIFF = 300  # a gap between scores of this many times the spread of those below it
_MIN_BELOW = 4  # fewer scores can lie close together by chance
_WARY_GENERATIONS = 10  # after a cliff, in which the mean is not trusted to be off it
# Ranks are blind to rare losses, unless each hold has a few and the probes lie far enough apart.
_RARE_PER_HOLD, _MAX_GENERATION_SHARE = 4, 1 / 8
_RARE_NOISE = 0.2  # of the scores' spread: with more noise than that from them, the search widens
_WIDENING = 1.5  # a generation: more than the search narrows by itself

Point = Annotated[np.ndarray, Shape("directions")]
"""From the start, in half-widths, along each direction in which θ can move."""


@dataclass
class Search:
    """The attributes of `cmaes.CMA` that change as it learns, less their underscores.

    The package can save only by pickle, and drops its generator when it does, so we keep these and
    rebuild the optimiser from them.
    """

    mean: Point
    sigma: float
    C: Annotated[np.ndarray, Shape("directions", "directions")]
    p_sigma: Point
    pc: Point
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
    candidates: Annotated[np.ndarray, Shape(None, "directions")]
    scores: list[float] = field(default_factory=list)
    """Of the candidates held so far."""
    search: Search | None = None
    """None at a start or a restart."""
    outliers: Outliers | None = None
    """None in an agent from a file of format 1, which goes on without the guards."""
    wary: Count = 0
    """The generations left in which to recommend only a θ that has been held."""


class CMA(HoldingAgent):
    """CMA-ES from the `cmaes` package, holding each probe until it settles.

    It searches in half-widths of the box and recommends the mean of its search distribution.
    It never stops early: where `cmaes` would, it restarts around that mean.

    Two guards wake only on awkward losses. Near a cliff it recommends the good probe nearest the
    mean. Where rare losses dominate, it keeps its probes wide and long enough to weigh them.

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
    keeps_constraints = True
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        constraints: Constraints = None,
        sigma0: float = 0.3,
        population: int | None = None,
        wait: int | None = None,
        batch: int = 10,
        growth: float = 1.15,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, constraints=constraints)
        if (size := self._region.size) > _MAX_SIZE:
            raise UnsuitableError(
                f"CMA takes up to {_MAX_SIZE} coordinates, got {size}: use DFOPlus or SPSA"
            )
        d = self._region.basis.shape[1]
        usual = 4 + int(3 * np.log(d))
        population = 2 * usual if population is None else population
        batch = settings.count("batch", batch)
        self._settings = Settings(
            population=settings.count("population", population, 4, min(1e5, _MAX_ENTRIES // d**2)),
            sigma0=settings.number("sigma0", sigma0),
            wait=settings.waiting_steps(wait, mixing_rate),
            max_batch=max(batch, 2**16),
            growth=settings.number("growth", growth, "[1, 10]"),
        )
        self._state = State(float(batch), np.empty((0, d)), outliers=Outliers.none_yet(d))
        self._begin_generation()

    @property
    def status(self) -> str:
        if self._state.search is None and (self._theta == self._region.start).all():
            return f"it was still holding its first {self._settings.population} probes"
        return ""

    def _begin_generation(self) -> None:
        s, optimiser = self._state, self._optimiser
        optimiser.reseed_rng(int(self._rng.integers(2**32)))
        s.candidates = np.array([optimiser.ask() for _ in range(self._settings.population)])
        s.scores = []
        if s.outliers:
            s.outliers.cuts = np.zeros(len(s.candidates))
        self._deploy_next()

    def _deploy_next(self) -> None:
        probe = self._in_own_units(self._state.candidates[len(self._state.scores)])
        self._deploy(probe, wait=self._settings.wait, batch=int(self._state.batch))

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        s = self._state
        if s.outliers:
            screened = s.outliers.screen(losses, len(s.scores))[0]
            losses = screened if s.outliers.dominant else losses
        s.scores.append(float(losses.sum() / len(losses)))
        if len(s.scores) < self._settings.population:
            self._deploy_next()
            return
        optimiser, scores = self._optimiser, np.array(s.scores)
        optimiser.tell(list(zip(s.candidates, self._with_penalty(scores), strict=True)))
        self._theta = self._region.project(self._in_own_units(optimiser.mean))
        s.batch *= self._settings.growth
        if s.outliers:
            self._mind_cliffs(scores)
            self._mind_outliers(s.outliers, scores)
        s.batch = min(s.batch, self._settings.max_batch)
        s.search = Search(*(vars(optimiser)[f"_{item.name}"] for item in fields(Search)))
        if optimiser.should_stop():
            s.search = None
            del self._optimiser
        self._rng.integers(2**32)  # unused, but seeded runs depend on its being drawn
        self._begin_generation()

    def _with_penalty(self, scores: np.ndarray) -> np.ndarray:
        """Probes are projected onto the constraints, so beyond them the scores alone are flat."""
        if not self._region.constrained:
            return scores
        points = self._state.candidates
        beyond = points - self._as_point(self._region.project(self._in_own_units(points)))
        return scores + (scores.std() or 1) * (beyond**2).sum(axis=1) / points.var(axis=0).sum()

    def _mind_cliffs(self, scores: np.ndarray) -> None:
        """The mean of good probes can lie on a cliff between them."""
        s, order = self._state, scores.argsort()
        rises = scores[order[_MIN_BELOW - 1 :]] - scores[order[0]]
        cliff = ((np.diff(rises) > _CLIFF * rises[:-1]) & (rises[:-1] > 0)).any()
        s.wary = _WARY_GENERATIONS if cliff else max(s.wary - 1, 0)
        if s.wary:
            good = s.candidates[order[:_MIN_BELOW]]
            nearest = np.linalg.norm(good - self._optimiser.mean, axis=1).argmin()
            self._theta = self._region.project(self._in_own_units(good[nearest]))

    def _mind_outliers(self, outliers: Outliers, scores: np.ndarray) -> None:
        s, search = self._state, vars(self._optimiser)
        outliers.judge(s.candidates)
        if not outliers.dominant:
            return
        share = min(_RARE_PER_HOLD / outliers.count, _MAX_GENERATION_SHARE / len(scores))
        s.batch = max(s.batch, share * self.samples)
        if outliers.variance / s.batch > (_RARE_NOISE * scores.std()) ** 2:
            widest = self._settings.sigma0 / math.sqrt(search["_C"].diagonal().mean())
            search["_sigma"] = max(search["_sigma"], min(_WIDENING * search["_sigma"], widest))

    @functools.cached_property
    def _optimiser(self) -> "cmaes.CMA":
        import cmaes  # it imports scipy.stats, which is slow

        region = self._region
        bounds = None if region.constrained else self._as_point(np.stack([region.low, region.high]))
        optimiser = cmaes.CMA(
            self._as_point(self._theta),
            self._settings.sigma0,
            bounds=None if bounds is None else bounds.T,
            population_size=self._settings.population,
        )
        # It stops when past scores are all alike, and would read them from uninitialised memory.
        vars(optimiser)["_tolfun"] = -math.inf
        vars(optimiser)["_funhist_values"].fill(0)
        if (search := self._state.search) is not None:
            vars(optimiser).update({f"_{name}": value for name, value in vars(search).items()})
        return optimiser

    def __getstate__(self) -> tuple[dict[str, Any]]:
        """Without the optimiser, whose own pickle rounds its covariance."""
        return ({name: item for name, item in vars(self).items() if name != "_optimiser"},)

    def _in_own_units(self, points: np.ndarray) -> np.ndarray:
        region = self._region
        moves = points @ region.basis.T if region.constrained else points
        return region.start + region.scales * moves

    def _as_point(self, thetas: np.ndarray) -> np.ndarray:
        moves = (thetas - self._region.start) / self._region.scales
        return moves @ self._region.basis if self._region.constrained else moves
