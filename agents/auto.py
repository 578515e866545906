import math
from typing import Any

import gymnasium as gym
import numpy as np

from agents.core.holding import HoldingAgent
from agents.core.settling import BLOCKS, Settled, rounding, settle
from agents.core.surface import Remainder, Surface
from perfenv.core.errors import UnsuitableError

# Lengths are in half-widths of the box, so that no coordinate's unit matters.
_FIRST_RADIUS, _MIN_RADIUS = 0.55, 1e-5
_RADIUS_STEP = 1.35
# Wide probes cost loss. At this share of the widest radius, a variance counts double.
_DEAR_RADIUS = 0.8
# Holds farther from θ than this many radii are left out of the fit.
_REACH = 3.5
# A sweep through all directions spends this share of the samples so far.
_SWEEP_SHARE = 1 / 8
# Beyond this, in units of a hold's noise, the fit says too little about the slope to be trusted.
_MAX_MISFIT = 25
_MAX_BLOCK, _MAX_BATCH = 2**18, 2**16
_MAX_SIZE = 200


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

    def __init__(
        self, space: gym.spaces.Box, theta0: Any = None, *, seed: int | None = None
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
        self._sweep = 2 * max(d, 5)
        self._radius = _FIRST_RADIUS
        self._noise_growth = 0.0
        self._remainder = tuple(Remainder(1.0, 0.1))
        self._min_block = self._last_stage = 1
        self._frame = np.empty((0, d))
        # One row to a hold: its probe, its offset from θ in radii, its mean and its variance.
        self._history = np.empty((0, 2 * d + 2))
        self._begin_stage(pairs=2)

    def _begin_stage(self, pairs: int) -> None:
        d = self._region.size
        while len(self._frame) < pairs:
            frame, triangle = np.linalg.qr(self._rng.standard_normal((d, d)))
            self._frame = np.vstack([self._frame, (frame * np.sign(np.diag(triangle))).T])
        directions, self._frame = self._frame[:pairs], self._frame[pairs:]
        wide = (
            directions
            * (np.resize([1.0, 0.5], pairs) * self._rng.uniform(0.8, 1.1, pairs))[:, None]
        )
        self._offsets = np.stack([wide, -wide], axis=1).reshape(-1, d)
        self._probes = self._region.project(
            self._theta + self._radius * self._region.scales * self._offsets
        )
        grown = int(_SWEEP_SHARE * self.samples / (self._sweep * BLOCKS))
        self._block = min(max(self._min_block, grown), _MAX_BLOCK)
        self._blocks = np.empty(0)
        self._deploy_next()

    def _deploy_next(self) -> None:
        hold, done = divmod(len(self._blocks), BLOCKS)
        blocks = min(BLOCKS - done, max(1, _MAX_BATCH // self._block))
        self._deploy(self._probes[hold], batch=blocks * self._block)

    def _learn(self, losses: np.ndarray, samples: None) -> None:
        self._blocks = np.append(self._blocks, losses.reshape(-1, self._block).mean(axis=1))
        if len(self._blocks) < BLOCKS * len(self._probes):
            self._deploy_next()
        elif (settled := settle(self._blocks.reshape(-1, BLOCKS))) is None:
            # Earlier holds were no longer than these, so they cannot be trusted either.
            self._min_block, self._history = 2 * self._block, self._history[:0]
            self._radius = max(self._radius, _FIRST_RADIUS)
            self._begin_stage(pairs=2)
        else:
            self._improve(*self._remember(settled))
            self._begin_stage(pairs=min(self._sweep // 2, 10))

    def _remember(self, settled: Settled) -> tuple[float, float]:
        """Store a stage. Returns the noise of a wide hold, and the spread of the stage's means."""
        spread = float(settled.means.std())
        variances = settled.variances + (1e-5 * spread) ** 2 + rounding(settled.means) ** 2
        wide = np.linalg.norm(self._offsets, axis=1) > 0.7
        outer, inner = (np.exp(np.log(variances[side]).mean()) for side in (wide, ~wide))
        # The noise's standard deviation grows as the radius to this power.
        self._noise_growth += 0.3 * (np.log2(outer / inner) / 2 - self._noise_growth)
        # A hold's own variance is itself noisy, so it is pulled towards its fellows'.
        variances = (variances + np.where(wide, outer, inner)) / 2
        # Older holds were shorter, so they carry more bias than their variances admit.
        self._history[:, -1] *= self.samples / self._last_stage
        self._last_stage = self.samples
        rows = np.column_stack([self._probes, self._offsets, settled.means, variances])
        self._history = np.vstack([self._history, rows])[-min(20 * self._sweep, 800) :]
        return math.sqrt(outer), spread

    def _improve(self, noise: float, spread: float) -> None:
        d, history = self._region.size, self._history
        unit = self._radius * self._region.scales
        z = (history[:, :d] - self._theta) / unit
        near = np.linalg.norm(z, axis=1) < _REACH
        variances = history[near, -1] / noise**2
        values = (history[near, -2] - np.average(history[near, -2], weights=1 / variances)) / noise
        if len(values) < 5:  # the first trial holds, which were there to find the lag
            return
        scale = 3 * max(spread / noise, 1)
        surface = Surface(z[near], variances, scale)
        remainder = surface.likeliest(values, Remainder(*self._remainder))
        factor, slope_noise = self._best_widening(remainder, scale)
        self._radius *= factor
        self._remainder = tuple(remainder.at_radius(factor))
        if np.sum(values**2 / variances) > 1.5 * len(values) + 20:  # else all may be noise
            step = self._newton_step(*surface.derivatives(values, remainder), slope_noise, unit)
            step *= min(1, factor / (np.linalg.norm(step) or 1))
            self._theta = self._region.project(self._theta + unit * step)

    def _best_widening(self, remainder: Remainder, scale: float) -> tuple[float, float]:
        """The factor on the radius that would pin the gradient down best, and its error now."""
        d = self._region.size
        widest = max(1, math.sqrt(d) / 2)
        offsets = self._history[-10 * self._sweep :, d : 2 * d]
        lengths, growth = np.linalg.norm(offsets, axis=1), max(self._noise_growth, 0)

        def variance(factor: float) -> float:
            noise = (factor * lengths) ** (2 * growth)
            return Surface(factor * offsets, noise, 3 * scale).slope_variance(remainder)

        def cost(factor: float) -> float:
            width = factor * self._radius / (_DEAR_RADIUS * widest)
            return variance(factor) * (1 + width**2) / (1 + (width / factor) ** 2)

        now, step = variance(1), _RADIUS_STEP
        # The cost can have a second dip, where the cubic term is small rather than cancelled.
        if remainder.misfit > _MAX_MISFIT or min(cost(1 / step), cost(step**-4)) < 0.95 * now:
            factor = max(1 / step, _MIN_RADIUS / self._radius)
        elif remainder.at_radius(step).misfit < _MAX_MISFIT and cost(step) < 0.95 * now:
            factor = min(step, widest / self._radius)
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
            0.1 * abs(curvatures).mean(),
            -2 * curvatures[0],  # a negative one shows how wrong the others may be
            min(slope_noise, 1),
            0.3 * np.linalg.norm(gradient),
        )
        roots = np.sqrt(np.maximum(curvatures, least) / least)
        room = (self._region.low - self._theta) / unit, (self._region.high - self._theta) / unit
        return lsq_linear(
            roots[:, None] * axes.T, -(gradient @ axes) / (least * roots), room, method="bvls"
        ).x


__path__: list[str] = []  # this was a package, and the modules that it had still import
