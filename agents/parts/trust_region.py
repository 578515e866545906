"""A stochastic trust-region method on held probes: all that `AutoDFO` and `Thrifty` share.

A *stage* holds a candidate, and then pairs of probes θ ± Mu round the incumbent θ. The matrix M is
the *reach*. A *cliff* is a hold far above any that a smooth risk would give: a penalty, say, or a
queue that grows. After each hold, the agent moves between three states:

    CANDIDATE  → PROBE      if it did no worse than the incumbent, which it then replaces
               → INCUMBENT  if it did worse, or met a cliff
    INCUMBENT  → INCUMBENT  while the loss is too high but falling, as when a backlog clears;
                            or if the loss has moved for good, to start afresh in a changed world
               → PROBE      otherwise
    PROBE      → PROBE      until the last
               → INCUMBENT  if it met a cliff. It is held again later, at half the distance
               → CANDIDATE  after the last: fit the lag and a quadratic, and take a Newton step

Reference: Chang, Hong and Wan, "Stochastic Trust-Region Response-Surface Method (STRONG)", 2013.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np

from agents.base.size_limit import SizeLimitedAgent
from agents.parts import candidates
from agents.parts.candidates import CANDIDATE, INCUMBENT, PROBE, SIGNIFICANT, CandidateTest
from agents.parts.lag import SETTLED, fit_lag, settled_means, too_short
from agents.parts.newton import newton_step
from agents.parts.quadratic import Quadratic, fit_quadratic
from agents.parts.vectors import MIN_RADIUS, rounding
from agents.parts.winsorising import BLOCKS, Winsoriser, must_restart, split_tail
from agents.saving.state import Count, Rows, Series, Shape, Vector

FIRST_HOLD = 48  # where no lag is declared: enough for one of a dozen samples
_SWEEPS = 10  # how far back a fit looks, where that many holds are affordable
_SWEEP_SHARE = 0.12  # of the age, spent on one sweep, so that holds grow with no budget
_GROWTH = 7.0  # early on a hold is this times √(age/sweep): short ones can hide a lag
_GAPS_PER_SWEEP = 5  # after a restart: a sweep that met no rare loss would take θ astray again
_MAX_BLOCK = 2**18  # bounds the memory that a hold takes
_LOOK = 2**12  # samples between looks for a cliff. A look takes about as long as so many samples
_CLIFF = 10  # times a probe's usual effect: no smooth risk rises so much from stage to stage
_PATIENCE = 3  # holds in which a backlog must show that it is clearing
_NARROWING = 0.7  # of the reach, after a stage that met a cliff, which the fit never sees


def _nothing() -> np.ndarray:
    return np.empty(0)


@dataclass
class State:
    """Lengths are in half-widths of the box, along the directions in which θ can move.

    Attributes:
        fallback: The last incumbent whose probes settled, and met no cliff.
        frame: Orthogonal directions that are still to be probed.
        probes: This stage's. There are none until its candidate has been judged.
        history: A row to a hold: its stage, its mean less that of the stage's hold at θ, the
            variance of its mean, and then its place.
        blocks: Of this stage's finished holds, θ's first. Each has its hold's tail added.
        held: The blocks of the hold under way.
        block: The samples in a block. The lag keeps it from being under `min_block`.
        born: When the search last started afresh. The samples since then are the *age*.
        noise: The standard error of a hold's mean in the last stage.
        effect: How far a probe's mean was from θ's in the last stage. Infinite before the first.
        rises: How far the incumbent's holds were above its usual loss, while it recovers.
        step_share: Of the Newton step. It halves when a candidate fails, and doubles back.
    """

    test: CandidateTest
    fallback: Vector
    reach: Annotated[np.ndarray, Shape("directions", "directions")]
    frame: Annotated[np.ndarray, Shape(None, "directions")]
    probes: Rows
    history: Annotated[np.ndarray, Shape(None, None)]
    min_block: Count
    misfit: float
    winsoriser: Winsoriser = field(default_factory=Winsoriser)
    blocks: Series = field(default_factory=_nothing)
    held: Series = field(default_factory=_nothing)
    block: Count = 1
    born: Count = 0
    stage: Count = 0
    too_short: bool = False
    met_cliff: bool = False
    noise: float = 0.0
    effect: float = math.inf
    rises: list[float] = field(default_factory=list)
    step_share: float = 1.0


class TrustRegionAgent(SizeLimitedAgent):
    """The base class of such agents. A subclass chooses the probes."""

    _first_misfit: ClassVar[float]
    """For `fit_quadratic`: 0 fits no remainder."""
    _model_error: ClassVar[float]
    """The least noise of a hold's mean, as a share of a probe's effect."""
    _max_size = 200  # a fit needs two sweeps of the coordinates, and costs the cube of its holds
    _state: State

    @abstractmethod
    def _first_radius(self) -> float:
        """That of the first reach, which is round."""

    @abstractmethod
    def _offsets(self) -> np.ndarray:
        """The u of this stage's pairs of probes, as rows."""

    @abstractmethod
    def _next_reach(self, fit: Quadratic, candidate: np.ndarray) -> np.ndarray:
        """From a fit whose lengths are in `_radius`, and whose losses are in the state's noise."""

    def _may_move(self) -> bool:
        return True

    @property
    def _sweep(self) -> int:
        """The holds that it takes to probe every direction."""
        return 2 * len(self._state.reach)

    @property
    def _radius(self) -> float:
        """The reach's root mean square."""
        reach = self._state.reach
        return float(np.linalg.norm(reach)) / math.sqrt(len(reach))

    @property
    def _age(self) -> int:
        return self.samples - self._state.born

    @property
    def _has_moved(self) -> bool:
        return bool((self.iterate != self.region.start).any())

    @property
    def _tail_variance(self) -> float:
        """What rare losses add to the variance of a hold's mean."""
        s = self._state
        return s.winsoriser.variance / ((BLOCKS - SETTLED) * s.block)

    def _begin(self, first_hold: float = FIRST_HOLD) -> None:
        size, d = self.region.basis.shape
        self._state = State(
            test=candidates.new_test(self.iterate),
            fallback=self.iterate.copy(),
            reach=np.eye(d),
            frame=np.empty((0, d)),
            probes=np.empty((0, size)),
            history=np.empty((0, 3 + d)),
            min_block=max(math.ceil(first_hold / BLOCKS), 1),
            misfit=self._first_misfit,
        )
        self._start_afresh()
        self._hold_next()

    def _start_afresh(self) -> None:
        """Forget all but the incumbent, the lag and the tails."""
        s = self._state
        s.reach, s.misfit = self._first_radius() * np.eye(len(s.reach)), self._first_misfit
        s.history, s.born, s.stage, s.effect = s.history[:0], self.samples, 0, math.inf
        s.test.incumbent_loss, s.step_share = -math.inf, 1.0
        self._begin_stage()
        candidates.recheck(s.test)

    def _begin_stage(self) -> None:
        s, age, sweep = self._state, self._age, self._sweep
        hold = max(_SWEEP_SHARE * age, _GAPS_PER_SWEEP * s.winsoriser.gap) / sweep
        hold = max(hold, _GROWTH * math.sqrt(age / sweep))
        s.block = min(max(round(hold / BLOCKS), s.min_block), _MAX_BLOCK)
        s.probes, s.blocks, s.met_cliff = s.probes[:0], _nothing(), False

    def _hold_next(self) -> None:
        s = self._state
        self.iterate = s.test.incumbent.copy()
        probing = s.test.holding == PROBE
        theta = s.probes[len(s.blocks) // BLOCKS - 1] if probing else candidates.on_trial(s.test)
        blocks = min(max(_LOOK // s.block, 1), BLOCKS - len(s.held))
        self.deploy(self.region.project(theta), batch=blocks * s.block)

    def learn(self, losses: np.ndarray, samples: None) -> None:
        s = self._state
        blocks = losses.reshape(-1, s.block).sum(axis=1) / s.block
        s.held = np.append(s.held, blocks)
        if s.test.holding != INCUMBENT and self._is_cliff(losses, blocks):
            self._leave_cliff()
        elif len(s.held) == BLOCKS:
            blocks, s.held = s.held, _nothing()
            tail = split_tail(s.winsoriser, blocks, BLOCKS * s.block, SETTLED)
            if must_restart(s.winsoriser, s.test.gain):
                candidates.restart(s.test)
                s.fallback = s.test.origin.copy()
                self._start_afresh()
            elif s.test.holding == PROBE:
                self._after_probe(blocks + tail)
            else:
                self._after_trial(blocks + tail)
        self._hold_next()

    def _is_cliff(self, losses: np.ndarray, blocks: np.ndarray) -> bool:
        """A few rare losses raise the mean alone, and a skewed loss the median alone."""
        s = self._state
        usual = max(s.effect, s.noise * math.sqrt(BLOCKS / len(blocks)))
        limit = s.test.incumbent_loss + _CLIFF * usual
        return bool(blocks.sum() > limit * len(blocks) and np.median(losses) > limit)

    def _leave_cliff(self) -> None:
        s = self._state
        if s.test.holding == PROBE:
            probe = len(s.blocks) // BLOCKS - 1
            s.probes[probe] = self.region.project((self.iterate + s.probes[probe]) / 2)
        s.held, s.met_cliff = _nothing(), True
        candidates.recheck(s.test)

    def _after_trial(self, blocks: np.ndarray) -> None:
        """After a hold of the candidate or the incumbent."""
        s, test = self._state, self._state.test
        loss, on_candidate = float(blocks[SETTLED:].mean()), test.holding == CANDIDATE
        error = math.sqrt(2 * max(s.noise**2, self._tail_variance))
        if s.stage and not on_candidate:
            rise, earlier, s.rises = loss - test.incumbent_loss, s.rises, []
            # A backlog can grow before it clears, so the last few holds are passed over.
            clearing = len(earlier) < _PATIENCE or rise < earlier[-_PATIENCE] - error
            if rise > SIGNIFICANT * error and clearing:
                s.rises = [*earlier, rise]
                return
            if abs(rise) > SIGNIFICANT * error:
                self._after_change()
                return
        accepted = candidates.judge(test, loss, error)
        if on_candidate or not (accepted or len(s.probes)):
            s.blocks = blocks
        if test.holding == PROBE and not len(s.probes):
            s.step_share = min(2 * s.step_share, 1) if accepted or not s.stage else s.step_share / 2
            region = self.region
            moves = self._offsets() @ s.reach @ region.basis.T * region.scales
            moves = np.hstack([moves, -moves]).reshape(-1, region.size)
            s.probes = region.project(test.incumbent + moves)

    def _after_change(self) -> None:
        s = self._state
        if s.too_short or s.stage == 1:  # far more likely the lag than a change
            s.min_block = 2 * s.block
        # The incumbent may have passed its trial by luck, as a queue at its limit can.
        s.test.incumbent = s.fallback.copy()
        self._start_afresh()

    def _after_probe(self, blocks: np.ndarray) -> None:
        s = self._state
        blocks = np.append(s.blocks, blocks)
        if len(blocks) < BLOCKS * (1 + len(s.probes)):
            s.blocks = blocks  # never the last probe's, so that Ctrl-C in the fit repeats that hold
            return
        self._remember(blocks.reshape(-1, BLOCKS))
        radius, fit = self._radius, self._fit()
        goal = newton_step(self.region, self.iterate, fit, s.reach / radius, radius)
        narrowing = max(_NARROWING, MIN_RADIUS / radius)
        s.reach = narrowing * s.reach if s.met_cliff else self._next_reach(fit, goal)
        if not (s.met_cliff or s.too_short):
            s.fallback = self.iterate.copy()
        s.misfit = fit.misfit * (self._radius / radius) ** 6  # a cubic term's variance
        step = s.step_share * (goal - self.iterate) if self._may_move() else 0.0
        candidates.propose(s.test, self.region.project(self.iterate + step))
        self._begin_stage()

    def _remember(self, holds: np.ndarray) -> None:
        """Add a stage to the history, from a row of blocks for each hold."""
        s, least = self._state, rounding(abs(holds).max())
        rises = np.sort(holds[1:, SETTLED:].mean(axis=1)) - s.test.incumbent_loss
        # Not the largest rise, which may be a cliff's. On a slope the largest fall matches it.
        s.effect = max(float(np.sort(abs(rises))[(len(rises) - 1) // 2]), -float(rises[0]))
        posterior = fit_lag(holds, s.effect + least)
        s.too_short = too_short(posterior)
        if s.too_short:
            s.min_block = 2 * s.block
        means, variances = settled_means(holds, posterior)
        variances += self._tail_variance + (self._model_error * s.effect) ** 2 + least**2
        s.noise = math.sqrt(variances.mean())
        variances = (variances + s.noise**2) / 2  # a hold's own figure is itself noisy
        s.stage += 1
        places = self._along_basis(np.vstack([self.iterate, s.probes]) - self.region.start)
        rows = np.column_stack([np.full(len(holds), s.stage), means - means[0], variances, places])
        kept = min(_SWEEPS * (self._sweep + 1), 2 * (2 * self._max_size + 1))
        s.history = np.vstack([s.history, rows])[-kept:]

    def _fit(self) -> Quadratic:
        s = self._state
        stages, values, variances = s.history[:, :3].T
        z = (s.history[:, 3:] - self._along_basis(self.iterate - self.region.start)) / self._radius
        fit = fit_quadratic(z, values / s.noise, variances / s.noise**2, stages, s.misfit)
        s.history[stages < s.stage, 2] *= fit.inflation
        return fit

    def _along_basis(self, moves: np.ndarray) -> np.ndarray:
        return moves / self.region.scales @ self.region.basis
