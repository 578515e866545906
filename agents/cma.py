import functools
import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.rounds import Plan
from agents.base.size_limit import SizeLimitedAgent
from agents.parts import candidates
from agents.parts.candidates import PROBE, CandidateTest
from agents.parts.winsorising import BLOCKS, Winsoriser, must_restart, split_tail
from agents.saving.state import Count, Shape
from perfenv.core.constraints import Constraints
from perfenv.core.errors import UnsuitableError

if TYPE_CHECKING:
    import cmaes

_MAX_ENTRIES = 10**8  # an update holds population·d² numbers: here 800 MB
# Ranks favour the noisiest probes, unless each hold has this many of the rare losses.
_RARE_PER_HOLD = 8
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
    robust: bool


@dataclass
class State:
    batch: float
    test: CandidateTest
    points: Annotated[np.ndarray, Shape(None, "directions")]
    scores: list[float] = field(default_factory=list)
    """Of the `points` held so far, but for the last. After that, their new mean is tested."""
    search: Search | None = None
    """None at a start or a restart."""
    winsoriser: Winsoriser = field(default_factory=Winsoriser)


class CMA(SizeLimitedAgent):
    """CMA-ES from the `cmaes` package: the library's method, or our variant of it.

    Each probe is held until it settles. The search is in half-widths of the box. Probes are
    projected into the region, with a penalty on the distance. It never stops early: where `cmaes`
    would, it restarts around its recommendation.

    With `robust=False`, which studies call `cma-plain`, that is all: the library ranks plain means
    and adapts its own step size, and the recommendation is the mean of its distribution.

    The default is our variant. It cuts back huge losses until they recur, and then keeps its probes
    long and wide enough to weigh them, overriding the library's step size. It holds the mean after
    each generation, and recommends it unless it does worse than the last recommendation.

    On N copies, a generation is rounded up to fill whole rounds. In our variant, two places in its
    last round go to the test of the last generation's mean.

    Args:
        space: As for `Agent`.
        theta0: As for `Agent`.
        seed: As for `Agent`.
        constraints: As for `Agent`.
        sigma0: The initial standard deviation, in half-widths.
        population: The probes in a generation. By default twice the usual 4 + 3 ln d, for noise.
        wait: The samples dropped at each probe. By default, until 1% of a transient is left.
        batch: The samples averaged at each probe at first. Few are needed while the search is
            wide, and long holds would leave a small budget too few generations.
        growth: The factor on `batch` with each generation, so that noise does not stall the search.
        robust: Whether to run our variant.
        mixing_rate: For the default `wait`. 0.1 if unknown.

    Raises:
        UnsuitableError: If θ has over 1,000 coordinates.
        ValueError: If a setting is out of range.

    References: Hansen, "The CMA Evolution Strategy: A Tutorial", 2016. Nomura and Shibata, "cmaes:
    A Simple yet Practical Python Library for CMA-ES", 2024.
    """

    search_space: ClassVar = {"sigma0": (0.05, 1.0), "population": (4, 100), "batch": (1, 500)}
    remedy = "lower sigma0, or bound the action space"
    takes_copies = True
    _max_size = 1000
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
        robust: bool = True,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, constraints=constraints)
        d = self.region.basis.shape[1]
        usual = 4 + int(3 * np.log(d))
        population = 2 * usual if population is None else population
        batch = settings.count("batch", batch)
        self._settings = Settings(
            population=settings.count("population", population, 4, min(1e5, _MAX_ENTRIES // d**2)),
            sigma0=settings.number("sigma0", sigma0),
            wait=settings.waiting_steps(wait, mixing_rate),
            max_batch=max(batch, 2**16),
            growth=settings.number("growth", growth, "[1, 10]"),
            robust=settings.switch("robust", robust),
        )
        self._state = State(float(batch), candidates.new_test(self.iterate), np.empty((0, d)))
        self._begin_generation()

    @property
    def status(self) -> str:
        if self._state.search is None and (self.iterate == self.region.start).all():
            return f"it was still holding its first {self._settings.population} probes"
        return ""

    def _begin_generation(self, size: int | None = None) -> None:
        s, size = self._state, size or self._settings.population
        if size != len(s.points):  # the optimiser is made for as many points as there are
            s.points = np.empty((size, s.points.shape[1]))
            vars(self).pop("_optimiser", None)
        self._optimiser.reseed_rng(int(self.rng.integers(2**32)))
        s.points = np.array([self._optimiser.ask() for _ in range(size)])
        s.scores = []
        self._hold_at(self._in_own_units(s.points[0]))

    def _hold_at(self, theta: np.ndarray) -> None:
        probe = self.region.project(theta)  # in the units of its search
        self.deploy(probe, wait=self._settings.wait, batch=int(self._state.batch))

    def learn(self, losses: np.ndarray, samples: None) -> None:
        s, test = self._state, self._state.test
        score = self._score(losses)
        if must_restart(s.winsoriser, test.gain):
            self._restart()
        elif test.holding == PROBE and len(s.scores) + 1 < len(s.points):
            s.scores.append(score)
            self._hold_at(self._in_own_units(s.points[len(s.scores)]))
            return
        elif test.holding == PROBE:
            self._end_generation(np.array([*s.scores, score]))
        else:
            self._judge(score)
        self.plan_hold()

    def plan_hold(self) -> None:
        s = self._state
        s.batch = min(s.batch, self._settings.max_batch)
        if s.test.holding == PROBE:
            self._begin_generation()
        else:
            self._hold_at(candidates.on_trial(s.test))

    def plan_round(self, copies: int) -> Plan:
        s, fixed = self._state, self._settings
        spared = [candidates.on_trial(s.test), s.test.incumbent] if fixed.robust else []
        size = copies * math.ceil((fixed.population + len(spared)) / copies) - len(spared)
        if size * s.points.shape[1] ** 2 > _MAX_ENTRIES:
            raise UnsuitableError(f"{copies} copies are too many for CMA here: use DFOPlus or SPSA")
        if not s.scores or len(s.scores) % copies or len(s.points) != size:
            s.batch = min(s.batch, fixed.max_batch)
            self._begin_generation(size)
        points = self._in_own_units(s.points[len(s.scores) :][:copies])
        probes = [*self.region.project(points), *spared][:copies]
        return Plan(np.array(probes), np.empty((0, self.region.size)), fixed.wait, int(s.batch))

    def learn_round(self, directions: np.ndarray, losses: np.ndarray) -> None:
        s = self._state
        for row in losses:
            score = self._score(row)
            if must_restart(s.winsoriser, s.test.gain):
                self._restart()
                return
            if len(s.scores) < len(s.points):
                s.scores.append(score)
            elif s.test.holding != PROBE:
                self._judge(score)
        # On two copies, the test has a round to itself.
        if len(s.scores) == len(s.points) and (len(losses) > 2 or s.test.holding == PROBE):
            self._end_generation(np.array(s.scores))

    def _restart(self) -> None:
        s = self._state
        candidates.restart(s.test)
        s.scores = []
        self.iterate, s.batch = s.test.origin.copy(), _RARE_PER_HOLD * s.winsoriser.gap
        self._forget_search()

    def _judge(self, score: float) -> None:
        s = self._state
        candidates.judge(s.test, score, s.winsoriser.width / math.sqrt(BLOCKS))
        self.iterate = s.test.incumbent.copy()

    def _score(self, losses: np.ndarray) -> float:
        """A hold's mean loss, which our variant winsorises."""
        if not self._settings.robust:
            return float(losses.mean())
        count = min(len(losses), BLOCKS)
        edges = np.arange(count + 1) * len(losses) // count
        sizes = edges[1:] - edges[:-1]
        blocks = np.add.reduceat(losses, edges[:-1]) / sizes
        tail = split_tail(self._state.winsoriser, blocks, len(losses), 0)
        return float(blocks @ sizes / len(losses) + tail)

    def _end_generation(self, scores: np.ndarray) -> None:
        s, optimiser = self._state, self._optimiser
        optimiser.tell(list(zip(s.points, self._with_penalty(scores), strict=True)))
        mean = self.region.project(self._in_own_units(optimiser.mean))
        rare_noise = math.sqrt(s.winsoriser.variance / int(s.batch))
        s.batch, s.scores = s.batch * self._settings.growth, []
        if rare_noise > s.winsoriser.width:  # the holds are too short to average the tail out
            s.batch *= 2
        if s.winsoriser.gap and rare_noise > _RARE_NOISE * scores.std():
            self._widen()
        if self._settings.robust:
            candidates.propose(s.test, mean)
        else:
            self.iterate = mean
        s.search = Search(*(vars(optimiser)[f"_{item.name}"] for item in fields(Search)))
        if optimiser.should_stop():
            self._forget_search()

    def _forget_search(self) -> None:
        self._state.search = None
        vars(self).pop("_optimiser", None)

    def _with_penalty(self, scores: np.ndarray) -> np.ndarray:
        """Probes are projected into the region, so beyond it the scores alone are flat."""
        points = self._state.points
        beyond = points - self._as_point(self.region.project(self._in_own_units(points)))
        spread = points.var(axis=0).sum() or 1
        return scores + (scores.std() or 1) * (beyond**2).sum(axis=1) / spread

    def _widen(self) -> None:
        search = vars(self._optimiser)
        widest = self._settings.sigma0 / math.sqrt(search["_C"].diagonal().mean())
        search["_sigma"] = max(search["_sigma"], min(_WIDENING * search["_sigma"], widest))

    @functools.cached_property
    def _optimiser(self) -> "cmaes.CMA":
        import cmaes  # it imports scipy.stats, which is slow

        optimiser = cmaes.CMA(
            self._as_point(self.iterate),
            self._settings.sigma0,
            population_size=len(self._state.points),
        )
        # It stops when past scores are all alike, and would read them from uninitialised memory.
        vars(optimiser)["_tolfun"] = -math.inf
        vars(optimiser)["_funhist_values"].fill(0)
        if (search := self._state.search) is not None:
            vars(optimiser).update({f"_{name}": value for name, value in vars(search).items()})
        return optimiser

    def _in_own_units(self, points: np.ndarray) -> np.ndarray:
        region = self.region
        moves = points @ region.basis.T if region.constrained else points
        return region.start + region.scales * moves

    def _as_point(self, thetas: np.ndarray) -> np.ndarray:
        moves = (thetas - self.region.start) / self.region.scales
        return moves @ self.region.basis if self.region.constrained else moves
