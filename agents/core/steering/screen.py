"""The mean loss of a hold, taken a sample at a time, that outliers can neither wreck nor evade.

A loss is measured from a *centre*, the median of the recent holds, and clipped at a *bound*, a few
times their median spread. What is clipped off is the *tail*. It counts after all, up to a
*ceiling*, which rises when the tail proves to be a real part of the risk.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from agents.core.saving.state import Count, Shape
from agents.core.steering.dependence import Dependence, depends, forget, new_dependence
from perfenv.compiled import helper

# The holds that the medians are over: five bad ones in a row do no harm.
WINDOW = 11
# The fewest of which a median can ignore one.
LEAST_HOLDS = 3
# The bound in spreads, which is 3.4 standard deviations of normal noise.
BOUND = 5.0
# In a shorter hold, outliers cannot be told from a change of level.
_LEAST_SAMPLES = 4
# A tail is no accident once its squares add up to this many of the largest one.
_REPEATS = 8.0
# Such a tail counts without more proof if it adds at most this many spreads to the mean's error.
_AFFORDABLE = 3.0
# How far a new ceiling is above the largest, or else the typical, loss of the tail.
_ABOVE_LARGEST, _ABOVE_TYPICAL = 2.0, 4.0
# The factor on the radius while a tail is suspect: evidence grows as the radius squared.
SUSPECT_WIDENING = 3.0

Window = Annotated[np.ndarray, Shape(WINDOW)]


@dataclass
class Tail:
    """Sums over the deviations x that were beyond both bound and ceiling, by the factor e^y."""

    signed: float = 0.0
    """Σ ±y: how heavy the tail was, on a scale where no one loss dominates."""
    unsigned: float = 0.0
    logs: float = 0.0
    """Σ y ln|x|."""
    squares: float = 0.0
    largest: float = 0.0


@dataclass
class Reading:
    """The hold under way. Its three sums are weighted by the forgetting factor."""

    samples: Count = 0
    bulk: float = 0.0
    """Of the clipped deviations."""
    clipped_off: float = 0.0
    trusted: float = 0.0
    """Of what was clipped off below the ceiling."""
    weight: float = 0.0
    roots: float = 0.0
    """Σ √|x|. The square of their mean is the spread, which heavy tails hardly move."""
    outside: int = 0
    """The deviations above the bound, less those below it."""
    tail: Tail = field(default_factory=Tail)


@dataclass
class Screen:
    levels: Window
    spreads: Window
    evidence: Dependence
    """That the tail depends on θ."""
    holds: Count = 0
    samples: Count = 0
    started: bool = False
    centre: float = 0.0
    bound: float = math.inf
    ceiling: float = 0.0
    suspect: bool = False
    """Whether a tail recurs that is too large to count without proof."""
    reading: Reading = field(default_factory=Reading)
    tail: Tail = field(default_factory=Tail)
    """Since the ceiling last rose."""


def new_screen(size: int) -> Screen:
    return Screen(np.zeros(WINDOW), np.zeros(WINDOW), new_dependence(size))


@helper
def read(screen: Screen, loss: float, forgetting: float, remaining: int) -> float:
    """Take in a loss that has `remaining` more after it. Returns its clipped deviation."""
    if not screen.started:
        screen.started, screen.centre = True, loss
    reading, deviation = screen.reading, loss - screen.centre
    reading.samples += 1
    reading.roots += math.sqrt(abs(deviation))
    if abs(deviation) > screen.bound:
        _read_outlier(screen, deviation, forgetting**remaining)
        deviation = math.copysign(screen.bound, deviation)
    reading.bulk = forgetting * reading.bulk + deviation
    reading.weight = forgetting * reading.weight + 1
    return deviation


@helper
def _read_outlier(screen: Screen, deviation: float, weight: float) -> None:
    reading, size, sign = screen.reading, abs(deviation), 1 if deviation > 0 else -1
    top = max(screen.bound, screen.ceiling)
    reading.outside += sign
    reading.clipped_off += sign * weight * (size - screen.bound)
    reading.trusted += sign * weight * (min(size, top) - screen.bound)
    if size > top:
        tail, log_size = reading.tail, math.log(size)
        excess = log_size - math.log(top)
        tail.signed += sign * excess
        tail.unsigned += excess
        tail.logs += excess * log_size
        tail.squares += size * size
        tail.largest = max(tail.largest, size)


@helper
def shifted(reading: Reading) -> bool:
    """Whether most of the hold was beyond the bound: a level of its own, not outliers."""
    return reading.samples >= _LEAST_SAMPLES and 2 * abs(reading.outside) > reading.samples


@helper
def plain_mean(screen: Screen) -> float:
    """The hold's weighted mean loss, with nothing clipped."""
    reading = screen.reading
    return screen.centre + (reading.bulk + reading.clipped_off) / reading.weight


@helper
def screened_mean(screen: Screen) -> tuple[float, float]:
    """The hold's weighted mean loss, as that of the bulk and what the trusted tail adds."""
    reading = screen.reading
    if shifted(reading):
        return plain_mean(screen), 0.0
    return screen.centre + reading.bulk / reading.weight, reading.trusted / reading.weight


@helper
def record(screen: Screen, u: np.ndarray) -> None:
    """Learn from a finished hold of a probe in the unit direction `u`, and start a new reading."""
    reading, slot = screen.reading, screen.holds % WINDOW
    screen.levels[slot] = screened_mean(screen)[0]
    screen.spreads[slot] = (reading.roots / reading.samples) ** 2
    screen.holds += 1
    screen.samples += reading.samples
    if screen.bound < math.inf and not shifted(reading):
        _weigh_tail(screen, u)
    held = min(screen.holds, WINDOW)
    screen.centre = median(screen.levels, held)
    spread = median(screen.spreads, held)
    screen.bound = BOUND * spread if held >= LEAST_HOLDS and spread > 0 else math.inf
    discard(screen)


@helper
def discard(screen: Screen) -> None:
    """Start a new reading."""
    reading = screen.reading
    reading.samples = reading.outside = 0
    reading.bulk = reading.clipped_off = reading.trusted = reading.weight = reading.roots = 0.0
    _clear(reading.tail)


@helper
def _weigh_tail(screen: Screen, u: np.ndarray) -> None:
    """Raise the ceiling if the tail recurs and costs little to count, or if it depends on θ."""
    tail, new = screen.tail, screen.reading.tail
    tail.unsigned += new.unsigned
    tail.logs += new.logs
    tail.squares += new.squares
    tail.largest = max(tail.largest, new.largest)
    proven = depends(screen.evidence, new.signed / screen.reading.samples, u)
    screen.suspect = tail.squares > _REPEATS * tail.largest * tail.largest
    affordable = math.sqrt(tail.squares) < _AFFORDABLE * screen.samples * screen.bound / BOUND
    if screen.suspect and affordable:
        screen.ceiling = _ABOVE_LARGEST * tail.largest
    elif proven and tail.unsigned > 0:
        screen.ceiling = _ABOVE_TYPICAL * math.exp(tail.logs / tail.unsigned)
    else:
        return
    screen.suspect = False
    _clear(tail)
    forget(screen.evidence)


@helper
def _clear(tail: Tail) -> None:
    tail.signed = tail.unsigned = tail.logs = tail.squares = tail.largest = 0.0


@helper
def median(values: np.ndarray, count: int) -> float:
    """Of the first `count`, the lower of the middle two. It allocates and moves nothing."""
    for i in range(count):
        below = level = 0
        for j in range(count):
            below += values[j] < values[i]
            level += values[j] <= values[i]
        if below <= (count - 1) // 2 < level:
            return values[i]
    return math.nan
