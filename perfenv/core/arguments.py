"""Checks of what users pass in. Every message names the argument and what is allowed."""

import contextlib
import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np

# Years of work at any speed, and still exact as a float.
MAX_COUNT = 10**15
MOST_SHOWN = 24
"""The most numbers that a message or a page lists in full."""


def whole_number(name: str, value: object, minimum: int = 1, maximum: float = MAX_COUNT) -> int:
    """`value` as an int. 1e5 and np.int64(7) are fine; 2.5 and True are not."""
    if not (_is_real(value) and minimum <= value <= maximum and value == int(value)):
        raise ValueError(
            f"{name} must be a whole number from {minimum} to {maximum:.3g}, got {value!r}"
        )
    return int(value)


def seed_number(value: object) -> int:
    return whole_number("seed", value, 0, 2**128)


def number(name: str, value: object, allowed: str = "(0, inf)") -> float:
    """`value` as a float, if it lies in the interval `allowed`, such as "[0, 1)"."""
    low, high = map(float, allowed[1:-1].split(","))
    if _is_real(value):
        at_closed_end = (value == low and allowed[0] == "[") or (
            value == high and allowed[-1] == "]"
        )
        if at_closed_end or low < float(value) < high:
            return float(value)
    raise ValueError(f"{name} must be a number in {allowed}, got {value!r}")


def optional(name: str, value: object, default: float, allowed: str = "(0, inf)") -> float:
    return default if value is None else number(name, value, allowed)


def real_number(
    name: str, value: object, *, above: float | None = None, least: float = -math.inf
) -> float:
    if not (_is_real(value) and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    if above is not None and value <= above:
        raise ValueError(f"{name} must be above {above:g}, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least:g}, got {value!r}")
    return float(value)


def rate(name: str, value: object) -> float:
    if not (_is_real(value) and 0 < value <= 1):
        raise ValueError(f"{name} must be in (0, 1], got {value!r}")
    return float(value)


def vector(name: str, value: object, size: int | None = None, *, finite: bool = True) -> np.ndarray:
    """`value` as a float vector. Where `size` is known, a lone number stands for every entry."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a number or a list of numbers, got {brief(value)}"
        ) from None
    if array.ndim == 0:
        array = np.full(size or 1, array)
    if array.ndim != 1 or array.size == 0 or size not in (None, array.size):
        raise ValueError(f"{name} must have length {size or '1 or more'}, got shape {array.shape}")
    if not (np.isfinite(array) if finite else ~np.isnan(array)).all():
        raise ValueError(f"{name} must hold {'finite ' * finite}numbers, got {brief(value)}")
    return array


def table(
    name: str, value: Any, shape: tuple[int, ...] | None = None, *, finite: bool = True
) -> np.ndarray:
    """`vector`, for any number of axes. A value that is not flat is broadcast to `shape`."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        return vector(name, value)  # which names the fault
    if len(own := shape or array.shape) <= 1:
        return vector(name, value, shape[0] if shape else None, finite=finite)
    if array.shape != (math.prod(own),):
        try:
            array = np.broadcast_to(array, own)
        except ValueError:
            raise ValueError(
                f"{name} must have θ's shape {own}, or broadcast to it, got {array.shape}"
            ) from None
    return vector(name, array.ravel(), finite=finite).reshape(own)


def reward_number(reward: Any) -> float:
    """A reward as a float, finite or not. Envs often give an array with one entry."""
    if type(reward) is float:
        return reward
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(reward, str | bytes):
            return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    raise ValueError(f"reward must be a finite number, got {reward!r}")


def brief(value: object) -> str:
    """For a message: `value` on a line or two, however many numbers it holds."""
    with np.printoptions(threshold=MOST_SHOWN):
        text = " ".join((str(value) if isinstance(value, np.ndarray) else repr(value)).split())
    return text if len(text) <= 300 else f"{text[:80]} ... {text[-40:]}"


def outside(
    name: str, theta: np.ndarray, low: np.ndarray, high: np.ndarray, within: np.ndarray
) -> ValueError:
    """The error for a θ that is not `within` its bounds. All are in θ's shape."""
    rule = f"{name} must be finite and within the bounds"
    if theta.ndim <= 1 and theta.size <= MOST_SHOWN:
        return ValueError(f"{rule} {low} to {high}, got {theta}")
    at = tuple(np.argwhere(~within)[0].tolist())
    return ValueError(
        f"{rule}, but theta{list(at)} is {theta[at]}, outside {low[at]} to {high[at]}"
    )


def unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    options = ", ".join(list(by_lower_case.values())[:40]) or "none"
    return ValueError(f"unknown {kind} {name!r}.{hint} Allowed: {options}")


def _is_real(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
