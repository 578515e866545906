"""Performative gradient descent, which estimates how θ moves the population's mean."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.core import settings
from agents.core.location import LocationAgent
from agents.core.schedules import (
    Sizes,
    StepRule,
    step_constant,
    step_rule,
)
from agents.core.state import Count, Shape, Vector
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.differences import DIFFERENCE_STEP

_CONSTANT = 1e-12  # an input that varies by less than this share of its mean is only rounded
_SINGULAR = 1e-5  # the least pivot over the greatest: normal equations then keep ten digits


@dataclass(frozen=True)
class Settings:
    batch: Count
    history: Count
    noise: Vector
    eta: StepRule


@dataclass
class State:
    probes: Annotated[np.ndarray, Shape("rounds", "d")]
    means: Annotated[np.ndarray, Shape("rounds", None)]
    """Of the samples in each of the last rounds."""
    steps: Count = 0
    sizes: Sizes = field(default_factory=Sizes)


class _PerformativeDescent(LocationAgent):
    search_space: ClassVar = {"gain": (0.01, 1.0), "noise": (0.01, 0.5), "batch": (5, 5000)}
    _remedy = "lower eta"
    _default_batch: ClassVar[int]
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        loss: Loss | None = None,
        loss_gradient: LossGradient | None = None,
        batch: int | None = None,
        history: int | None = None,
        noise: float = 0.05,
        eta: float | None = None,
        gain: float = 0.15,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        d = self._region.size
        self._settings = Settings(
            batch=settings.count("batch", self._default_batch if batch is None else batch),
            history=settings.count("history", 100 + 10 * d if history is None else history, d + 3),
            noise=settings.number("noise", noise) * self._region.scales,
            eta=step_rule("eta", eta, gain, self._region.scale),
        )
        self._state = State(probes=np.empty((0, d)), means=np.empty((0, 0)))
        self._begin_round()

    @abstractmethod
    def _response(self) -> tuple[np.ndarray, np.ndarray] | None:
        """J, and the mean that the samples would have under θ. None until there is a fit."""

    def _begin_round(self) -> None:
        draw = self._rng.standard_normal(self._region.size)
        self._deploy(self._theta + self._settings.noise * draw, batch=self._settings.batch)

    def _learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        s, kept = self._state, self._settings.history
        mean = _column_means(samples.reshape(len(samples), -1))
        s.probes = np.concatenate([s.probes, self._probe[np.newaxis]])[-kept:]
        s.means = np.concatenate([s.means.reshape(-1, mean.size), mean[np.newaxis]])[-kept:]
        if (response := self._response()) is not None:
            jacobian, settled_mean = response
            self._descend(jacobian, self._oracle.shifted(samples, settled_mean - mean))
        self._begin_round()

    def _descend(self, jacobian: np.ndarray, samples: np.ndarray) -> None:
        theta, gradient = self._theta, self._oracle.gradient(self._theta, samples)
        steps = DIFFERENCE_STEP * self._region.scales
        shifts = (jacobian * steps).T
        losses = self._oracle.shifted_losses(theta, samples, np.concatenate([shifts, -shifts]))
        gradient += (losses[: len(steps)] - losses[len(steps) :]) / (2 * steps)  # Jᵀ mean ∇_zℓ
        self._state.steps += 1
        eta = step_constant(self._settings.eta, self._state.sizes, gradient @ gradient)
        eta /= 1 if self._settings.eta.given else self._state.steps**0.5
        self._theta = self._region.project(theta - eta * gradient)


def _regression(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Least squares with an intercept, one row to an output, whatever the inputs' units."""
    means = _column_means(inputs)
    centred, outputs = inputs - means, outputs - _column_means(outputs)
    gram = centred.T @ centred
    spread = np.sqrt(gram.diagonal() / len(inputs))
    spread[spread <= _CONSTANT * abs(means)] = np.inf  # a constant explains nothing
    column = spread[:, np.newaxis]
    fit = _solve(gram / spread / column, centred.T @ outputs / column)
    return (np.linalg.lstsq(centred / spread, outputs)[0] if fit is None else fit).T / spread


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """Several times as fast as `lstsq`, but None if the matrix is close to singular."""
    from scipy.linalg.lapack import dgesv  # slow to import, and few agents need it

    factors, _, solution, _ = dgesv(matrix, right)
    pivots = [abs(pivot) for pivot in factors.diagonal().tolist()]
    return solution if min(pivots) > _SINGULAR * max(pivots) else None


def _column_means(rows: np.ndarray) -> np.ndarray:
    return np.full(len(rows), 1 / len(rows)) @ rows  # `mean` is slow down narrow columns


class PerfGD(_PerformativeDescent):
    """Gradient descent on the risk, for a population that θ shifts at once.

    Each round deploys θ plus a little noise, and takes the mean f of its samples. J = ∂f/∂θ is
    fitted over the last rounds, and θ ← θ − η(mean ∇_θℓ + Jᵀ mean ∇_zℓ), with ∇_zℓ by finite
    differences. Rounds shorter than the lag see only part of J, which biases it.

    Args:
        batch: The samples in a round. By default 1,000.
        history: The rounds in the fit. By default 100 + 10d.
        noise: The standard deviation added to θ, in half-widths, which keeps the fit well posed.
        eta: A constant η. By default gain·R/(G√k) at step k, where R is the box's smallest
            half-width and G the root mean square norm of the gradients so far.

    Reference: Izzo, Ying and Zou, "How to Learn when Data Reacts to Your Model: Performative
    Gradient Descent", 2021.
    """

    _default_batch = 1000

    def _response(self) -> tuple[np.ndarray, np.ndarray] | None:
        if len(self._state.probes) < self._region.size + 3:
            return None
        jacobian = _regression(self._state.probes, self._state.means)
        return jacobian, self._state.means[-1] + jacobian @ (self._theta - self._probe)


class StatefulPerfGD(_PerformativeDescent):
    """PerfGD for a population that remembers its past, which need not settle in a round.

    It fits f_t ≈ Aθ_t + Bf_{t−1} + c over the last rounds, and takes J = (I − B)⁻¹A and the samples
    as they would settle. The settings are `PerfGD`'s, with 200 samples in a round by default.

    Reference: Izzo, Zou and Ying, "How to Learn when Data Gradually Reacts to Your Model", 2022.
    """

    _default_batch = 200

    def _response(self) -> tuple[np.ndarray, np.ndarray] | None:
        probes, means, d = self._state.probes, self._state.means, self._region.size
        if len(probes) < min(2 * (d + means.shape[1]) + 3, self._settings.history):
            return None
        fit = _regression(np.concatenate([probes[1:], means[:-1]], axis=1), means[1:])
        a, b = fit[:, :d], fit[:, d:]
        # The fixed point of the fit, as a move from where the last round left the mean.
        drift = a @ (self._theta - self._probe) + b @ (means[-1] - means[-2])
        system = np.eye(len(b)) - b, np.concatenate([a, drift[:, np.newaxis]], axis=1)
        if (solved := _solve(*system)) is None:
            solved = np.linalg.lstsq(*system)[0]
        return solved[:, :d], means[-1] + solved[:, d]
