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
from agents.parts.linearisation import Linearisation, exposure_in
from agents.saving.state import Count, Shape, Vector
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.exposure import Exposure, OfTheta

_LAGS = 3  # in a hold, which also lasts some share of √n:
_HOLD_GROWTH, _IF_UNDECLARED = 0.07, 0.3  # more if the lag is not known, so as to outlast it
_RATES = np.array([1.0, 0.3, 0.1, 0.03, 0.0])  # at which each φ learns. The last is retraining's
_STEPS = np.array([1.5, 0.25])  # over √rounds: the whole step, and its part that changes h
_GROWTHS = np.array([0.1, 0.7])  # likewise of the way come. With more, a random walk feeds itself
_NARROWING = 0.3  # the power of the rounds by which probes narrow, after about 100
_CHEAP, _WIDEST = 0.25, 12.0  # they widen while they add under this share of the loss's noise
_RECENT, _LATEST = 3, 60  # powers of i by which running means weigh round i: of θ, and of errors
_STALE = 0.3  # over ⁴√rounds: the share by which H may err before it is taken again
_EPOCH = 0.15  # the share of the rounds between trials, and the holds in a trial for each of those
_LOST = 3  # standard errors by which a trial must fail, for the search to go back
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
class State:
    point: Vector
    """θ. Its running `average` is the candidate of the next trial."""
    average: Vector
    test: candidates.CandidateTest
    sight: Linearisation
    slopes: Annotated[np.ndarray, Shape(len(_RATES), "k")]
    """A φ for each rate. `errors` says how badly each has been predicting."""
    probes: Annotated[np.ndarray, Shape(2, "d")]
    errors: Annotated[np.ndarray, Shape(len(_RATES))] = field(default_factory=lambda: 0 * _RATES)
    sizes: Annotated[np.ndarray, Shape(2)] = field(default_factory=lambda: np.zeros(2))
    first: Annotated[np.ndarray, Shape(lambda d: d + 3)] | None = None
    """What the round's first hold gave."""
    trial: list[float] = field(default_factory=list)
    rounds: Count = 0
    next_trial: Count = 8
    retrains: bool = False
    length: float = 1.0
    widening: float = 1.0


class Guided(HoldingAgent):
    """Gradient descent that probes only what the population can see, for thousands of weights.

    If the population reacts to the k numbers h(θ), whose Jacobian is H, then ∇L = E∇ℓ + Hᵀφ. The
    first term is taken as it is, and only φ, of k entries, is probed for. Each round:

    1. holds θ + u and then θ − u, for a random u that changes h;
    2. corrects φ by the difference of the two late means of ℓ(θ; Z), taken at the unmoved θ;
    3. steps against mean ∇ℓ + Hᵀφ, by a length that is bounded most tightly where it changes h.

    From time to time θ's running average is held, and recommended unless it does worse.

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
        radius: ‖u‖ at first, as a share of max(1, ‖θ₀‖), or of what the box allows.

    Raises:
        UnsuitableError: If there is no loss, or θ has over 200 coordinates and no exposure.

    References: Maheswaranathan et al., "Guided Evolutionary Strategies", 2019. Izzo, Zou and Ying,
    "How to Learn when Data Gradually Reacts to Your Model", 2022.
    """

    needs = "loss"
    search_space: ClassVar = {"gain": (0.2, 5), "radius": (0.05, 1)}
    remedy = "the risk may have no minimum, so lower gain or bound the action space"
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
        scales = self.region.scales  # the more coordinates, the less a box says of θ's size
        units = np.clip(max(1, math.hypot(*start)), scales / (10 * len(start)), scales)
        gain, radius = settings.number("gain", gain), settings.number("radius", radius)
        growth = _IF_UNDECLARED if mixing_rate is None else _HOLD_GROWTH
        self._settings = Settings(gain, radius, rho, growth, units, exposure is not None)
        self._exposure = exposure_in(self.region, exposure, exposure_jacobian)
        sight = Linearisation.of(self._exposure, start, units)
        test, slopes = candidates.new_test(start), np.zeros((len(_RATES), len(sight.jacobian)))
        self._state = State(start.copy(), start.copy(), test, sight, slopes, _SIDES * start)
        self._begin_round()

    @property
    def status(self) -> str:
        if not candidates.measured(test := self._state.test):
            return f"its first trial ends after {28 * self._hold_length:,} samples or more"
        return "no θ that it tried did better" if (test.incumbent == test.origin).all() else ""

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        s, hold = self._state, len(losses)
        if s.test.holding != candidates.PROBE:
            return self._go_on_with_trial(losses)
        late = losses[hold // 3 :]
        level, paid = self.oracle.loss(s.point, samples[hold // 3 :]), late.sum() / len(late)
        noise = math.sqrt((late - paid) @ (late - paid) / len(late))
        gradient = self.oracle.gradient(s.point, samples) * self._settings.units
        reading = np.concatenate([(level, paid - level, noise), gradient])
        if s.first is None:
            s.first = reading
            return self.deploy(s.probes[1], batch=hold)
        change = self._exposure(s.probes[0]) - self._exposure(s.probes[1])
        difference = (s.first[0] - level) / _settled_share(self._settings.rho, hold)
        mean, s.first, s.rounds = (s.first + reading) / 2, None, s.rounds + 1
        self._step(mean[3:] + self._reaction(change, difference))
        is_cheap = abs(mean[1]) < _CHEAP * mean[2]
        s.widening = min(max(s.widening * 1.05 ** (1 if is_cheap else -1), 1.0), _WIDEST)
        if s.rounds < s.next_trial:
            return self._begin_round()
        s.next_trial += max(16, int(_EPOCH * s.rounds))
        candidates.propose(s.test, s.average)
        return self.deploy(s.average, wait=2 * hold, batch=hold)

    def _begin_round(self) -> None:
        s, units = self._state, self._settings.units
        if s.rounds % 4 == 0:  # a test of H costs far less than H, but more than a round's algebra
            above, below = self._moved(1e-3 * _SIDES * random_direction(self.rng, len(units)))
            change = self._exposure(above) - self._exposure(below)
            if s.sight.misjudges((above - below) / units, change, _STALE / (1 + s.rounds) ** 0.25):
                s.sight = Linearisation.of(self._exposure, s.point, units)
        s.probes = self._moved(self._radius * _SIDES * s.sight.draw(self.rng))
        self.deploy(s.probes[0], batch=self._hold_length)

    def _reaction(self, change: np.ndarray, difference: float) -> np.ndarray:
        """Hᵀφ. Each φ is a normalised least-mean-squares filter, and the best predictor speaks."""
        s = self._state
        misses, white = difference - s.slopes @ change, s.sight.whitening @ change
        s.errors += (misses**2 - s.errors) * (_LATEST + 1) / (s.rounds + _LATEST)
        way = white @ s.sight.whitening / max(white @ white, self._radius**2)
        s.slopes += (_RATES * misses)[:, np.newaxis] * way
        return s.slopes[-1 if s.retrains else s.errors.argmin()] @ s.sight.jacobian

    def _step(self, gradient: np.ndarray) -> None:
        """φ is learnt a direction at a time, so h must change slowly enough for φ to keep up."""
        s, fixed = self._state, self._settings
        weight = (_RECENT + 1) / (s.rounds + _RECENT)
        s.sizes += weight * (s.sight.squares(gradient) - s.sizes)
        whole, seen = np.sqrt(s.sizes * s.rounds) / (_STEPS * fixed.gain * s.length)
        if whole:  # projected first, or what presses on a bound would leak into other coordinates
            move = (self._moved(-gradient / max(whole, seen)) - s.point) / fixed.units
            s.point = self._moved(move + max(seen / whole - 1, 0) * s.sight.unseen(move))
        s.average += weight * (s.point - s.average)
        way = s.sight.squares((s.average - self.region.start) / fixed.units)
        s.length = math.sqrt(max(1.0, *way * _GROWTHS**2))

    def _go_on_with_trial(self, losses: np.ndarray) -> None:
        """With a poor exposure, φ and ∇ℓ can pull against each other while the risk climbs. After a
        clear failure the search goes back, and turns to plain retraining for as long as that gains.
        """
        s, test, hold = self._state, self._state.test, len(losses)
        s.trial.append(float(losses.mean()))
        if len(s.trial) < max(4, _EPOCH * (s.next_trial - s.rounds)):
            return self.deploy(self.probe, batch=hold)
        means, s.trial, before = np.array(s.trial), [], test.incumbent_loss
        error = float(means.std(ddof=1)) * math.sqrt(2 / len(means))
        candidates.judge(test, float(means.mean()), error / candidates.SIGNIFICANT)
        if test.holding != candidates.PROBE:
            return self.deploy(test.incumbent, wait=2 * hold, batch=hold)
        if test.candidate_loss > test.incumbent_loss + _LOST * error:
            s.point, s.average = test.incumbent.copy(), test.incumbent.copy()
            s.sight = Linearisation.of(self._exposure, s.point, self._settings.units)
            s.retrains = not s.retrains
        else:
            s.retrains &= test.candidate_loss < before
        self.iterate = test.incumbent
        return self._begin_round()

    def _moved(self, move: np.ndarray) -> np.ndarray:
        units = self._settings.units
        return self.region.polytope.project(self._state.point + move * units, units)

    @property
    def _radius(self) -> float:
        s = self._state
        return self._settings.radius * s.length * s.widening / (1 + s.rounds / 100) ** _NARROWING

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
        if (count := len(self._exposure(self._state.point))) != len(self._state.sight.jacobian):
            raise ValueError(f"this Guided was not saved with an exposure of {count} numbers")


def _settled_share(rho: float, hold: int) -> float:
    """How much of the settled difference the late means show, under a first-order lag."""
    left = (rho ** (hold // 3 + 1) - rho ** (hold + 1)) / (1 - rho) / (hold - hold // 3)
    return 1 - left * (3 - rho**hold) / 2
