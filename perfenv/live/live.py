"""`Live`: a shop's prices, period by period."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from perfenv.core.arguments import real_number
from perfenv.core.files import FilePath
from perfenv.core.pricing import rule
from perfenv.core.pricing.shop import History, nearest_allowed
from perfenv.data import periods
from perfenv.data.sales import IMPLAUSIBLE, MAX_FIGURE, Layout, read_sales
from perfenv.live import ledger
from perfenv.live.facts import Facts, stored_period
from perfenv.live.fitted import FittedShop
from perfenv.live.ledger import Key, Ledger, Sale
from perfenv.live.plan import make_plan, read_history, read_plan
from perfenv.live.report import Report, make_report, probable_loss, why_stopped


class _Result(NamedTuple):
    place: str
    """Where it came from, to begin a message with."""
    period: periods.Period
    item: str
    units: float
    price: float | None


class Live:
    """Prices for a real shop, by the rule that `agents.Planner` follows.

    It keeps no state but the ledger at `path`, so results may come late, out of order or never.
    Each call either happens in full or changes nothing.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).absolute()
        with ledger.opened(self.path) as book:
            self.plan = make_plan(*book.plan())
        self._aims: dict[bytes, rule.Aim] = {}

    @classmethod
    def start(
        cls,
        path: FilePath,
        plan: FilePath | Mapping[str, Any],
        history: FilePath | FittedShop | None = None,
    ) -> Self:
        """Make a new ledger. `plan` is a TOML file or its tables, and `history` a fitted shop."""
        checked = read_plan(plan)
        shown = None if history is None else read_history(history, checked.items)
        ledger.create(path, checked.tables, shown)
        return cls(path)

    @property
    def stopped(self) -> str | None:
        """Why the experiment has stopped, if it has."""
        with ledger.opened(self.path) as book:
            stop = book.stop()
        return stop and why_stopped(self.plan, stop)

    def next(self, period: object) -> dict[str, float]:
        """The prices to charge in `period`. Asking again gives the same."""
        when, items = periods.period(period), self.plan.items
        with ledger.opened(self.path, to_write=True) as book:
            facts = Facts(book.proposals(), book.sales())
            if (str(when), items[0]) in facts.proposals:
                return {item: facts.proposals[str(when), item] for item in items}
            facts.require_in_line({when})
            if (latest := max([when, *facts.periods()])) != when:
                raise ValueError(f"{when} is past: the ledger already goes up to {latest}")
            history = facts.history(self.plan, when)
            past = history.before(len(history.prices) - 1)
            prices = dict(zip(items, self._decide(past, book.stop()).tolist(), strict=True))
            book.add_proposals(str(when), prices)
        return prices

    def record(
        self,
        period: object,
        units: Mapping[str, float],
        prices: Mapping[str, float] | None = None,
        *,
        correction: bool = False,
    ) -> int:
        """Record what sold, and return how many figures were new.

        `prices` are those charged, where they were not the ones proposed. A figure that differs
        from the one recorded is refused, unless this is a `correction`.
        """
        when, charged = periods.period(period), {} if prices is None else dict(prices)
        if not isinstance(units, Mapping | pd.Series):
            raise TypeError(
                f"units must be a dict by item, such as {{'small': 151}}; got {units!r}"
            )
        for item in charged.keys() - units.keys():
            raise ValueError(f"prices has {item!r}, so units must have it too")
        results = [_Result("", when, item, own, charged.get(item)) for item, own in units.items()]
        return self._record(results, correction)

    def record_file(
        self, log: FilePath | pd.DataFrame, *, correction: bool = False, **layout: Any
    ) -> int:
        """`record` each row of a table. Its columns and dialect are named as for `perfenv.fit`."""
        rows, _ = read_sales(
            log, Layout(**layout), optional=["price", "cost"], known_items=self.plan.items
        )
        source = "row" if isinstance(log, pd.DataFrame) else f"{log}, line"
        results = [
            _Result(f"{source} {line}: ", when, item, units, None if math.isnan(price) else price)
            for line, when, item, units, price, *_ in rows.itertuples()
        ]
        return self._record(results, correction)

    def report(self) -> Report:
        """The recommended prices, their gain, and what the experiment has earned so far."""
        with ledger.opened(self.path) as book:
            facts, stop = Facts(book.proposals(), book.sales()), book.stop()
        if not (known := facts.periods()):
            nothing = np.zeros((0, len(self.plan.items)))
            return make_report(self.plan, History(nothing, nothing), None, [])
        return make_report(self.plan, facts.history(self.plan, known[-1]), stop, known)

    def _decide(self, past: History, stop: ledger.Stop | None) -> np.ndarray:
        shop = self.plan.shop
        wanted = shop.old
        if stop is None:
            basis = past.before(rule.probe_start(shop, len(past.prices)))
            if (key := np.array(basis).tobytes()) not in self._aims:  # it seldom changes in a probe
                self._aims = {key: rule.aim(shop, basis, len(basis.prices))}
            wanted = self._aims[key].probe
        last = past.prices[-1] if len(past.prices) else shop.old
        prices = nearest_allowed(shop, wanted, last)
        for i in np.flatnonzero(abs(prices / last - 1) > shop.max_step + 1e-9):
            warnings.warn(
                f"{self.plan.items[i]} moves from {last[i]:g} to {prices[i]:g}, by more than "
                "max_step: no smaller step leads back within the plan's other limits",
                stacklevel=3,
            )
        return prices

    def _record(self, results: list[_Result], correction: bool) -> int:
        with ledger.opened(self.path, to_write=True) as book:
            facts = Facts(book.proposals(), book.sales())
            new: dict[Key, Sale] = {}
            for result in results:
                try:
                    key = str(result.period), self.plan.item_called(result.item)
                    sale = self._sale(result, key, facts, correction)
                except ValueError as fault:
                    raise ValueError(f"{result.place}{fault}. Nothing was recorded") from None
                if new.get(key, sale) != sale:
                    raise ValueError(f"{result.place}{key[1]} is given twice. Nothing was recorded")
                if sale != facts.sales.get(key):
                    new[key] = sale
            if not new:
                return 0
            facts.require_in_line({result.period for result in results})
            corrected = new.keys() & facts.sales.keys()
            book.add_sales(new, corrected)
            facts.sales.update(new)
            self._watch_loss(book, facts, bool(corrected))
        return len(new)

    def _sale(self, result: _Result, key: Key, facts: Facts, correction: bool) -> Sale:
        (period, item), before = key, facts.sales.get(key)
        if isinstance(result.units, float) and math.isnan(result.units):
            raise ValueError(f"{item} has no units: fill them in, or leave the item out")
        if (units := real_number(f"the units of {item}", result.units, least=0)) > MAX_FIGURE:
            raise ValueError(f"the units of {item} must be at most {MAX_FIGURE:g}, got {units:g}")
        standing = before.price if before else facts.proposals.get(key)
        if result.price is None and standing is None:
            raise ValueError(
                f"no price was proposed for {period}: check the period, or give the price charged"
            )
        price = real_number(
            f"the price of {item}", standing if result.price is None else result.price
        )
        old = self.plan.shop.old[self.plan.items.index(item)]
        if not old / IMPLAUSIBLE <= price <= old * IMPLAUSIBLE:
            raise ValueError(f"{price:g} cannot be the price of {item}, which was {old:g}")
        if before and np.allclose(before, (units, price), rtol=1e-12, atol=0):
            return before
        if before and not correction:
            raise ValueError(
                f"{item} in {period} is recorded as {before.units:g} at {before.price:g}, not "
                f"{units:g} at {price:g}: to replace that, give it as a correction (--correction)"
            )
        return Sale(units, price)

    def _watch_loss(self, book: Ledger, facts: Facts, corrected: bool) -> None:
        """A stop is for good, unless a correction takes away its grounds."""
        stop = book.stop()
        if self.plan.max_loss is None or (stop and not corrected):
            return
        until = stored_period(stop.period) if stop else facts.periods()[-1]
        lost = probable_loss(self.plan.shop, facts.history(self.plan, until))
        if (lost > self.plan.max_loss) != bool(stop):
            book.add_stop(str(until), None if stop else lost)
