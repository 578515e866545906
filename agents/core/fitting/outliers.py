"""Rare, large losses: cut down to size while they are noise, and counted once they depend on θ.

A mean of heavy-tailed losses hides any slope. But cutting the tail off would hide a real risk. So
what was cut is itself regressed on the probes, and is let through where it has a slope.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from agents.core.saving.state import Count, Series, Shape

_FENCE = 4  # in widths of the middle three quarters: nine standard deviations of a normal loss
_QUANTILE_SAMPLES = 128  # enough to place a fence, and quick to sort
_WIDTH_WEIGHT, _WIDTH_RANGE = 0.05, 3  # of a hold's own in the usual width, and how far from it
_ROUNDING = 1e-12  # of the median: nearer losses are the same number
# The very largest outliers are too few to say how often they come, so they are always cut back
# to the next: the first five, and one in 50 after that, up to the number that is remembered.
_FREAKS, _FREAK_SHARE, _REMEMBERED = 5, 1 / 50, 64
_DOMINANT = 10  # squared widths: 50 times the variance of a normal loss
_MEMORY = 0.85  # the weight of earlier stages in the outliers' variance, which moves with θ
# The squared z-scores at which a slope is believed, and disbelieved again. The gap keeps the
# verdict from flickering.
_BELIEVED, _DISBELIEVED = 3**2, 1.5**2


@dataclass
class Outliers:
    trend: Annotated[np.ndarray, Shape("trends")]
    """For each coordinate, the sum over holds of what was cut times the probe's offset."""
    trend_variance: Annotated[np.ndarray, Shape("trends")]
    """Its variance if θ has no effect on the outliers."""
    largest: Annotated[np.ndarray, Shape(_REMEMBERED)]
    """Distances from a median, in rising order."""
    cuts: Series = field(default_factory=lambda: np.empty(0))
    """The sum that lay beyond the fence, at each probe of this stage."""
    count: Count = 0
    samples: float = 0.0
    squares: float = 0.0
    """Of what lay beyond the fence, in those samples."""
    kept_squares: float = 0.0
    """Of the part of it that was let through."""
    width: float = 0.0
    """The usual width of the middle three quarters of a hold's losses."""
    widths: float = 0.0
    """Its square, summed over the samples."""
    real: bool = False
    """Whether they have been seen to depend on θ."""

    @classmethod
    def none_yet(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size), np.zeros(_REMEMBERED))

    @property
    def variance(self) -> float:
        """What the outliers would add to the variance of one loss, if they were let through."""
        return self.squares / max(self.samples, 1)

    @property
    def kept_variance(self) -> float:
        """What they do add. A hold that met none of them is no more precise for that."""
        return self.kept_squares / max(self.samples, 1)

    @property
    def dominant(self) -> bool:
        """Whether they make far more noise than the other losses do."""
        return self.squares > _DOMINANT * self.widths

    def screen(self, losses: np.ndarray, probe: int | None) -> tuple[np.ndarray, float]:
        """Losses from one θ, which may be the stage's `probe`, as they count; and their median."""
        ordered = np.sort(losses[:: len(losses) // _QUANTILE_SAMPLES or 1])
        edge = len(ordered) // 8
        median, width = ordered.item(len(ordered) // 2), float(ordered[-1 - edge] - ordered[edge])
        fence = _FENCE * self._steadied(width) + _ROUNDING * abs(median)
        self.samples += len(losses)
        self.widths += len(losses) * width**2
        if median - fence <= losses.min() and losses.max() <= median + fence:
            return losses, median

        far = losses[abs(losses - median) > fence] - median
        self.count += len(far)
        self.largest = np.sort(np.append(self.largest, abs(far)))[-_REMEMBERED:]
        rank = min(_FREAKS + int(_FREAK_SHARE * self.count), _REMEMBERED)
        ceiling = max(self.largest[-rank], fence)
        cut = far.clip(-ceiling, ceiling) - far.clip(-fence, fence)
        self.squares += float(cut @ cut)
        if probe is not None:
            self.cuts[probe] += cut.sum()
        if self.real or not width:  # where most losses are equal, the rest are all the signal
            self.kept_squares += float(cut @ cut)
            fence = ceiling
        return losses.clip(median - fence, median + fence), median

    def _steadied(self, width: float) -> float:
        """A fence that jumped from hold to hold would add noise that no one hold shows."""
        if not width:
            return 0.0
        usual = min(max(self.width or width, width / _WIDTH_RANGE), width * _WIDTH_RANGE)
        self.width = usual * (width / usual) ** _WIDTH_WEIGHT
        return usual

    def judge(self, offsets: np.ndarray) -> bool:
        """End a stage whose probes lay at `offsets`. Returns whether the verdict has changed."""
        self.samples *= _MEMORY
        self.squares *= _MEMORY
        self.widths *= _MEMORY
        self.kept_squares *= _MEMORY
        if not self.cuts.any():
            return False
        cuts, offsets = self.cuts - self.cuts.mean(), offsets - offsets.mean(axis=0)
        self.trend += cuts @ offsets
        # Over all ways to deal the cuts among the probes, so it holds whatever their law.
        self.trend_variance += cuts @ cuts * (offsets**2).sum(axis=0) / (len(cuts) - 1)
        bar = _DISBELIEVED if self.real else _BELIEVED + 2 * math.log(len(self.trend))
        if (real := bool((self.trend**2 > bar * self.trend_variance).any())) == self.real:
            return False
        self.real, self.kept_squares = real, self.squares if real else 0.0
        return True
