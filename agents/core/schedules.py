"""The schedules of step sizes, radii and epoch lengths that agents share."""

import math
from typing import Any

from agents.core import settings
from agents.core.region import Region
from agents.core.storage import Stored
from perfenv.compiled import Struct, helper

# How many probes measure the size of the loss, where `eta0` is left out.
CALIBRATION_PROBES = 10


class TwoTimescale(Stored):
    """The constants of DFO(λ)'s schedules. `eta0` is 0 until it has been measured."""

    def __init__(
        self,
        region: Region,
        *,
        eta0: float | None,
        delta0: float | None,
        tau0: float | None,
        alpha: float,
        beta: float,
        gain: float,
        radius: float,
        memory: float,
    ) -> None:
        self.eta0 = settings.optional("eta0", eta0, 0.0)
        self.delta0 = settings.optional(
            "delta0", delta0, settings.number("radius", radius) * region.scale
        )
        self.tau0 = settings.optional(
            "tau0", tau0, 2 * settings.steps_per_e_fold(memory), "[0, 1e12]"
        )
        self.alpha = settings.number("alpha", alpha, "[0, 1]")
        self.beta = settings.number("beta", beta, "[0, 1]")
        self.gain = settings.number("gain", gain)
        self.max_delta = region.half_width
        self.calibrations = 0
        self.calibration_norm = 0.0


@helper
def epoch_constants(schedule: Any, k: int) -> tuple[float, float, int]:
    """δ, η and τ for epoch k: line 4 of Algorithm 1."""
    delta = min(schedule.delta0 / (1 + k) ** schedule.beta, schedule.max_delta)
    eta = schedule.eta0 / (1 + k) ** schedule.alpha
    tau = max(1, math.ceil(schedule.tau0 * math.log(1 + k)))
    return delta, eta, tau


@helper
def calibrate(schedule: Any, value: float, d: int) -> None:
    """Take in one probe's value. After ten, with root mean square G, η₀ = gain·δ₀²/(dG).

    While every value is 0 there is nothing to learn from, so the measuring goes on.
    """
    schedule.calibrations += 1
    schedule.calibration_norm = math.hypot(schedule.calibration_norm, value)
    if schedule.calibrations >= CALIBRATION_PROBES and schedule.calibration_norm > 0:
        size = schedule.calibration_norm / math.sqrt(schedule.calibrations)
        schedule.eta0 = schedule.gain * min(schedule.delta0, schedule.max_delta) ** 2 / (d * size)


def step_scale(name: str, given: float | None, gain: float, length: float) -> Struct:
    """The constant of a step size: `given`, or else gain·length/G, whatever the loss's units.

    G is the root mean square of all the sizes passed to `current_scale`.
    """
    return Struct(
        given=settings.optional(name, given, 0.0),
        reach=settings.number("gain", gain) * length,
        squares=0.0,
        count=0,
    )


@helper
def current_scale(scale: Struct, squared_size: float) -> float:
    if scale.given:
        return scale.given
    scale.squares += squared_size
    scale.count += 1
    return scale.reach * math.sqrt(scale.count / scale.squares) if scale.squares else 0.0


@helper
def squared_norm(vector: Any) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return total
