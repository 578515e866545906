from dataclasses import dataclass
from typing import Annotated, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.location import LocationAgent
from agents.parts.minimise import minimise
from agents.saving.state import Count, Shape, Vector
from perfenv.core.contracts import Loss, LossGradient

# Once the answer is deployed nothing is learnt, so any long hold will do.
_IDLE_HOLD = 10_000
# By default the draws take about this many samples, but each coordinate gets a few of them.
_DRAW_SAMPLES, _MAX_DRAWS, _DRAWS_PER_COORDINATE = 60_000, 10_000, 10


@dataclass(frozen=True)
class Settings:
    base_samples: Count
    wait: Count
    spread: Vector
    base_wait: Count


@dataclass
class State:
    draws_left: Count
    gram: Annotated[np.ndarray, Shape(lambda d: d + 1, lambda d: d + 1)]
    cross: Annotated[np.ndarray, Shape(lambda d: d + 1, None)] | None = None
    """With `gram`, the normal equations of the samples on the draws."""
    solved: bool = False


class TwoStage(LocationAgent):
    """The two-stage plug-in method: fit a location family, then minimise the fitted risk.

    Deploy `draws` Gaussian draws of θ around θ₀, and regress Z on θ, with an intercept, for M.
    Collect `base_samples` samples z at θ₀. Deploy the minimiser of the mean of ℓ(θ; z + M(θ − θ₀)),
    found by L-BFGS-B from θ₀.

    Args:
        space: The env's action space, a Box of floats.
        theta0: The start. By default the middle of the box.
        seed: Of the agent's random stream.
        loss: ℓ(θ, sample). `for_env` takes it from the env's problem.
        loss_gradient: Not used.
        draws: By default 10,000, or fewer if they would take more than 60,000 samples.
        base_samples: The samples collected at θ₀.
        wait: The samples dropped at each draw. By default, until 1% of a transient is left. As
            published it is 0, and then on a chain the fit finds γM and not M.
        spread: The draws' standard deviation, as a share of each half-width.
        mixing_rate: The share of the way to its new law that the chain covers in a step, 1 − ρ. 0.1
            if unknown.

    Reference: Miller, Perdomo and Zrnic, "Outside the Echo Chamber: Optimizing the Performative
    Risk", 2021.
    """

    search_space: ClassVar = {"draws": (50, 10_000), "wait": (1, 200), "spread": (0.05, 1)}
    remedy = "the fitted risk has no minimum, so bound the action space"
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
        draws: int | None = None,
        base_samples: int = 10_000,
        wait: int | None = None,
        spread: float = 0.5,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        d, wait = self.region.size, settings.waiting_steps(wait, mixing_rate)
        if draws is None:
            draws = max(
                min(_DRAW_SAMPLES // (wait + 1), _MAX_DRAWS), _DRAWS_PER_COORDINATE * (d + 1)
            )
        self._settings = Settings(
            base_samples=settings.count("base_samples", base_samples),
            wait=wait,
            spread=settings.number("spread", spread) * self.region.scales,
            base_wait=max(wait, 2 * settings.settling_steps(mixing_rate)),
        )
        self._state = State(settings.count("draws", draws, least=d + 1), np.zeros((d + 1, d + 1)))
        self._deploy_draw()

    @property
    def status(self) -> str:
        if self._state.solved:
            at_start = np.array_equal(self.iterate, self.region.start)
            return "its fitted risk was least at the start" if at_start else ""
        fixed, needed = self._settings, self.samples + self.hold
        if draws := self._state.draws_left:
            needed += (draws - 1) * (fixed.wait + 1) + fixed.base_wait + fixed.base_samples
        return f"it was still collecting the {needed:,} samples for its one fit"

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        if self._state.draws_left:
            self._record(samples[0])
        else:
            if not self._state.solved:
                self.iterate, self._state.solved = self._minimise(samples), True
            self.deploy(self.iterate, wait=_IDLE_HOLD)

    def _deploy_draw(self) -> None:
        noise = self.rng.standard_normal(self.region.size)
        self.deploy(self.iterate + self._settings.spread * noise, wait=self._settings.wait)

    def _record(self, sample: np.ndarray) -> None:
        row = np.ones(len(self.iterate) + 1)
        row[:-1] = (self.probe - self.iterate) / self._settings.spread
        self._state.gram += row[:, np.newaxis] * row
        cross = row[:, np.newaxis] * sample.ravel()
        self._state.cross = cross if self._state.cross is None else self._state.cross + cross
        self._state.draws_left -= 1
        if self._state.draws_left:
            self._deploy_draw()
        else:
            self.deploy(
                self.iterate, wait=self._settings.base_wait, batch=self._settings.base_samples
            )

    def _minimise(self, base: np.ndarray) -> np.ndarray:
        start = self.iterate
        assert self._state.cross is not None
        response = (
            np.linalg.lstsq(self._state.gram, self._state.cross)[0][:-1].T / self._settings.spread
        )

        def fitted_risk(theta: np.ndarray) -> float:
            return self.oracle.loss(theta, self.oracle.shifted(base, response @ (theta - start)))

        return minimise(self.region, fitted_risk, start)
