from dataclasses import dataclass
from typing import ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.holding import HoldingAgent
from agents.parts.minimise import Function, minimise
from agents.parts.vectors import rounding
from agents.saving.state import Count
from perfenv.core.contracts import Loss, LossGradient

# The points at which convexity is checked: the way to a corner is cut into eighths.
_SHARES = np.linspace(0, 1, 9)
_FEW = 500  # samples: enough to show the loss's shape


@dataclass(frozen=True)
class Settings:
    batch: Count
    wait: Count
    damping: float
    proximal: float


class RepeatedRiskMinimization(HoldingAgent):
    """Repeated risk minimisation (RRM), or retraining. Its fixed point is the stable point.

    Hold θ, collect a batch, and refit to it:

        θ' = the minimiser over the box of mean ℓ(θ'; Z) + ½·proximal·‖θ' − θ‖²
        θ ← θ + damping·(θ' − θ)

    As published, and by default, it is undamped. It then cycles where ℓ is not strongly convex or
    the population reacts strongly: `proximal` cures the first, and `damping` the second.
    The refit is by L-BFGS-B from θ. Unless ℓ is convex on the way there, the box's lowest and
    highest corners are tried as starts too.

    Args:
        space: The env's action space, a Box of floats.
        theta0: The start. By default the middle of the box.
        seed: Of the agent's random stream.
        loss: ℓ(θ, sample). `for_env` takes it from the env's problem.
        loss_gradient: ∇ℓ(θ, sample). Without it, differences of ℓ are taken.
        batch: The samples in each refit.
        wait: The samples dropped first, which gives the delayed form of Brown et al. By default,
            until 1% of a transient is left.
        damping: The share of the way to the refit that θ moves.
        proximal: The weight of the proximal term.
        mixing_rate: The share of the way to its new law that the chain covers in a step, 1 − ρ. 0.1
            if unknown.

    References: Perdomo, Zrnic, Mendler-Dünner and Hardt, "Performative Prediction", 2020. Brown,
    Hod and Kalemaj, "Performative Prediction in a Stateful World", 2022.
    """

    needs = "loss"
    keeps_constraints = False
    _takes_gradient = True
    search_space: ClassVar = {
        "batch": (100, 20_000),
        "damping": (0.03, 1.0),
        "proximal": (1e-3, 1e3),
    }
    remedy = "the refit has no minimum, so raise proximal or bound the action space"
    _settings: Settings

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        loss: Loss | None = None,
        loss_gradient: LossGradient | None = None,
        batch: int = 5000,
        wait: int | None = None,
        damping: float = 1.0,
        proximal: float = 0.0,
        mixing_rate: float | None = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, loss=loss, loss_gradient=loss_gradient)
        self._settings = Settings(
            batch=settings.count("batch", batch),
            wait=settings.waiting_steps(wait, mixing_rate),
            damping=settings.number("damping", damping, "(0, 1]"),
            proximal=settings.number("proximal", proximal, "[0, inf)"),
        )
        self.deploy(self.iterate, wait=self._settings.wait, batch=self._settings.batch)

    @property
    def status(self) -> str:
        if self.samples < (first := self._settings.wait + self._settings.batch):
            return f"it was still collecting the {first:,} samples for its first refit"
        at_start = np.array_equal(self.iterate, self.region.start)
        return "no refit did better on its samples than the start" if at_start else ""

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        held, region, proximal = self.iterate, self.region, self._settings.proximal

        def objective(theta: np.ndarray, rows: np.ndarray = samples) -> float:
            return self.oracle.loss(theta, rows) + proximal * np.sum((theta - held) ** 2) / 2

        def gradient(theta: np.ndarray) -> np.ndarray:
            return self.oracle.gradient(theta, samples) + proximal * (theta - held)

        corners, few = [region.low, region.high] if region.closed else [], samples[:_FEW]
        if corners and all(_convex_between(lambda x: objective(x, few), held, x) for x in corners):
            refit = minimise(region, objective, held, gradient, bold=True)
        else:
            starts = [held, *corners]
            refit = min((minimise(region, objective, x, gradient) for x in starts), key=objective)
        self.iterate = region.project(held + self._settings.damping * (refit - held))
        self.deploy(self.iterate, wait=self._settings.wait, batch=self._settings.batch)


def _convex_between(function: Function, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether `function` is convex from one point to the other."""
    values = np.array([function((1 - share) * start + share * end) for share in _SHARES])
    return bool((np.diff(values, 2) >= -rounding(abs(values).max())).all())
