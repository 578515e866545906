import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import gymnasium as gym
import numpy as np
from numpy.linalg import norm
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.holding import HoldingAgent
from agents.base.size_limit import ON_REWARDS_ALONE
from agents.parts.directions import random_direction
from agents.saving.state import Count, Shape, Vector
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.errors import UnsuitableError
from perfenv.core.exposure import MAX_EXPOSURE, Exposure, OfTheta

_LAGS, _LEAST_HOLD = 3, 4  # a hold's length at first, in lags and in samples
_HOLD_GROWTH = 0.2  # times √n, so that it comes to outlast a lag that nobody declared
_STEP, _SEEN_STEP = 1.5, 0.35  # over √rounds: the whole step, and the part that moves h
_RATES = np.array([1.0, 0.3, 0.1, 0.03, 0.0])  # at which each φ learns. The last is retraining's
_NARROWING = 0.3  # the power of the rounds by which probes narrow, after about 100
_CHEAP, _WIDEST = 0.25, 8.0  # they widen while they add under this share of the loss's noise
_GROWTH, _SEEN_GROWTH = 0.2, 0.7  # of the way come. With more, a random walk would feed itself
_STALE, _CHECKED_EVERY = 0.3, 4  # H is taken again if it errs by this share, over ⁴√rounds
_RIDGE = 1e-4  # of the largest eigenvalue of HHᵀ
_RECENT, _LATEST = 3, 20  # running means weigh round i by i to this power; those of errors, this


@dataclass(frozen=True)
class Settings:
    gain: float
    radius: float
    rho: float
    units: Vector
    has_exposure: bool


@dataclass
class State:
    """Lengths are in `units`.

    Attributes:
        point: θ. The recommendation is its running mean.
        whitening: W, such that the rows of WH are orthonormal.
        slopes: A φ for each of the rates, and in `errors` how badly each has been predicting.
        sizes: The mean squares of the gradient, and of the part that moves the exposure.
        probes: Those of this round, and in `first` what the first gave, once it is over.
    """

    point: Vector
    jacobian: Annotated[np.ndarray, Shape("k", "d")]
    whitening: Annotated[np.ndarray, Shape("k", "k")]
    slopes: Annotated[np.ndarray, Shape(len(_RATES), "k")]
    errors: Annotated[np.ndarray, Shape(len(_RATES))]
    sizes: Annotated[np.ndarray, Shape(2)]
    probes: Annotated[np.ndarray, Shape(2, "d")]
    first: Annotated[np.ndarray, Shape(lambda d: d + 3)] | None = None
    rounds: Count = 0
    length: float = 1.0
    widening: float = 1.0


class Guided(HoldingAgent):
    """Gradient descent that probes only what the population can see, for thousands of weights.

    If the population reacts to the k numbers h(θ), whose Jacobian is H, then ∇L = E∇ℓ + Hᵀφ. The
    first term is taken as it is, and only φ, of k entries, is probed for. Each round:

    1. holds θ + u and then θ − u, for a random u that moves h;
    2. corrects φ by the difference of the two late means of ℓ(θ; Z), taken at the unmoved θ;
    3. steps along mean ∇ℓ + Hᵀφ, by a length that is bounded most tightly where it moves h.

    Args:
        space: As for `Agent`.
        theta0: As for `Agent`.
        seed: As for `Agent`.
        constraints: As for `Agent`.
        loss: ℓ(θ, sample). `for_env` takes it, and the next four, from the env's problem.
        loss_gradient: ∇ℓ(θ, sample). Without it, differences of ℓ are taken.
        exposure: h(θ), of up to 200 numbers. By default θ itself.
        exposure_jacobian: H(θ), a row for each number. Without it, differences of h are taken.
        mixing_rate: The share of the way to its new law that the chain covers in a step. 0.1 if
            unknown.
        gain: Scales the steps.
        radius: The least ‖u‖ at first, as a share of max(1, ‖θ₀‖), or of the half-widths if less.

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
        radius: float = 0.3,
    ) -> None:
        shared = {"constraints": constraints, "loss": loss, "loss_gradient": loss_gradient}
        super().__init__(space, theta0, seed=seed, **shared)
        start = self.region.start
        self._settings = Settings(
            gain=settings.number("gain", gain),
            radius=settings.number("radius", radius),
            rho=settings.lag_factor(mixing_rate),
            units=np.minimum(self.region.scales, max(1.0, float(norm(start)))),
            has_exposure=exposure is not None,
        )
        self._expose(exposure, exposure_jacobian)
        jacobian, whitening = self._linearised(start)
        slopes, errors = np.zeros((len(_RATES), len(jacobian))), np.zeros(len(_RATES))
        probes = np.zeros((2, len(start)))
        self._state = State(start.copy(), jacobian, whitening, slopes, errors, np.zeros(2), probes)
        self._begin_round()

    @property
    def status(self) -> str:
        return "" if self._state.rounds else "its first pair of probes had not ended"

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        s, hold = self._state, len(losses)
        late = slice(hold // 3, None)
        level = self.oracle.loss(s.point, samples[late])
        summary = [level, losses[late].mean() - level, losses[late].std()]
        reading = np.concatenate([summary, self.oracle.gradient(s.point, samples)])
        if s.first is None:
            s.first = reading
            return self.deploy(s.probes[1], batch=hold)
        moved = self._exposure(s.probes[0]) - self._exposure(s.probes[1])
        difference = (s.first[0] - level) / _share_seen(self._settings.rho, late.start, hold)
        mean, s.first, s.rounds = (s.first + reading) / 2, None, s.rounds + 1
        self._step(mean[3:] * self._settings.units + self._reaction(moved, difference))
        is_cheap = abs(mean[1]) < _CHEAP * mean[2]
        s.widening = min(max(s.widening * 1.05 ** (1 if is_cheap else -1), 1.0), _WIDEST)
        if s.rounds % _CHECKED_EVERY == 0 and self._is_stale():
            s.jacobian, s.whitening = self._linearised(s.point)
        self._begin_round()

    def _begin_round(self) -> None:
        s, fixed = self._state, self._settings
        direction = random_direction(self.rng, len(s.jacobian)) @ s.whitening @ s.jacobian
        offset = self._radius / (norm(direction) or 1) * direction * fixed.units
        s.probes = self._allowed(np.array([s.point + offset, s.point - offset]))
        lags = _LAGS * settings.steps_per_e_fold(fixed.rho)
        hold = math.ceil(max(_LEAST_HOLD, lags, _HOLD_GROWTH * math.sqrt(self.samples)))
        self.deploy(s.probes[0], batch=min(hold, settings.MAX_BATCH))

    def _reaction(self, moved: np.ndarray, difference: float) -> np.ndarray:
        """Normalised least mean squares at each rate. Returns Hᵀφ for the best predictor."""
        s = self._state
        misses, white = difference - s.slopes @ moved, s.whitening @ moved
        s.errors += (misses**2 - s.errors) * (_LATEST + 1) / (s.rounds + _LATEST)
        way = white @ s.whitening / max(white @ white, self._radius**2)
        s.slopes += np.outer(_RATES * misses, way)
        return s.slopes[s.errors.argmin()] @ s.jacobian

    def _step(self, gradient: np.ndarray) -> None:
        """φ is learnt a direction at a time, so h must move slowly enough for φ to keep up."""
        s, fixed = self._state, self._settings
        weight = (_RECENT + 1) / (s.rounds + _RECENT)
        s.sizes += weight * (self._squares(gradient) - s.sizes)
        size = math.sqrt(max(s.sizes / [_STEP**2, _SEEN_STEP**2]) * s.rounds) or math.inf
        s.point = self._allowed(s.point - fixed.gain * s.length / size * gradient * fixed.units)
        self.iterate += weight * (s.point - self.iterate)
        way = self._squares((self.iterate - self.region.start) / fixed.units)
        s.length = math.sqrt(max(1.0, *way * [_GROWTH**2, _SEEN_GROWTH**2]))

    def _squares(self, vector: np.ndarray) -> np.ndarray:
        """Its squared length, and that of its part that moves h."""
        seen = self._state.whitening @ (self._state.jacobian @ vector)
        return np.array([vector @ vector, seen @ seen])

    def _is_stale(self) -> bool:
        """Whether H misjudges a short random move. That costs far less than H itself."""
        s, units = self._state, self._settings.units
        nudge = 1e-3 * random_direction(self.rng, len(units)) * units
        above, below = self._allowed(np.array([s.point + nudge, s.point - nudge]))
        moved = self._exposure(above) - self._exposure(below)
        error = moved - s.jacobian @ ((above - below) / units)
        return bool(norm(error) > _STALE / s.rounds**0.25 * norm(moved))

    def _linearised(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """H and W. Each number of the exposure counts alike, whatever its units."""
        jacobian = self._exposure.jacobian(theta) * self._settings.units
        lengths = norm(jacobian, axis=1)
        lengths[lengths == 0] = math.inf
        rows = jacobian / lengths[:, np.newaxis]
        values, axes = np.linalg.eigh(rows @ rows.T)
        return jacobian, (axes / np.sqrt(values + _RIDGE * max(values[-1], 1))).T / lengths

    @property
    def _radius(self) -> float:
        s = self._state
        return self._settings.radius * s.length * s.widening / (1 + s.rounds / 100) ** _NARROWING

    def _allowed(self, theta: np.ndarray) -> np.ndarray:
        return self.region.polytope.project(theta, self._settings.units)

    def _expose(self, exposure: OfTheta | None, jacobian: OfTheta | None) -> None:
        region = self.region
        if not self._settings.has_exposure:
            if region.size > MAX_EXPOSURE:
                raise UnsuitableError(
                    f"Guided takes up to {MAX_EXPOSURE} coordinates with no exposure, got "
                    f"{region.size}. Give the problem an `exposure`, or use {ON_REWARDS_ALONE}."
                )
            exposure, jacobian = np.ravel, _identity
        elif exposure is None:
            raise ValueError("a saved Guided needs its exposure: pass env= or exposure=")
        self._exposure = Exposure(exposure, jacobian, region.shape, region.low, region.high)
        self._exposure.warn_if_slow()


def _identity(theta: np.ndarray) -> np.ndarray:
    return np.eye(theta.size)


def _share_seen(rho: float, start: int, hold: int) -> float:
    """How much of the settled difference the late means show, under a first-order lag."""
    left = (rho ** (start + 1) - rho ** (hold + 1)) / (1 - rho) / (hold - start)
    return 1 - left * (3 - rho**hold) / 2
