import math
from dataclasses import dataclass, field
from typing import ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core import settings
from agents.core.online import OnlineAgent, Progress, Shared, end_hold
from agents.core.region import clamp
from agents.core.rewards import losses_of
from agents.core.saving.state import Count, Series, Vector
from agents.core.schedules import Sizes, StepRule, step_constant, step_rule
from agents.core.steering.audit import (
    AUDIT_INTERVAL,
    Audit,
    begin_audit,
    deploy_audit,
    include,
    judge,
    new_audit,
)
from agents.core.steering.faces import edge_of, middle, nearest, place, slide, tether
from agents.core.steering.gauge import Gauge, new_gauge, standardise
from agents.core.steering.screen import (
    BOUND,
    SUSPECT_WIDENING,
    WINDOW,
    Screen,
    discard,
    new_screen,
    plain_mean,
    read,
    record,
    screened_mean,
)
from agents.core.steering.summation import pairwise_sum, summation_space
from perfenv.compiled import Struct, helper
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Sample

# Spall's practical exponents, and an offset that keeps the first steps small.
_ALPHA, _GAMMA, _OFFSET = 0.602, 0.101, 10
# A loss this many spreads from the recent ones is awkward. No built-in problem comes near.
_AWKWARD_SPREADS = 300.0
# So is a bound that has stopped a coordinate in this share of about the last hundred rounds.
_AWKWARD_SHARE, _SHARE_WEIGHT = 0.15, 0.01


@dataclass(frozen=True)
class Settings:
    gain: StepRule
    radius: float
    wait: Count
    batch: Count
    watchful: bool
    """Whether it turns robust on meeting something awkward."""


@dataclass
class State:
    delta: Vector
    centre: Vector
    losses: Series
    """Those of the hold's batch, filled in as they come."""
    stopped: Vector
    """The share of recent rounds in which a bound stopped each coordinate."""
    screen: Screen
    gauge: Gauge
    audit: Audit
    robust: bool
    c: float = 0.0
    round: Count = 0
    hold: Count = 1
    on_lower: bool = False
    """Whether the hold at θ + cΔ is over. Then its mean, bulk and tail are kept."""
    upper_loss: float = 0.0
    upper_bulk: float = 0.0
    upper_tail: float = 0.0
    peak: float = 0.0
    """The largest deviation that has not yet been compared with the spread."""
    sizes: Sizes = field(default_factory=Sizes)


class _Members(Settings, State, Shared):
    """What the kernel sees."""

    scales: np.ndarray
    edge: Struct
    u: np.ndarray
    halves: np.ndarray


def _update(s: _Members, loss: float) -> None:
    if s.hold <= s.batch:
        s.losses[s.batch - s.hold] = loss
    s.hold -= 1
    if s.hold == 0:
        end_hold(s, loss)


def _end_hold(s: _Members, loss: float) -> float:
    _screen_batch(s)
    if s.audit.running:
        judge(s.audit, plain_mean(s.screen), s.screen.bound, s.theta)
        discard(s.screen)
    else:
        mean = pairwise_sum(s.losses, s.halves) / s.batch
        bulk, tail = screened_mean(s.screen)
        for i in range(len(s.u)):
            s.u[i] = (-1 if s.on_lower else 1) * s.delta[i] / s.scales[i] / math.sqrt(len(s.u))
        record(s.screen, s.u)
        s.on_lower = not s.on_lower
        if s.on_lower:
            s.upper_loss, s.upper_bulk, s.upper_tail = mean, bulk, tail
        elif s.robust:
            _robust_step(s, (s.upper_bulk - bulk) / 2, (s.upper_tail - tail) / 2)
        else:
            _plain_step(s, (s.upper_loss - mean) / (2 * s.c))
    _begin_hold(s)
    return 0.0


@helper
def _begin_hold(s: _Members) -> None:
    s.hold = s.wait + s.batch
    if s.audit.running:
        deploy_audit(s.audit, s.probe)
        return
    if not s.on_lower:
        s.c = s.radius / (s.round + 1) ** _GAMMA
        if s.robust:
            s.c *= SUSPECT_WIDENING if s.screen.suspect else 1.0
            tether(s.edge, s.theta, s.c * math.sqrt(len(s.theta)), s.scales)
        for i in range(len(s.theta)):
            s.delta[i] = s.scales[i] * (2.0 * s.rng.integers(0, 2) - 1)
            margin = -math.inf if s.robust else s.c * s.scales[i]
            s.centre[i] = clamp(s.theta[i], s.low[i] + margin, s.high[i] - margin)
            s.stopped[i] += _SHARE_WEIGHT * ((s.centre[i] != s.theta[i]) - s.stopped[i])
    place(s.edge, s.centre, -s.c if s.on_lower else s.c, s.delta, s.probe)


@helper
def _plain_step(s: _Members, slope: float) -> None:
    s.round += 1
    step = step_constant(s.gain, s.sizes, slope * slope) / (s.round + _OFFSET) ** _ALPHA
    for i in range(len(s.theta)):
        s.theta[i] = clamp(s.centre[i] - step * slope * s.delta[i], s.low[i], s.high[i])
        s.robust |= s.watchful and s.stopped[i] > _AWKWARD_SHARE


@helper
def _robust_step(s: _Members, bulk: float, tail: float) -> None:
    s.round += 1
    include(s.audit, middle(s.edge, s.centre, s.c, s.delta), s.batch)
    slope = standardise(s.gauge, s.screen, s.screen.centre, bulk, tail)
    slide(s.theta, -s.gain.constant * slope / (s.round + _OFFSET) ** _ALPHA, s.delta)
    if s.round % AUDIT_INTERVAL == 0:
        begin_audit(s.audit, s.edge.fence)


@helper
def _screen_batch(s: _Members) -> None:
    peak = s.peak
    for i in range(s.batch):
        read(s.screen, s.losses[i], 1.0, 0)
        peak = max(peak, abs(s.losses[i] - s.screen.centre))
    s.robust |= s.watchful and peak > _AWKWARD_SPREADS * s.screen.bound / BOUND
    s.peak = peak if s.screen.holds < WINDOW else 0.0  # an outlier may have set the first spreads


def _new_state(start: np.ndarray, batch: int, robust: bool) -> State:
    d = start.size
    vectors = np.zeros(d), start.copy(), np.zeros(batch), np.zeros(d)
    return State(*vectors, new_screen(d), new_gauge(), new_audit(start), robust)


class SPSA(OnlineAgent):
    """Simultaneous perturbation stochastic approximation, holding each probe until it settles.

    With Δ uniform on {−1, 1}^d and lengths in half-widths of the box, in round k = 0, 1, ...,

        c = radius/(k+1)^0.101      g = (mean loss at θ + cΔ − mean loss at θ − cΔ)/2c
        θ ← θ − gain·gΔ/(G (k+11)^0.602)

    where G is the root mean square of g so far. θ is kept c inside the box.

    Args:
        wait: The samples dropped at each probe. By default, until 1% of a transient is left.
        batch: The samples averaged at each probe. By default `wait`, and at least 10.
        robust: Take `DFOPlus`'s precautions: clip outliers unless they are a real risk, let θ
            reach a bound, and recommend its average once a hold there has shown it to do well.
            By default they begin with the first extreme loss or the first bound that keeps
            stopping θ, or at once under constraints.

    Reference: Spall, "Multivariate Stochastic Approximation Using a Simultaneous Perturbation
    Gradient Approximation", 1992.
    """

    search_space: ClassVar = {"gain": (0.02, 3.0), "radius": (0.03, 0.9), "batch": (1, 500)}
    keeps_constraints = True
    _update = staticmethod(_update)
    _end_hold = staticmethod(_end_hold)
    kernels = OnlineAgent.kernels  # tells `run` that `tell_many` keeps in step with them
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        constraints: Constraints = None,
        gain: float = 0.3,
        radius: float = 0.25,
        wait: int | None = None,
        batch: int | None = None,
        robust: bool | None = None,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, constraints=constraints)
        wait = settings.waiting_steps(wait, mixing_rate)
        fixed = Settings(
            gain=step_rule("gain", None, gain, 1.0),
            radius=settings.number("radius", radius, "(0, 1]"),
            wait=wait,
            batch=settings.averaging_steps(batch, wait),
            watchful=robust is None,
        )
        robust = self._region.constrained if robust is None else settings.switch("robust", robust)
        if self._region.constrained and not robust:
            raise ValueError("robust=False cannot keep to constraints or pinned coordinates")
        _begin_hold(self._begin(fixed, _new_state(self._region.start, fixed.batch, robust)))

    def _scratch(self) -> dict[str, object]:
        scales = self._region.scales.copy()
        return {
            "scales": scales,
            "edge": edge_of(self._region, scales),
            "u": np.zeros_like(scales),
            "halves": summation_space(),
        }

    def _resume(self, progress: Progress) -> None:
        if not self._state.hold:
            raise ValueError("state must have a hold under way")
        if not 0 < len(self._state.losses) == self._settings.batch:
            raise ValueError(f"state.losses must have the batch's length {self._settings.batch}")
        super()._resume(progress)

    @property
    def hold(self) -> int:
        """How many more samples the agent wants at the θ of `ask`."""
        return self._state.hold

    def tell_many(self, rewards: ArrayLike, samples: Sample = None) -> None:
        """The same as one `tell` for each reward, of which there may be at most `hold`."""
        for loss in losses_of(rewards, self.hold).tolist():
            self._take(loss)

    @property
    def theta(self) -> np.ndarray:
        self._require_sound()
        s = self._struct
        return nearest(self._region, s.edge, s.audit.incumbent if s.audit.measured else s.theta)
