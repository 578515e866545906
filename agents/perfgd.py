"""Performative gradient descent, which estimates how θ moves the population's mean."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.location import LocationAgent
from agents.base.shifted_differences import shifted_differences, warn_if_slow
from agents.parts.schedules import (
    Sizes,
    StepRule,
    step_constant,
    step_rule,
)
from agents.saving.state import Count, Shape, Vector
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.samples import Layout

_CONSTANT = 1e-12  # an input that varies by no more than this share of its size is only rounded


@dataclass(frozen=True)
class Settings:
    batch: Count
    history: Count
    noise: Vector
    eta: StepRule
    wait: Count = 0


@dataclass
class State:
    probes: Annotated[np.ndarray, Shape("rounds", "d")]
    means: Annotated[np.ndarray, Shape("rounds", None)]
    """Of the samples in each of the last rounds."""
    steps: Count = 0
    sizes: Sizes = field(default_factory=Sizes)


class _PerformativeDescent(LocationAgent):
    search_space: ClassVar = {"gain": (0.01, 1.0), "noise": (0.01, 0.5), "batch": (5, 5000)}
    remedy = "lower eta"
    _takes_gradient = True
    _default_batch: ClassVar[int]
    _fits_the_lag: ClassVar[bool] = False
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
        wait: int | None = None,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        d = self.region.size
        self._settings = Settings(
            batch=settings.count("batch", self._default_batch if batch is None else batch),
            history=settings.count("history", 100 + 10 * d if history is None else history, d + 3),
            noise=settings.number("noise", noise) * self.region.scales,
            eta=step_rule("eta", eta, gain, self.region.scale),
            wait=settings.waiting_steps(
                0 if wait is None and self._fits_the_lag else wait, mixing_rate
            ),
        )
        self._state = State(probes=np.empty((0, d)), means=np.empty((0, 0)))
        self._begin_round()

    @classmethod
    def for_env(cls, env: Any, **options: Any) -> Self:
        agent = super().for_env(env, **options)
        leaves = Layout.of_space(env.observation_space).leaves
        warn_if_slow(agent.oracle, sum(math.prod(leaf.shape) for leaf in leaves))
        return agent

    @property
    def status(self) -> str:
        if self._state.steps:
            at_start = np.array_equal(self.iterate, self.region.start)
            return "its estimated gradient was 0, or pointed out of the box" if at_start else ""
        rounds, length = self._rounds_to_fit, self._settings.wait + self._settings.batch
        return (
            f"its first step needs a fit to {rounds:,} rounds, which is {rounds * length:,} "
            f"samples at this size, and it has had {self.samples:,}"
        )

    @property
    @abstractmethod
    def _rounds_to_fit(self) -> int:
        """Those before its first step."""

    @abstractmethod
    def _response(self) -> tuple[np.ndarray, np.ndarray]:
        """J, and the mean that the samples would have under θ."""

    def _begin_round(self) -> None:
        draw = self.rng.standard_normal(self.region.size)
        fixed = self._settings
        self.deploy(self.iterate + fixed.noise * draw, wait=fixed.wait, batch=fixed.batch)

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        s, kept = self._state, self._settings.history
        mean = np.einsum("ij->j", samples.reshape(len(samples), -1), dtype=float) / len(samples)
        warn_if_slow(self.oracle, mean.size)  # if it was made with no env
        s.probes = np.concatenate([s.probes, self.probe[np.newaxis]])[-kept:]
        s.means = np.concatenate([s.means.reshape(-1, mean.size), mean[np.newaxis]])[-kept:]
        if len(s.probes) >= self._rounds_to_fit:
            jacobian, settled_mean = self._response()
            self._descend(jacobian, self.oracle.shifted(samples, settled_mean - mean))
        self._begin_round()

    def _descend(self, jacobian: np.ndarray, samples: np.ndarray) -> None:
        theta, gradient = self.iterate, self.oracle.gradient(self.iterate, samples)
        gradient += shifted_differences(self.oracle, theta, samples, jacobian)
        self._state.steps += 1
        eta = step_constant(self._settings.eta, self._state.sizes, float(gradient.dot(gradient)))
        eta /= 1 if self._settings.eta.given else self._state.steps**0.5
        self.iterate = self.region.project(theta - eta * gradient)


class PerfGD(_PerformativeDescent):
    """Performative gradient descent (PerfGD), for a population whose mean θ shifts at once.

    Each round deploys θ plus a little noise, and takes the mean f of its samples. J = ∂f/∂θ is
    fitted over the last rounds, and θ ← θ − η(mean ∇_θℓ + Jᵀ mean ∇_zℓ), with ∇_zℓ by finite
    differences.

    Args:
        space: The env's action space, a Box of floats.
        theta0: The start. By default the middle of the box.
        seed: Of the agent's random stream.
        loss: ℓ(θ, sample). `for_env` takes it from the env's problem.
        loss_gradient: ∇ℓ(θ, sample). Without it, differences of ℓ are taken.
        batch: The samples in a round. By default 1,000.
        history: The rounds in the fit. By default 100 + 10d.
        noise: The standard deviation added to θ, in half-widths, which keeps the fit well posed.
        eta: A constant η. By default gain·R/(G√k) at step k, where R is the box's smallest half-
            width and G the root mean square norm of the gradients so far.
        gain: Scales the default of η.
        wait: The samples dropped before each round. By default, until 1% of a transient is left. As
            published it is 0, and then rounds shorter than the lag see only part of J.
        mixing_rate: The share of the way to its new law that the chain covers in a step, 1 − ρ. 0.1
            if unknown.

    Reference: Izzo, Ying and Zou, "How to Learn when Data Reacts to Your Model: Performative
    Gradient Descent", 2021.
    """

    _default_batch = 1000

    @property
    def _rounds_to_fit(self) -> int:
        return self.region.size + 3

    def _response(self) -> tuple[np.ndarray, np.ndarray]:
        jacobian = regression(self._state.probes, self._state.means)
        return jacobian, self._state.means[-1] + jacobian @ (self.iterate - self.probe)


class StatefulPerfGD(_PerformativeDescent):
    """Stateful PerfGD, for a population that adapts slowly and need not settle in a round.

    It fits f_t ≈ Aθ_t + Bf_{t−1} + c over the last rounds, and takes J = (I − B)⁻¹A and the samples
    as they would settle.

    Args:
        space: The env's action space, a Box of floats.
        theta0: The start. By default the middle of the box.
        seed: Of the agent's random stream.
        loss: ℓ(θ, sample). `for_env` takes it from the env's problem.
        loss_gradient: ∇ℓ(θ, sample). Without it, differences of ℓ are taken.
        batch: The samples in a round. By default 200.
        history: The rounds in the fit. By default 100 + 10d.
        noise: The standard deviation added to θ, in half-widths, which keeps the fit well posed.
        eta: A constant η. By default gain·R/(G√k) at step k, where R is the box's smallest half-
            width and G the root mean square norm of the gradients so far.
        gain: Scales the default of η.
        wait: The samples dropped before each round. By default none.
        mixing_rate: Not used, since the fit finds the lag.

    Reference: Izzo, Zou and Ying, "How to Learn when Data Gradually Reacts to Your Model", 2022.
    """

    _default_batch = 200
    _fits_the_lag = True

    @property
    def _rounds_to_fit(self) -> int:
        """Twice the fit's inputs, unless it keeps fewer rounds than that."""
        sample_size = self._state.means.shape[1] or math.prod(self._sample_shape or ())
        return min(2 * (self.region.size + sample_size) + 3, self._settings.history)

    def _response(self) -> tuple[np.ndarray, np.ndarray]:
        probes, means, d = self._state.probes, self._state.means, self.region.size
        response = settled_response(probes, means, self.iterate - self.probe)
        return response[:, :d], means[-1] + response[:, d]


def regression(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Least squares with an intercept, one row to an output, whatever the inputs' units."""
    centred = inputs - inputs.mean(axis=0)
    spread = centred.std(axis=0)
    spread[spread <= _CONSTANT * abs(inputs).max(axis=0)] = np.inf  # a constant explains nothing
    return np.linalg.lstsq(centred / spread, outputs - outputs.mean(axis=0))[0].T / spread


def settled_response(probes: np.ndarray, means: np.ndarray, move: np.ndarray) -> np.ndarray:
    """J = (I − B)⁻¹A, and in a last column, how far the mean would go if θ made this `move`."""
    fit = regression(np.hstack([probes[1:], means[:-1]]), means[1:])
    a, b = fit[:, : len(move)], fit[:, len(move) :]
    drift = a @ move + b @ (means[-1] - means[-2])
    return np.linalg.lstsq(np.eye(len(b)) - b, np.column_stack([a, drift]))[0]
