import math
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.holding import HoldingAgent
from agents.parts import candidates
from agents.parts.directions import random_direction
from agents.parts.filters import Filters
from agents.parts.linearisation import Linearisation, exposure_in, units_in
from agents.parts.trials import FIRST_DUE, LEAST_HOLDS, Outcome, Trials
from agents.saving.state import Count, Shape, Vector
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.exposure import Exposure, OfTheta

_LAGS, _WAIT = 3, 2  # the lags in a hold, and the holds that a trial waits
_HOLD_GROWTH, _IF_UNDECLARED = 0.07, 0.3  # or this times √n: more, to outlast a lag not declared
# Each pair is for the whole of a move, and for its part that changes h.
_STEPS, _HEAD_STARTS = np.array([[5.0, 0.25], [100, 0]])  # lengths, over √(rounds + head start)
_GROWTHS = np.array([0.1, 0.7])  # of the distance come: with more, a random walk feeds itself
_MOMENTUM = 0.9  # of the part that leaves h alone
_NARROWING = 0.3  # the power of the rounds by which probes narrow, after about 100
_CHEAP, _WIDEST = 0.25, 12.0  # they widen while they add under this share of the loss's noise
_RECENCY = 3  # a running mean weighs round i by i to this power
_STALE = 0.3  # over ⁴√rounds: the share by which H may err before it is taken again
_SIDES = np.array([[1.0], [-1.0]])


@dataclass(frozen=True)
class Settings:
    gain: float
    radius: float
    rho: float
    hold_growth: float
    units: Vector
    has_exposure: bool


@dataclass
class Reading:
    """Of a hold: mean ℓ(θ; Z), what the probe added to that, its noise, and mean ∇ℓ(θ; Z)."""

    level: float
    cost: float
    noise: float
    gradient: Vector


@dataclass
class State:
    point: Vector
    average: Vector
    velocity: Vector
    probes: Annotated[np.ndarray, Shape(2, "d")]
    linear: Linearisation
    filters: Filters
    trials: Trials
    mean_squares: Annotated[np.ndarray, Shape(2)] = field(default_factory=lambda: np.zeros(2))
    upper: Reading | None = None
    rounds: Count = 0
    length: float = 1.0
    widening: float = 1.0
    retrains: bool = False


class Guided(HoldingAgent):
    """Gradient descent that probes only what the population can see, for thousands of weights.

    If the population reacts to the k numbers h(θ), whose Jacobian is H, then ∇L = E∇ℓ + Hᵀφ. The
    first term is taken as it is, and only φ, of k entries, is probed for. Each round:

    1. holds θ + u and then θ − u, for a random u that changes h (`parts/linearisation.py`). Probes
       narrow with time, and widen while they cost little;
    2. corrects φ by the difference of the two late means of ℓ(θ; Z) (`parts/filters.py`);
    3. steps against mean ∇ℓ + Hᵀφ, scaled by its recent size: least far where that changes h, and
       with momentum elsewhere. Steps and probes lengthen with the distance that θ has come.

    Now and then θ's running average is held, and recommended unless it does worse
    (`parts/trials.py`). With a poor exposure the two terms can pull against each other. So after a
    clear failure the search goes back, and drops φ for as long as that gains.

    Args:
        space: As for `Agent`.
        theta0: As for `Agent`.
        seed: As for `Agent`.
        constraints: As for `Agent`.
        loss: ℓ(θ, sample). `for_env` takes it, and the next four, from the env's problem.
        loss_gradient: ∇ℓ(θ, sample). Without it, differences of ℓ are taken.
        exposure: h(θ), of up to 200 numbers. By default θ itself.
        exposure_jacobian: H(θ), a row for each number. Without it, differences of h are taken.
        mixing_rate: Sets the shortest hold, of three lags. 0.1 if unknown.
        gain: Scales the steps.
        radius: ‖u‖ at first, as a share of max(1, ‖θ₀‖), or of the box's half-widths if less.

    Raises:
        UnsuitableError: If there is no loss, or θ has over 200 coordinates and no exposure.

    References: Maheswaranathan et al., "Guided Evolutionary Strategies", 2019. Izzo, Zou and Ying,
    "How to Learn when Data Gradually Reacts to Your Model", 2022.
    """

    needs = "loss"
    search_space: ClassVar = {"gain": (0.2, 5), "radius": (0.05, 1)}
    remedy = "the risk may have no minimum, so lower gain or bound the action space"
    _takes_gradient = True
    _settings: Settings
    _state: State
    _exposure: Exposure

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        constraints: Constraints = None,
        loss: Loss | None = None,
        loss_gradient: LossGradient | None = None,
        exposure: OfTheta | None = None,
        exposure_jacobian: OfTheta | None = None,
        mixing_rate: float | None = None,
        gain: float = 1.0,
        radius: float = 0.2,
    ) -> None:
        functions: dict[str, Any] = {"loss": loss, "loss_gradient": loss_gradient}
        super().__init__(space, theta0, seed=seed, constraints=constraints, **functions)
        start, rho = self.region.start, settings.lag_factor(mixing_rate)
        units = units_in(self.region)
        gain, radius = settings.number("gain", gain), settings.number("radius", radius)
        growth = _IF_UNDECLARED if mixing_rate is None else _HOLD_GROWTH
        self._settings = Settings(gain, radius, rho, growth, units, exposure is not None)
        self._exposure = exposure_in(self.region, exposure, exposure_jacobian)
        linear = Linearisation.of(self._exposure, start, units)
        filters, trials = Filters.at_zero(len(linear.jacobian)), Trials(candidates.new_test(start))
        point, average, velocity = start.copy(), start.copy(), np.zeros(len(start))
        self._state = State(point, average, velocity, _SIDES * start, linear, filters, trials)
        self._begin_round()

    @property
    def status(self) -> str:
        if not candidates.measured(test := self._state.trials.test):
            holds = 2 * (FIRST_DUE + _WAIT + LEAST_HOLDS)
            return f"its first trial ends after {holds * self._hold_length:,} samples or more"
        if not self._state.linear.jacobian.any():
            return "its exposure has no slope here, so it can only retrain"
        return "no θ that it tried did better" if (test.incumbent == test.origin).all() else ""

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        s, hold = self._state, len(losses)
        if s.trials.is_under_way:
            return self._follow(s.trials.add(losses), hold)
        late = losses[hold // 3 :]
        level, paid = self.oracle.loss(s.point, samples[hold // 3 :]), float(late.sum()) / len(late)
        noise = math.sqrt((late - paid) @ (late - paid) / len(late))
        gradient = self.oracle.gradient(s.point, samples) * self._settings.units
        reading = Reading(level, paid - level, noise, gradient)
        if s.upper is None:
            s.upper = reading
            return self.deploy(s.probes[1], batch=hold)
        self._end_round(s.upper, reading, hold)
        if s.rounds < s.trials.due:
            return self._begin_round()
        s.trials.begin(s.average)
        return self.deploy(s.average, wait=_WAIT * hold, batch=hold)

    def _begin_round(self) -> None:
        s, units = self._state, self._settings.units
        if s.rounds % 4 == 0:  # a test of H costs far less than H, but more than a round's algebra
            above, below = self._moved(1e-3 * _SIDES * random_direction(self.rng, len(units)))
            change = self._exposure(above) - self._exposure(below)
            if s.linear.misjudges((above - below) / units, change, _STALE / (1 + s.rounds) ** 0.25):
                s.linear = Linearisation.of(self._exposure, s.point, units)
                s.velocity -= s.linear.seen(s.velocity)
        s.probes = self._moved(self._radius * _SIDES * s.linear.draw(self.rng))
        self.deploy(s.probes[0], batch=self._hold_length)

    def _end_round(self, upper: Reading, lower: Reading, hold: int) -> None:
        s = self._state
        change = s.linear.jacobian @ ((s.probes[0] - s.probes[1]) / self._settings.units)
        rise = (upper.level - lower.level) / _settled_share(self._settings.rho, hold)
        s.upper, s.rounds = None, s.rounds + 1
        s.filters.add(change, rise, s.linear.least_slope(change, self._radius), s.rounds)
        reaction = 0 if s.retrains else s.filters.best @ s.linear.jacobian
        self._step((upper.gradient + lower.gradient) / 2 + reaction)
        cheap = _CHEAP * (upper.noise + lower.noise) * self._narrowing
        widens = abs(upper.cost + lower.cost) < cheap
        s.widening = min(max(s.widening * 1.05 ** (1 if widens else -1), 1.0), _WIDEST)

    def _step(self, gradient: np.ndarray) -> None:
        """φ is learnt a direction at a time, so h must change slowly enough for φ to keep up."""
        s, fixed = self._state, self._settings
        weight = (_RECENCY + 1) / (s.rounds + _RECENCY)
        s.mean_squares += weight * (s.linear.squares(gradient) - s.mean_squares)
        sizes = np.sqrt(s.mean_squares * (s.rounds + _HEAD_STARTS))
        whole, seen = sizes / (_STEPS * fixed.gain * s.length)
        if whole:  # projected first, or what presses on a bound would leak into other coordinates
            wanted = -gradient / (max(whole, seen) if s.linear.sees_all else whole)
            move = (self._moved(wanted) - s.point) / fixed.units
            if not s.linear.sees_all:
                exposed, pressure = s.linear.seen(move), wanted - move  # which keeps θ on its face
                s.velocity += (1 - _MOMENTUM) * (move - exposed - s.velocity)
                move = s.velocity + whole / max(whole, seen) * exposed + pressure
            s.point = self._moved(move)
        s.average += weight * (s.point - s.average)
        distances = s.linear.squares((s.average - self.region.start) / fixed.units)
        s.length = math.sqrt(max(1.0, *distances * _GROWTHS**2))

    def _follow(self, outcome: Outcome, hold: int) -> None:
        s, incumbent = self._state, self._state.trials.test.incumbent
        if outcome is Outcome.UNDER_WAY:
            return self.deploy(self.probe, batch=hold)
        if outcome is Outcome.RECHECKING:
            return self.deploy(incumbent, wait=_WAIT * hold, batch=hold)
        if outcome is Outcome.LOST:
            s.point, s.average, s.velocity = incumbent.copy(), incumbent.copy(), 0 * incumbent
            s.linear = Linearisation.of(self._exposure, s.point, self._settings.units)
        s.retrains = outcome is (Outcome.GAINED if s.retrains else Outcome.LOST)
        self.iterate = incumbent
        return self._begin_round()

    def _moved(self, move: np.ndarray) -> np.ndarray:
        units = self._settings.units
        return self.region.polytope.project(self._state.point + move * units, units)

    @property
    def _radius(self) -> float:
        s = self._state
        return self._settings.radius * s.length * s.widening * self._narrowing

    @property
    def _narrowing(self) -> float:
        return (1 + self._state.rounds / 100) ** -_NARROWING

    @property
    def _hold_length(self) -> int:
        lags = _LAGS * settings.steps_per_e_fold(self._settings.rho)
        grown = self._settings.hold_growth * math.sqrt(self.samples)
        return math.ceil(min(max(4, lags, grown), settings.MAX_BATCH))

    def _expose(self, exposure: OfTheta | None, jacobian: OfTheta | None) -> None:
        if not self._settings.has_exposure:
            exposure = jacobian = None
        elif exposure is None:
            raise ValueError("a saved Guided needs its exposure: pass env= or exposure=")
        self._exposure = exposure_in(self.region, exposure, jacobian)
        if (count := len(self._exposure(self._state.point))) != len(self._state.linear.jacobian):
            raise ValueError(f"this Guided was not saved with an exposure of {count} numbers")


def _settled_share(rho: float, hold: int) -> float:
    """How much of the settled difference the late means show, under a first-order lag."""
    left = (rho ** (hold // 3 + 1) - rho ** (hold + 1)) / (1 - rho) / (hold - hold // 3)
    return 1 - left * (3 - rho**hold) / 2
