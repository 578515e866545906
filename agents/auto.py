import math
from dataclasses import dataclass
from typing import Annotated

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core.directions import random_frame
from agents.core.holding import HoldingAgent
from agents.core.settling import BLOCKS, Settled, rounding, settle
from agents.core.state import Count, Rows, Series, Shape
from agents.core.surface import Remainder, Surface
from perfenv.core.errors import UnsuitableError

# Lengths are in half-widths of the box, so that no coordinate's unit matters.
_FIRST_RADIUS = 0.55  # wide enough for a response to stand out, and mostly inside the box
_MIN_RADIUS = 1e-5  # below this, differences of the loss are lost in its rounding
_RADIUS_STEP = 1.35  # small enough that the last fit still speaks for the new radius
_SECOND_DIP = -4  # in such steps: where the cubic term is small, rather than cancelled
_WORTH_CHANGING = 0.95  # the cost is itself an estimate, so a smaller gain is ignored
_DEAR_RADIUS = 0.8  # wide probes cost loss: at this share of the widest, a variance counts double
_MAX_MISFIT = 25  # in units of a hold's noise: beyond it, the fit says too little about the slope
_FIRST_REMAINDER = Remainder(misfit=1.0, roughness=0.1)  # mid-range; the first fit moves it

_PROBE_LENGTHS = (1.0, 0.5)  # in radii: two lengths tell the cubic term from the slope
_JITTER = (0.8, 1.1)  # so that in one dimension the probes are not always the same four points
_WIDE = 0.7  # lies between the two lengths, whatever the jitter
_TRIAL_PAIRS = 2  # while the lag is unknown, holds may be wasted, so a stage has few
_MAX_PAIRS = 10  # so that θ moves several times a sweep where there are many coordinates
_MIN_SWEEP_PAIRS = 5  # with fewer holds, pooling them cannot show a drift
_SWEEP_SHARE = 1 / 8  # of the samples so far, spent on a sweep: holds grow with no budget
_MAX_BLOCK, _MAX_BATCH = 2**18, 2**16  # bound a hold's length, and the memory that it takes

_FIT_SWEEPS, _DESIGN_SWEEPS = 20, 10  # how far back the fit looks, and the choice of radius
_MAX_HOLDS = 800  # a fit costs the cube of this
_MAX_SIZE = 200  # so that those holds are two sweeps
_MIN_HOLDS = 5  # more than the trial stage has, which is there only to find the lag
_REACH = 3.5  # in radii: holds farther from θ say nothing of it, and spoil the fit's conditioning
_NOISE_FLOOR = 1e-5  # of the spread between holds, so that a noiseless loss can be fitted
_GROWTH_WEIGHT = 0.3  # one stage's figure for the growth of the noise is rough, so it is smoothed
_PRIOR_WIDTH = 3  # the prior is this many times wider than the data, so that it hardly pulls
_SIGNAL = (1.5, 20)  # noise alone gives a χ² of 1 a hold: it must pass 1.5 a hold, and 20 more

_MIN_CURVATURE_SHARE = 0.1  # of the mean: a flatter direction is more likely a misfit one
_NEGATIVE_CURVATURE_DOUBT = 2  # a negative curvature shows how wrong the others may be
_MIN_CURVATURE_BY_SLOPE = 0.3  # keeps the unconstrained step within about three radii


@dataclass
class State:
    frame: Rows
    """Orthogonal directions not yet probed."""
    history: Annotated[np.ndarray, Shape(None, lambda d: 2 * d + 2)]
    """One row to a hold: its probe, its offset from θ in radii, its mean and its variance."""
    offsets: Annotated[np.ndarray, Shape("holds", "d")]
    """This stage's probes, in radii from θ."""
    probes: Annotated[np.ndarray, Shape("holds", "d")]
    blocks: Series
    """The mean loss in each block of this stage so far."""
    block: Count = 1
    """The samples in a block."""
    min_block: Count = 1
    """The shortest block that has not been found too short for the lag."""
    last_stage: Count = 1
    """The samples seen when the last stage ended."""
    radius: float = _FIRST_RADIUS
    noise_growth: float = 0.0
    """The noise's standard deviation grows as the radius to this power."""
    misfit: float = _FIRST_REMAINDER.misfit
    roughness: float = _FIRST_REMAINDER.roughness


class AutoDFO(HoldingAgent):
    """Derivative-free optimisation with nothing to tune. It needs only rewards and a finite box.

    Each stage holds probes at θ ± ru and θ ± ru/2, along orthogonal directions u, and then:

    1. cuts the transient off each hold, or finds the holds too short and doubles them;
    2. fits a quadratic with a remainder to the means of all recent holds;
    3. sets r to where such probes would tell most about the gradient;
    4. takes a Newton step of at most r.

    Holds grow with the samples seen, so it needs no budget. docs/autodfo.md explains each choice.

    Example:
        >>> import gymnasium as gym, perfenv
        >>> env = gym.make("perfenv/Pricing-v0")
        >>> perfenv.run(AutoDFO.for_env(env, seed=0), env, 1e5, seed=0).theta.round()
        array([ 5., -5., -5.,  5., -5.])
    """

    _state: State

    def __init__(
        self, space: gym.spaces.Box, theta0: ArrayLike | None = None, *, seed: int | None = None
    ) -> None:
        super().__init__(space, theta0, seed=seed)
        d = self._region.size
        if not self._region.closed:
            raise UnsuitableError(
                "AutoDFO takes its scale from the box, so space must be finite: give the env "
                "bounds=(low, high) that hold every θ you could deploy"
            )
        if d > _MAX_SIZE:
            raise UnsuitableError(f"AutoDFO takes up to {_MAX_SIZE} coordinates, got {d}: use SPSA")
        none = np.empty((0, d))
        self._state = State(none, np.empty((0, 2 * d + 2)), none, none, np.empty(0))
        self._begin_stage(_TRIAL_PAIRS)

    @property
    def _sweep(self) -> int:
        """The holds that it takes to probe every direction."""
        return 2 * max(self._region.size, _MIN_SWEEP_PAIRS)

    def _begin_stage(self, pairs: int) -> None:
        s, region = self._state, self._region
        while len(s.frame) < pairs:
            s.frame = np.vstack([s.frame, random_frame(self._rng, region.size)])
        directions, s.frame = s.frame[:pairs], s.frame[pairs:]
        lengths = np.resize(_PROBE_LENGTHS, pairs) * self._rng.uniform(*_JITTER, pairs)
        offsets = directions * lengths[:, None]
        s.offsets = np.stack([offsets, -offsets], axis=1).reshape(-1, region.size)
        s.probes = region.project(self._theta + s.radius * region.scales * s.offsets)
        grown = int(_SWEEP_SHARE * self.samples / (self._sweep * BLOCKS))
        s.block = min(max(s.min_block, grown), _MAX_BLOCK)
        s.blocks = np.empty(0)
        self._deploy_next()

    def _deploy_next(self) -> None:
        s = self._state
        hold, done = divmod(len(s.blocks), BLOCKS)
        blocks = min(BLOCKS - done, max(1, _MAX_BATCH // s.block))
        self._deploy(s.probes[hold], batch=blocks * s.block)

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        s = self._state
        s.blocks = np.append(s.blocks, losses.reshape(-1, s.block).mean(axis=1))
        if len(s.blocks) < BLOCKS * len(s.probes):
            self._deploy_next()
        elif (settled := settle(s.blocks.reshape(-1, BLOCKS))) is None:
            # Earlier holds were no longer than these, so they cannot be trusted either.
            s.min_block, s.history = 2 * s.block, s.history[:0]
            s.radius = max(s.radius, _FIRST_RADIUS)
            self._begin_stage(_TRIAL_PAIRS)
        else:
            self._improve(*self._remember(settled))
            self._begin_stage(min(self._sweep // 2, _MAX_PAIRS))

    def _remember(self, settled: Settled) -> tuple[float, float]:
        """Store a stage. Returns the noise of a wide hold, and the spread of the stage's means."""
        s, spread = self._state, float(settled.means.std())
        variances = settled.variances + (_NOISE_FLOOR * spread) ** 2 + rounding(settled.means) ** 2
        wide = np.linalg.norm(s.offsets, axis=1) > _WIDE
        outer, inner = (np.exp(np.log(variances[side]).mean()) for side in (wide, ~wide))
        s.noise_growth += _GROWTH_WEIGHT * (np.log2(outer / inner) / 2 - s.noise_growth)
        # A hold's own variance is itself noisy, so it is pulled towards its fellows'.
        variances = (variances + np.where(wide, outer, inner)) / 2
        # Older holds were shorter, so they carry more bias than their variances admit.
        s.history[:, -1] *= self.samples / s.last_stage
        s.last_stage = self.samples
        rows = np.column_stack([s.probes, s.offsets, settled.means, variances])
        s.history = np.vstack([s.history, rows])[-min(_FIT_SWEEPS * self._sweep, _MAX_HOLDS) :]
        return math.sqrt(outer), spread

    def _improve(self, noise: float, spread: float) -> None:
        s, d, history = self._state, self._region.size, self._state.history
        unit = s.radius * self._region.scales
        z = (history[:, :d] - self._theta) / unit
        near = np.linalg.norm(z, axis=1) < _REACH
        variances = history[near, -1] / noise**2
        values = (history[near, -2] - np.average(history[near, -2], weights=1 / variances)) / noise
        if len(values) < _MIN_HOLDS:
            return
        scale = _PRIOR_WIDTH * max(spread / noise, 1)
        surface = Surface(z[near], variances, scale)
        remainder = surface.likeliest(values, Remainder(s.misfit, s.roughness))
        factor, slope_noise = self._best_widening(remainder, scale)
        s.radius *= factor
        s.misfit, s.roughness = remainder.at_radius(factor)
        if np.sum(values**2 / variances) > _SIGNAL[0] * len(values) + _SIGNAL[1]:
            step = self._newton_step(*surface.derivatives(values, remainder), slope_noise, unit)
            step *= min(1, factor / (np.linalg.norm(step) or 1))
            self._theta = self._region.project(self._theta + unit * step)

    def _best_widening(self, remainder: Remainder, scale: float) -> tuple[float, float]:
        """The factor on the radius that would pin the gradient down best, and its error now."""
        s, d = self._state, self._region.size
        widest = max(1, math.sqrt(d) / 2)
        offsets = s.history[-_DESIGN_SWEEPS * self._sweep :, d : 2 * d]
        lengths, growth = np.linalg.norm(offsets, axis=1), max(s.noise_growth, 0)

        def variance(factor: float) -> float:
            noise = (factor * lengths) ** (2 * growth)
            return Surface(factor * offsets, noise, _PRIOR_WIDTH * scale).slope_variance(remainder)

        def cost(factor: float) -> float:
            width = factor * s.radius / (_DEAR_RADIUS * widest)
            return variance(factor) * (1 + width**2) / (1 + (width / factor) ** 2)

        now, step = variance(1), _RADIUS_STEP
        enough = _WORTH_CHANGING * now
        if remainder.misfit > _MAX_MISFIT or min(cost(1 / step), cost(step**_SECOND_DIP)) < enough:
            factor = max(1 / step, _MIN_RADIUS / s.radius)
        elif remainder.at_radius(step).misfit < _MAX_MISFIT and cost(step) < enough:
            factor = min(step, widest / s.radius)
        else:
            factor = 1.0
        return factor, math.sqrt(now)

    def _newton_step(
        self, gradient: np.ndarray, hessian: np.ndarray, slope_noise: float, unit: np.ndarray
    ) -> np.ndarray:
        """Within the box, in radii. Curvature that is small or lost in noise is raised."""
        from scipy.optimize import lsq_linear

        curvatures, axes = np.linalg.eigh(hessian)
        least = max(
            _MIN_CURVATURE_SHARE * abs(curvatures).mean(),
            -_NEGATIVE_CURVATURE_DOUBT * curvatures[0],
            min(slope_noise, 1),
            _MIN_CURVATURE_BY_SLOPE * np.linalg.norm(gradient),
        )
        roots = np.sqrt(np.maximum(curvatures, least) / least)
        room = (self._region.low - self._theta) / unit, (self._region.high - self._theta) / unit
        return lsq_linear(
            roots[:, None] * axes.T, -(gradient @ axes) / (least * roots), room, method="bvls"
        ).x


__path__: list[str] = []  # this was a package, and the modules that it had still import
