"""A ledger's facts, laid out as the history that the model reads."""

import datetime
from typing import NamedTuple

import numpy as np

from perfenv.core.pricing.shop import History
from perfenv.data.periods import Period, timeline
from perfenv.live.ledger import Key, Sale
from perfenv.live.plan import Plan

# A period a year from any other is more likely a slip of the finger, which no command could undo.
MAX_GAP = 364


class Facts(NamedTuple):
    proposals: dict[Key, float]
    sales: dict[Key, Sale]

    def periods(self) -> list[Period]:
        """All that have a proposal or a result, in order."""
        return sorted(map(stored_period, {key[0] for own in self for key in own}))

    def history(self, plan: Plan, until: Period) -> History:
        """Every period up to and including `until`. A price stands until another is known."""
        periods = [*(own for own in self.periods() if _rank(own) < _rank(until)), until]
        steps = timeline(periods).steps.tolist()
        row = {str(period): step for period, step in zip(periods, steps, strict=True)}
        column = {item: i for i, item in enumerate(plan.items)}
        prices, units = np.full((2, steps[-1] + 2, len(column)), np.nan)
        prices[0] = plan.shop.old  # a row before the first
        for (period, item), price in self.proposals.items():
            if period in row:
                prices[row[period] + 1, column[item]] = price
        for (period, item), sale in self.sales.items():
            if period in row:
                place = row[period] + 1, column[item]
                units[place], prices[place] = sale
        rows = np.arange(len(prices))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(prices), 0, rows))
        return History(np.take_along_axis(prices, latest, axis=0)[1:], units[1:])

    def require_in_line(self, new: set[Period]) -> None:
        """Refuse periods of another kind than the ledger's, or far from all of its own."""
        periods = [*self.periods(), *new]
        for other in periods:
            if type(other) is not type(periods[0]):
                raise ValueError(
                    f"periods must be all dates or all whole numbers, not {periods[0]} and {other}"
                )
        periods.sort()
        gaps = np.diff([_rank(own) for own in periods], prepend=_rank(periods[0]))
        if gaps[after := gaps.argmax()] > MAX_GAP:
            raise ValueError(
                f"{periods[after - 1]} and {periods[after]} are more than {MAX_GAP} apart, with no "
                "period between: check the year. After so long a break, start a new ledger"
            )


def stored_period(text: str) -> Period:
    return datetime.date.fromisoformat(text) if "-" in text[1:] else int(text)


def _rank(period: Period) -> int:
    return period if isinstance(period, int) else period.toordinal()
