"""Numbers as text, with as many digits as their ranges justify."""

import math
import re
from collections.abc import Iterable

from perfenv.study.statistics import ROUNDING

_DIGITS, _MOST_DIGITS = 4, 13


def with_range(median: float, low: float, high: float, digits: int = _DIGITS) -> str:
    """As "0.16 [0.052, 104]". Where there is no range, or it has no width, the median alone."""
    gaps = median - low, high - median
    wide = [gap for gap in gaps if gap > ROUNDING * abs(median)]
    if not _has_width(low, high) or (math.isfinite(median) and not wide):
        return _significant(median, digits)
    nearest = min(wide, default=math.inf)
    below, above = (max(gap, nearest) for gap in gaps)
    return f"{_number(median, nearest)} [{_number(low, below)}, {_number(high, above)}]"


def share(estimate: float, low: float, high: float) -> str:
    """As "0.99987 [0.9991, 0.999952]": each with two digits of its distance from 1, at least."""
    estimate, low, high = (round(value, _MOST_DIGITS - 1) for value in (estimate, low, high))
    gaps = [gap for gap in (estimate - low, high - estimate) if gap > 0]

    def text(value: float, gap: float) -> str:
        return "1" if value == 1 else _number(value, min(gap, round(abs(1 - value), 14)))

    if not gaps:
        return text(estimate, abs(estimate) / 100)
    below, above = (max(gap, min(gaps)) for gap in (estimate - low, high - estimate))
    return f"{text(estimate, min(gaps))} [{text(low, below)}, {text(high, above)}]"


def _significant(value: float, digits: int = _DIGITS) -> str:
    text = re.sub("^-", "−", f"{value + 0:.{digits}g}").replace("inf", "∞")
    return "-" if math.isnan(value) else text


def _has_width(low: float, high: float) -> bool:
    return high - low > ROUNDING * min(abs(low), abs(high))


def _number(value: float, gap: float) -> str:
    """To two digits of `gap`, or of the value itself if that is smaller."""
    if not (value and math.isfinite(value)):
        return _significant(value)
    size = math.floor(math.log10(abs(value)))
    resolved = ROUNDING * abs(value) < gap < abs(value)
    places = 1 - (math.floor(math.log10(gap)) if resolved else size)
    if size < -4 or (size >= 9 and places < -3):
        text = f"{value:.{size + places}e}"
    elif size >= 4 and places < 0:
        text = f"{round(value, places):,.0f}"
    else:
        text = f"{value:.{max(places, 0)}f}"
    return re.sub("^-", "−", text)


def digits_to_tell_apart(values: Iterable[float], least: int = _DIGITS) -> int:
    """The fewest significant digits that show which of `values` differ."""
    finite = [value for value in values if math.isfinite(value)]

    def distinct(digits: int) -> int:
        return len({f"{value:.{digits}g}" for value in finite})

    needed = next(
        n for n in range(least, _MOST_DIGITS + 1) if distinct(n) == distinct(_MOST_DIGITS)
    )
    whole = len(f"{max(map(abs, finite), default=0):.0f}")  # 1000000001 reads better than 1e+09
    return max(needed, whole) if whole <= _MOST_DIGITS else needed


def column(medians: Iterable[float], lows: Iterable[float], highs: Iterable[float]) -> list[str]:
    """`with_range` for figures that stand together, so that those which differ look different."""
    rows = list(zip(medians, lows, highs, strict=True))
    digits = digits_to_tell_apart(median for median, *ends in rows if not _has_width(*ends))
    return [with_range(*row, digits) for row in rows]


def plain(values: Iterable[float]) -> list[str]:
    """Figures with no range that stand together."""
    values = list(values)
    digits = digits_to_tell_apart(values)
    texts = (_significant(value, digits) for value in values)
    return [re.sub(r"(?<![.\d])\d{5,}", lambda whole: f"{int(whole[0]):,}", text) for text in texts]
