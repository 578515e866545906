"""Checks of an agent's settings. Every message names the setting and what is allowed."""

import math
import numbers
from typing import Any

# Assumed where an env does not say how fast it mixes.
DEFAULT_MIXING_RATE = 0.1
# A hold keeps its rewards, and perhaps its samples, in memory.
MAX_BATCH = 10**7


def number(name: str, value: Any, allowed: str = "(0, inf)") -> float:
    """`value` as a float, if it lies in the interval `allowed`, such as "[0, 1)"."""
    low, high = map(float, allowed[1:-1].split(","))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        at_closed_end = (value == low and allowed[0] == "[") or (
            value == high and allowed[-1] == "]"
        )
        if at_closed_end or low < float(value) < high:
            return float(value)
    raise ValueError(f"{name} must be a number in {allowed}, got {value!r}")


def optional(name: str, value: Any, default: float, allowed: str = "(0, inf)") -> float:
    return default if value is None else number(name, value, allowed)


def count(name: str, value: Any, least: int = 1, most: float = MAX_BATCH) -> int:
    if number(name, value, f"[{least}, {most:g}]") != int(value):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)


def lag_factor(mixing_rate: float | None) -> float:
    """ρ, the share of a transient that is left after one step."""
    return 1 - optional("mixing_rate", mixing_rate, DEFAULT_MIXING_RATE, "[1e-9, 1]")


def steps_per_e_fold(rho: float) -> float:
    """1/ln(1/ρ): the steps in which a transient shrinks by a factor of e."""
    return -1 / math.log(rho) if rho else 0.0


def settling_steps(mixing_rate: float | None) -> int:
    """The steps after which 1% of a transient is left."""
    return math.ceil(math.log(100) * steps_per_e_fold(lag_factor(mixing_rate)))


def waiting_steps(wait: int | None, mixing_rate: float | None) -> int:
    """The setting `wait`, or where it is left out, time enough to settle."""
    return settling_steps(mixing_rate) if wait is None else count("wait", wait, 0, 1e12)


def averaging_steps(batch: int | None, wait: int) -> int:
    """The setting `batch`, or where it is left out, about as many samples as were dropped."""
    return min(max(wait, 10), MAX_BATCH) if batch is None else count("batch", batch)
