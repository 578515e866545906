"""A sales log as arrays, with a row for every period and a column for every item."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfenv.core.pricing.availability import informative
from perfenv.data.cells import where
from perfenv.data.periods import DAYS_A_YEAR, Period, disguised_dates, timeline
from perfenv.data.sales import IMPLAUSIBLE

# Limits on time and memory. A million rows of 500 items are five years of days.
MAX_ITEMS, MAX_CELLS = 500, 20_000_000
_DAYS_BY_NAME = {"day": 1, "week|wk": 7, "month": DAYS_A_YEAR / 12}


class SalesLog(NamedTuple):
    items: list[str]
    first: Period
    last: Period
    days: float | None
    """The days in a period, if the log shows that."""
    prices: np.ndarray
    """Carried over the periods that lack one."""
    units: np.ndarray
    """NaN where there is no result to learn from."""
    cost: np.ndarray
    """Each item's latest, or NaN."""
    controls: list[np.ndarray]
    notes: list[str]


def arrange(rows: pd.DataFrame, period_name: str) -> SalesLog:
    """From the rows that `read_sales` gives. Items are in the order of their names."""
    column, items = pd.factorize(rows.item, sort=True)
    if len(items) > MAX_ITEMS:
        raise ValueError(
            f"the log has {len(items):,} items, and the limit is {MAX_ITEMS}: split it"
        )
    place, periods = pd.factorize(rows.period, sort=True)
    periods = disguised_dates(list(periods))
    steps, days = timeline(periods)
    if (steps[-1] + 1) * len(items) > MAX_CELLS or steps[-1] > 20 * len(steps) + 1000:
        gap = int(np.diff(steps, prepend=0).argmax())
        raise ValueError(
            f"the log's {len(items)} items span {steps[-1] + 1:,} periods, which is too many or "
            f"too sparse. The longest gap is from {periods[gap - 1]} to {periods[gap]}"
        )
    if days is None:
        named = (own for name, own in _DAYS_BY_NAME.items() if re.search(name, period_name, re.I))
        days = next(named, None)
    _require_plausible_prices(rows)

    def spread(values: pd.Series) -> np.ndarray:
        grid = np.full((steps[-1] + 1, len(items)), np.nan)
        grid[steps[place], column] = values
        return grid

    def carried(values: pd.Series) -> np.ndarray:
        return pd.DataFrame(spread(values)).ffill().bfill().to_numpy()

    notes, controls = [], [name for name in rows if name.startswith("control ")]
    price = rows.price.mask(rows.price == 0)
    partial = price.isna() | rows[["units", *controls]].isna().any(axis=1)
    if partial.any():
        notes.append(
            f"Left out {partial.sum():,} row(s) with an empty cell, the first at {where(partial)}."
        )
    # The 98th percentile keeps promotions, which can sell fifty times the usual.
    peak = rows.units.groupby(column).transform("quantile", 0.98, interpolation="lower")
    if (slips := rows.units > IMPLAUSIBLE * peak.clip(lower=1)).any():
        notes.append(
            f"Left out {slips.sum():,} row(s) with over {IMPLAUSIBLE} times the units of the "
            f"item's best periods, as bulk orders or slips, the first at {where(slips)}."
        )
    if (twins := items[items.str.casefold().duplicated(keep=False)]).size:
        notes.append(f"These differ only in letter case, and count apart: {', '.join(twins)}.")
    prices, units = carried(price), spread(rows.units.mask(partial | slips))
    if (unpriced := np.isnan(prices[0])).any():
        raise ValueError(f"{items[unpriced.argmax()]!r} has no price on any row")
    seen = informative(units)
    if shut := (~seen & ~np.isnan(units)).sum():
        notes.append(f"Left out {shut:,} zero(s) that look like a shut shop or an empty shelf.")
    return SalesLog(
        list(items),
        periods[0],
        periods[-1],
        days,
        prices,
        np.where(seen, units, np.nan),
        carried(rows.cost)[-1],
        [spread(rows[name]) for name in controls],
        notes,
    )


def _require_plausible_prices(rows: pd.DataFrame) -> None:
    if (free := (rows.price == 0) & (rows.units > 0)).any():
        raise ValueError(f"the price is 0 at {where(free)}: leave out what was given away")
    price = rows.price.mask(rows.price == 0)
    usual = price.groupby(rows.item).transform("median")
    if (odd := abs(np.log(price / usual)) > np.log(IMPLAUSIBLE)).any():
        raise ValueError(
            f"the price of {rows.item[odd].iloc[0]!r} is {price[odd].iloc[0]:g} at {where(odd)}, "
            f"and usually {usual[odd].iloc[0]:g}: correct that row, or leave it out"
        )
