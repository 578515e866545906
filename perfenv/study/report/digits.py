"""Numbers as text, with the digits that they earn."""

import math
import re
from collections.abc import Iterable

_DIGITS, _MOST_DIGITS = 4, 13
# A margin below this share of its mean is only rounding.
_ROUNDING = 1e-13


def with_margin(mean: float, margin: float, digits: int = _DIGITS) -> str:
    """The mean to as many places as two digits of its margin have, or else to `digits`."""
    if math.isnan(mean):
        return "-"
    if not _ROUNDING * abs(mean) < margin < math.inf:
        text = f"{mean + 0:.{digits}g}".replace("inf", "∞")
    else:
        places = 1 - math.floor(math.log10(margin))
        if places > 6 or margin >= 1e9:
            earned = math.floor(math.log10(max(abs(mean), margin))) + places + 1
            text = f"{mean:.{earned}g} ± {margin:.2g}"
        elif margin >= 1000:
            text = f"{round(mean, places) + 0:,.0f} ± {round(margin, places):,.0f}"
        else:
            text = f"{mean:.{max(places, 0)}f} ± {margin:.{max(places, 0)}f}"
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


def column(means: Iterable[float], margins: Iterable[float]) -> list[str]:
    """`with_margin` for figures that stand together, so that those which differ look different."""
    pairs = list(zip(means, margins, strict=True))
    exact = [mean for mean, margin in pairs if not margin > _ROUNDING * abs(mean)]
    digits = digits_to_tell_apart(exact)
    return [with_margin(mean, margin, digits) for mean, margin in pairs]
