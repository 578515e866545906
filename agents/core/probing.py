"""Agents that learn in stages of held probes, and keep watch on what those probes cost.

A stage first tries the θ that the last fit proposed, which becomes the recommendation only if it
does no worse. Whenever a hold surprises, the agent goes back to the recommendation. If the loss
there is as it was, the θ just held is to blame. If not, the world has changed.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from agents.core.holding import HoldingAgent
from agents.core.outliers import Outliers
from agents.core.settling import rounding
from agents.core.state import Count, Series, Shape, Vector

MAX_BLOCK = 2**18  # bounds the memory that a hold takes
# A hold is looked at after this many samples, and again each time that they have quadrupled.
_FIRST_LOOK, _LOOK_GROWTH, _MAX_LOOK = 2**11, 3, 2**16
_CLIFF = 10  # times a probe's usual effect: no smooth risk rises so much from stage to stage
_STEEPER = 3  # times the highest probe of the last stage, as a steep risk is no cliff
_FIRST_CLIFF = 10 * _CLIFF  # where one stage is all that says what is usual
_NARROWING, _MAX_NARROWINGS = 0.7, 3  # of the next stage's probes, for each that met a cliff
_WARY_STAGES = 6  # after a cliff: the fit never sees it, and would widen them straight back
_WORSE, _CHANGED = 4, 5  # in standard errors. A false alarm costs a hold, or all that was learnt
_MAX_ERROR = 2  # times the level's, or a θ could pass its trial by being wild
_NEGLIGIBLE = 0.05  # of a probe's usual effect: a transient can leave as much in a hold's mean
_TOO_GOOD = 3  # times the gain that the fit expected
_CALM_AND_LOW = 2  # standard deviations of its blocks, added to a probe's mean. θ's gets one
_MAX_TRIALS = 3  # each of half the last step


class Proposal(NamedTuple):
    theta: np.ndarray
    gain: float
    """By about how much the risk is lower there. Infinite if the holds did not settle."""
    noise: float
    """The standard error of one hold's mean."""


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Refuge:
    theta: Vector
    level: float
    error: float


@dataclass
class Watch:
    candidate: Vector
    outliers: Outliers
    gain: float = 0.0
    noise: float = 0.0
    centre: Series = field(default_factory=_empty)
    """The blocks of this stage's hold at the recommendation. Empty during the trial."""
    held: Series = field(default_factory=_empty)
    """Those of a trial or a retreat under way."""
    level: float = 0.0
    """The mean loss at the recommendation, with its standard `error`."""
    error: float = 0.0
    effect: float | None = None
    """How far a probe's mean usually is from the level. None until a stage has shown it."""
    highest: float = 0.0
    """How far the highest of recent probes was above it."""
    retreats: list[float] | None = None
    """During a retreat to the recommendation, the means of its holds so far."""
    refuge: Refuge | None = None
    """The last recommendation whose probes met no cliff."""
    trials: Count = 0
    cliffs: Count = 0
    wary: Count = 0
    """The stages left in which the probes must not widen."""


@dataclass(kw_only=True)
class Stage:
    probes: Annotated[np.ndarray, Shape("holds", "d")]
    blocks: Series = field(default_factory=_empty)
    """The mean loss in each block of this stage's probes so far."""
    block: Count = 1
    """The samples in a block."""
    wait: Count = 0
    """The samples dropped before a hold's first block."""
    watch: Watch | None = None
    """None in an agent from a file of format 1, which goes on without."""


class ProbingAgent(HoldingAgent):
    """A subclass's state extends `Stage`. It says how long to hold, where, and what next."""

    keeps_constraints = True
    _blocks_per_hold: ClassVar[int]
    _state: Stage

    @abstractmethod
    def _timing(self) -> tuple[int, int]:
        """The next stage's `block` and `wait`."""

    @abstractmethod
    def _choose_probes(self, narrowing: float) -> np.ndarray:
        """Rows around the recommendation, with the reach first multiplied by `narrowing`."""

    @abstractmethod
    def _improve(self, centre: np.ndarray, blocks: np.ndarray) -> Proposal:
        """Learn from a stage: the blocks at the recommendation, and a row of them to a probe."""

    @abstractmethod
    def _forget(self, shift: float | None) -> None:
        """Old holds mislead: the loss has moved by `shift`, or if None, is counted anew."""

    @property
    def _outliers(self) -> Outliers:
        watch = self._state.watch
        return watch.outliers if watch else Outliers.none_yet(self._region.size)

    @property
    def _near_cliff(self) -> bool:
        return bool(self._state.watch and self._state.watch.wary)

    @property
    def _has_moved(self) -> bool:
        return bool((self._theta != self._region.start).any())

    def _begin(self) -> None:
        self._state.watch = Watch(self._theta, Outliers.none_yet(self._region.size))
        self._begin_stage()
        self._deploy_next()

    def _begin_stage(self) -> None:
        s = self._state
        s.block, s.wait = self._timing()
        s.blocks = _empty()
        if s.watch:
            s.watch.centre, s.watch.trials = _empty(), 0
        else:
            s.probes = self._choose_probes(1.0)

    def _deploy_next(self) -> None:
        s, watch = self._state, self._state.watch
        if watch and watch.retreats is not None:
            theta, done = self._theta, len(watch.held)
        elif watch and not len(watch.centre):
            theta, done = watch.candidate, len(watch.held)
        else:
            probe, done = divmod(len(s.blocks), self._blocks_per_hold)
            theta = s.probes[probe]
        look = min(max(_FIRST_LOOK, _LOOK_GROWTH * done * s.block), _MAX_LOOK)
        blocks = min(max(look // s.block, 1), self._blocks_per_hold - done)
        self._deploy(theta, wait=0 if done else s.wait, batch=blocks * s.block)

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        s, watch = self._state, self._state.watch
        if watch is None:
            s.blocks = np.append(s.blocks, losses.reshape(-1, s.block).mean(axis=1))
            if len(s.blocks) == self._blocks_per_hold * len(s.probes):
                self._theta = self._improve(_empty(), s.blocks.reshape(len(s.probes), -1)).theta
                self._begin_stage()
        else:
            probing = watch.retreats is None and len(watch.centre) > 0
            probe = len(s.blocks) // self._blocks_per_hold if probing else None
            losses, median = watch.outliers.screen(losses, probe)
            blocks = losses.reshape(-1, s.block).sum(axis=1) / s.block
            # A few rare losses raise the mean alone, and a skewed loss the median alone.
            height = min(median, blocks.sum() / len(blocks)) - watch.level
            cliff = height > max(_CLIFF * self._usual(watch, len(blocks)), _STEEPER * watch.highest)
            if probe is not None:
                self._after_probe(watch, probe, None if cliff else blocks)
            elif watch.retreats is not None:
                self._after_retreat(watch, watch.retreats, blocks)
            else:
                self._after_trial(watch, None if cliff else blocks)
        self._deploy_next()

    def _usual(self, watch: Watch, blocks: int) -> float:
        """How far from the level the mean of so many blocks may be expected."""
        if watch.effect is None:
            return math.inf
        return max(watch.effect, watch.error * math.sqrt(self._blocks_per_hold / blocks))

    def _after_trial(self, watch: Watch, blocks: np.ndarray | None) -> None:
        if blocks is None:
            watch.cliffs, watch.wary = watch.cliffs + 1, _WARY_STAGES
        else:
            watch.held = np.append(watch.held, blocks)
            if len(watch.held) < self._blocks_per_hold:
                return
            rise, margin = self._compare(watch, _WORSE)
            if rise < -margin - _TOO_GOOD * watch.gain:  # ask the recommendation, then believe it
                watch.gain, watch.retreats, watch.held = math.inf, [], _empty()
                return
            if rise < margin:
                self._theta = watch.candidate
                self._begin_probes(watch)
                return
        watch.candidate = self._halfway_to(watch.candidate)
        watch.trials, watch.retreats, watch.held = watch.trials + 1, [], _empty()

    def _after_retreat(self, watch: Watch, earlier: list[float], blocks: np.ndarray) -> None:
        watch.held = np.append(watch.held, blocks)
        if len(watch.held) < self._blocks_per_hold:
            return
        rise, margin = self._compare(watch, _CHANGED)
        # A backlog takes time to clear, so wait for as long as the loss keeps falling.
        if rise > margin and (len(earlier) < 2 or rise < earlier[-2] - watch.error):
            earlier.append(rise)
        elif rise > margin and watch.refuge and (watch.refuge.theta != self._theta).any():
            # θ may have passed its trial by luck, as a queue at its limit does for a while.
            self._theta = watch.candidate = watch.refuge.theta
            watch.level, watch.error, watch.retreats = watch.refuge.level, watch.refuge.error, []
            watch.cliffs, watch.wary = watch.cliffs + 1, _WARY_STAGES
            self._begin_stage()
        elif abs(rise) > margin:
            self._forget(rise)
            watch.candidate, watch.effect, watch.retreats = self._theta, None, None
            watch.refuge, watch.cliffs, watch.wary = None, 0, 0
            self._begin_stage()
        else:
            watch.retreats = None
            if watch.trials >= _MAX_TRIALS and not len(watch.centre):
                self._begin_probes(watch)
        watch.held = _empty()

    def _begin_probes(self, watch: Watch) -> None:
        watch.level, watch.error = self._mean_and_error(watch)
        watch.centre, watch.held = watch.held, _empty()
        probes = self._choose_probes(_NARROWING ** min(watch.cliffs, _MAX_NARROWINGS))
        self._state.probes, watch.outliers.cuts, watch.cliffs = probes, np.zeros(len(probes)), 0

    def _after_probe(self, watch: Watch, probe: int, blocks: np.ndarray | None) -> None:
        s = self._state
        if blocks is None:
            self._step_back(watch, probe)
            return
        s.blocks = np.append(s.blocks, blocks)
        if len(s.blocks) < self._blocks_per_hold * len(s.probes):
            return
        rows, first = s.blocks.reshape(len(s.probes), -1), watch.effect is None
        rises = _settled_part(rows).mean(axis=1) - watch.level
        # Not the largest rise, which may be a cliff's. On a slope the largest fall matches it.
        watch.effect = max(_lower_median(abs(rises)), -float(rises.min()))
        if first and (cliffs := rises > _FIRST_CLIFF * self._usual(watch, rows.shape[1])).any():
            self._step_back(watch, int(cliffs.argmax()))
            return
        watch.highest = max(float(rises.max()), 0 if first else watch.highest / 2)
        recounted = watch.outliers.judge(s.probes / self._region.scales)
        if first and rises.max() < -_FIRST_CLIFF * max(np.ptp(rises), watch.error):
            watch.candidate, watch.effect = self._best_probe(rows), None  # θ itself is on a cliff
        else:
            watch.candidate, watch.gain, watch.noise = self._improve(watch.centre, rows)
        if not watch.cliffs and math.isfinite(watch.gain):
            watch.refuge = Refuge(self._theta, watch.level, watch.error)
        watch.wary = max(watch.wary - 1, 0)
        if recounted and watch.outliers.variance > watch.noise**2 * s.block * rows.shape[1]:
            self._forget(None)
            watch.effect = None
        self._begin_stage()

    def _step_back(self, watch: Watch, probe: int) -> None:
        """Leave a probe that met a cliff, to hold it again at half the distance."""
        s = self._state
        s.probes[probe] = self._halfway_to(s.probes[probe])
        s.blocks, watch.outliers.cuts[probe:] = s.blocks[: probe * self._blocks_per_hold], 0
        watch.cliffs, watch.wary, watch.retreats = watch.cliffs + 1, _WARY_STAGES, []

    def _best_probe(self, blocks: np.ndarray) -> np.ndarray:
        """That whose loss was lowest and calmest, if it did better than θ. Or else θ."""
        s = self._state
        assert s.watch
        own, others = _settled_part(s.watch.centre), _settled_part(blocks)
        highs = others.mean(axis=1) + _CALM_AND_LOW * others.std(axis=1)
        better = highs.min() < own.mean() + own.std()
        return s.probes[highs.argmin()].copy() if better else self._theta

    def _halfway_to(self, theta: np.ndarray) -> np.ndarray:
        return self._region.project((self._theta + theta) / 2)

    def _compare(self, watch: Watch, errors: float) -> tuple[float, float]:
        """How far the hold just ended lay above the level, and how far it could by chance."""
        if watch.effect is None:
            return 0.0, math.inf
        mean, error = self._mean_and_error(watch)
        error = min(error, _MAX_ERROR * watch.error)
        margin = errors * math.hypot(error, watch.error) + _NEGLIGIBLE * watch.effect
        return mean - watch.level, margin

    def _mean_and_error(self, watch: Watch) -> tuple[float, float]:
        blocks = _settled_part(watch.held)
        quarters = blocks.reshape(4, -1).mean(axis=1)
        noise = min(watch.noise, float(blocks.std()))  # the last stage may have been far wilder
        rare = math.sqrt(watch.outliers.kept_variance / (self._state.block * self._blocks_per_hold))
        error = max(float(quarters.std(ddof=1)) / 2, noise, rare, rounding(quarters))
        return float(quarters.mean()), error


def _settled_part(blocks: np.ndarray) -> np.ndarray:
    return blocks[..., blocks.shape[-1] // 4 :]


def _lower_median(values: np.ndarray) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])
