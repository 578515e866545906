"""Reading `bounds`: as (lows, highs), or in SciPy's ways, with a pair for each coordinate."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from perfenv.core import arguments

Sides = tuple[np.ndarray, np.ndarray]
_MEANING = "A tuple is (all the lows, all the highs)"
_FORMS = (
    "a pair (low, high) of numbers or vectors, a list with a pair for each coordinate, "
    'a scipy.optimize.Bounds, or {"low": ..., "high": ...}'
)


def read_bounds(bounds: Any, theta0: np.ndarray) -> Sides:
    """The lows and the highs, in the shape of θ₀. None stands for an open side.

    With two coordinates, two pairs can be read either way. A tuple is then (lows, highs), and any
    other sequence has the one reading that holds θ₀.

    Raises:
        ValueError: If `bounds` has no such form, does not hold θ₀, or holds it in both readings.
    """
    readings = _readings(bounds, theta0.shape)
    holding = [box for box in readings if ((box[0] <= theta0) & (theta0 <= box[1])).all()]
    if len(holding) == 2 and not np.array_equal(holding[0], holding[1]):
        raise _ambiguous(bounds, *holding)
    if holding:
        return holding[0]
    meaning = f". {_MEANING}" if isinstance(bounds, tuple) and is_two_pairs(bounds) else ""
    if not (boxes := [box for box in readings if (box[0] <= box[1]).all()]):
        raise ValueError(
            "bounds must be (low, high) with low < high, or equal to pin a coordinate, got "
            f"{arguments.brief(bounds)}{meaning}"
        )
    if theta0.size > arguments.MOST_SHOWN:
        low, high = boxes[0]
        raise arguments.outside("theta0", theta0, low, high, (low <= theta0) & (theta0 <= high))
    raise ValueError(
        f"theta0 must lie within bounds {bounds}, the box {' or '.join(map(_shown, boxes))}, "
        f"got {theta0.tolist() if theta0.ndim == 1 else theta0}{meaning}"
    )


def as_tuples(box: Sides | np.ndarray) -> tuple[Any, ...]:
    return tuple(tuple(side.tolist()) if side.ndim == 1 else as_tuples(side) for side in box)


def is_two_pairs(bounds: object) -> bool:
    return _pair_count(bounds) == 2


def is_scipy_bounds(bounds: object) -> bool:
    return hasattr(bounds, "lb") and hasattr(bounds, "ub")  # SciPy is slow to import


def _readings(bounds: Any, shape: tuple[int, ...]) -> list[Sides]:
    if is_scipy_bounds(bounds):  # which makes a vector of a lone number
        low, high = (x if len(shape) > 1 else np.squeeze(x) for x in (bounds.lb, bounds.ub))
        return [_sides(low, high, shape)]
    if isinstance(bounds, Mapping):
        for key in bounds.keys() - {"low", "high"}:
            raise arguments.unknown("key of bounds", key, ("low", "high"))
        return [_sides(bounds.get("low"), bounds.get("high"), shape)]
    count, size = _pair_count(bounds), math.prod(shape)
    if count == 2 and len(shape) > 1:  # the lows and highs of two columns, or of two rows
        count = 0
    if count in (1, size):
        low, high = bounds[0] if count == 1 else zip(*bounds, strict=True)
        by_pairs = _sides(low, high, shape)
        if count != 2:
            return [by_pairs]
        # ((0, None), (0, None)) is SciPy's idiom, and as (lows, highs) would pin a coordinate.
        if isinstance(bounds, tuple) and not any(x is None for pair in bounds for x in pair):
            return [_sides(bounds[0], bounds[1], shape)]
        return [_sides(bounds[0], bounds[1], shape), by_pairs]
    if count or not _is_sequence(bounds) or len(bounds) != 2:
        own = f"length {size}" if len(shape) == 1 else f"shape {shape}"
        raise ValueError(f"bounds must be {_FORMS}. θ has {own}, and got {arguments.brief(bounds)}")
    return [_sides(bounds[0], bounds[1], shape)]


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _pair_count(bounds: Any) -> int:
    """0 unless `bounds` holds only pairs."""
    paired = _is_sequence(bounds) and all(_is_sequence(x) and len(x) == 2 for x in bounds)
    return len(bounds) if paired else 0


def _sides(low: Any, high: Any, shape: tuple[int, ...]) -> Sides:
    return _side(low, -np.inf, shape), _side(high, np.inf, shape)


def _side(given: Any, open_end: float, shape: tuple[int, ...]) -> np.ndarray:
    with contextlib.suppress(ValueError):  # what is ragged is refused below
        entries = np.array(given, dtype=object)
        given = np.where(np.equal(entries, np.array(None)), open_end, entries).tolist()
    return arguments.table("bounds", given, shape, finite=False)


def _shown(box: Sides) -> str:
    sides = [f"[{low:g}, {high:g}]" for low, high in zip(*map(np.ravel, box), strict=True)]
    return " x ".join(sides if len(sides) <= 6 else [*sides[:3], "...", sides[-1]])


def _ambiguous(bounds: object, by_sides: Sides, by_pairs: Sides) -> ValueError:
    def option(box: Sides) -> str:
        table = f"{{low = {box[0].tolist()}, high = {box[1].tolist()}}}"
        return f"the box {_shown(box)}: write {as_tuples(box)}, or in TOML and --set {table}"

    return ValueError(
        f"bounds {bounds!r} can be read in two ways, and both hold theta0. {_MEANING}.\n"
        f"  As lows and highs, it is {option(by_sides)}\n"
        f"  As a pair for each coordinate, it is {option(by_pairs)}"
    )
