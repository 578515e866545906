"""A result on its way into a ledger: what it must hold, and which figures look like slips."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfenv.core.arguments import real_number
from perfenv.data.periods import Period
from perfenv.data.sales import IMPLAUSIBLE, MAX_FIGURE
from perfenv.live.experiment import Experiment
from perfenv.live.facts import Facts
from perfenv.live.ledger import Key, Sale
from perfenv.live.plan import Plan

Flags = Mapping[str, bool] | Collection[str] | None
"""By item, or the names of those for which it holds."""

# Units are a slip at this many times the usual. It is under 10, so that an extra digit shows on a
# quiet day too. It is more where the weekday has not been seen, and far more in a promotion.
_TIMES, _TIMES_UNSEEN, _TIMES_PROMOTED = 6, 8, 100
_BY_CHANCE = 10  # units more, which a slow seller may sell on any day
_BARCODE = 1e6  # the least of them, for an item with no usual sales
_NEAREST, _ENOUGH = 14, 3  # results from which the usual is taken
_COST_TIMES = 1.99  # a line total is at least twice the unit cost


class Result(NamedTuple):
    """As it was given. None says that a figure was not."""

    place: str
    """Where it came from, to begin a message with."""
    period: Period
    item: str
    units: float
    price: float | None
    cost: float | None
    sold_out: bool | None
    promotion: bool | None

    def refusal(self, fault: object) -> ValueError:
        return ValueError(f"{self.place}{fault}. Nothing was recorded")


def from_arguments(period: Period, units: Mapping[str, float], **given: Any) -> list[Result]:
    """From the arguments of `Live.record`."""
    for name, own in {"units": units, **given}.items():
        if name in ("sold_out", "promotion") and own is not None:
            given[name] = own = dict.fromkeys(units.keys(), False) | _flags(name, own)
        if not (isinstance(own, Mapping | pd.Series) or (own is None and name != "units")):
            raise TypeError(f"{name} must be a dict by item, such as {{'small': 7}}; got {own!r}")
        for item in dict({} if own is None else own).keys() - units.keys():
            raise ValueError(f"{name} has {item!r}, so units must have it too")
    columns: list[Any] = [{} if own is None else own for own in given.values()]
    return [
        Result("", period, item, sold, *(own.get(item) for own in columns))
        for item, sold in units.items()
    ]


def from_rows(rows: pd.DataFrame, source: str) -> list[Result]:
    """From the rows that `read_sales` gives."""
    rows = rows.assign(price=rows.price.mask((rows.price == 0) & (rows.units == 0)))
    given = rows[list(Result._fields[1:])].astype(object)
    given = given.where(given.notna(), None).assign(units=rows.units)
    return [Result(f"{source} {line}: ", *own) for line, *own in given.itertuples()]


def sale_of(result: Result, plan: Plan, facts: Facts, *, correction: bool, till: bool) -> Sale:
    """The result, filled in from the ledger. It is the recorded sale, if it says the same."""
    item, before = result.item, facts.sales.get((result.period, result.item))
    if isinstance(result.units, float) and math.isnan(result.units):
        raise ValueError(f"{item} has no units: fill them in, or leave the item out")
    if (units := real_number(f"the units of {item}", result.units, least=0)) > MAX_FIGURE:
        raise ValueError(f"the units of {item} must be at most {MAX_FIGURE:g}, got {units:g}")
    old = plan.tables["items"][item]["price"]
    price = _standing_price(result, plan, facts, till) if result.price is None else result.price
    if not old / IMPLAUSIBLE <= real_number(f"the price of {item}", price) <= old * IMPLAUSIBLE:
        raise ValueError(f"{price:g} cannot be the price of {item}, which was {old:g}")
    kept = before or Sale(units, price, None, False, False)
    cost = kept.cost if result.cost is None else result.cost
    sale = Sale(
        units,
        float(price),
        None if cost is None else real_number(f"the cost of {item}", cost, least=0),
        bool(kept.sold_out if result.sold_out is None else result.sold_out),
        bool(kept.promotion if result.promotion is None else result.promotion),
    )
    if before and _same(before, sale):
        return before
    if before and not correction and not _same(before, sale._replace(cost=None)):
        raise ValueError(
            f"{item} in {result.period} is recorded as {_described(before)}, not "
            f"{_described(sale)}: to replace that, give it as a correction (--correction)"
        )
    return sale


def require_no_slip(new: dict[Key, Result], facts: Facts, experiment: Experiment) -> None:
    """Refuse units and costs far from the usual. `facts` already has the new sales."""
    history, costs = experiment.history, experiment.terms.cost
    ordinary = (history.units > 0) & ~history.promoted & ~history.sold_out  # type: ignore[operator]
    for (period, item), result in new.items():
        sale, plan = facts.sales[period, item], facts.plan_at(period)
        row, i = facts.calendar.rows[period], experiment.items.index(item)
        others = np.flatnonzero(ordinary[:, i])
        others = others[others != row]
        usual, times = _usual(history.units[others, i], others - row, plan.shop.season)
        usual = usual or plan.volumes.get(item, 0)
        times = _TIMES_PROMOTED if sale.promotion else times
        fault = None
        if sale.units >= (times * usual + _BY_CHANCE + 1 if usual else _BARCODE):
            against = f"it usually sells about {usual:,.3g}" if usual else "that may be a barcode"
            fault = f"{item} has {sale.units:.12g} units in {period}, and {against}"
        planned = plan.tables["items"][item]
        standing = costs[row - 1, i] if row else planned["cost"]
        if sale.cost is not None and not any(
            own / _COST_TIMES <= sale.cost <= (own * _COST_TIMES or planned["price"])
            for own in (standing, planned["cost"])
        ):
            fault = f"a unit of {item} costs {sale.cost:g} in {period}, and was {standing:g}"
        if fault:
            raise result.refusal(f"{fault}: correct it or, if it is right, confirm it (--confirm)")


def _usual(units: np.ndarray, offsets: np.ndarray, season: int) -> tuple[float, float]:
    """What a good period like this one sells, or 0 if none is known, and the multiple to refuse."""

    def upper_quartile(chosen: np.ndarray) -> float:
        nearest = np.sort(units[chosen][np.argsort(abs(offsets[chosen]))[:_NEAREST]])
        return nearest[3 * (len(nearest) - 1) // 4] if len(nearest) else 0

    alike = offsets % season == 0
    if alike.sum() >= _ENOUGH:
        return upper_quartile(alike), _TIMES
    usual = units[alike].max(initial=upper_quartile(offsets != 0))
    return usual, _TIMES if alike.any() else _TIMES_UNSEEN


def _standing_price(result: Result, plan: Plan, facts: Facts, till: bool) -> float:
    """The price of a result that gives none. A till has none for an item that did not sell."""
    period, item = result.period, result.item
    earlier = (own for own in reversed(facts.calendar.periods) if own < period)  # type: ignore[operator]
    for when in itertools.chain([period], earlier if till else ()):
        if known := facts.sales.get((when, item)) or facts.proposals.get((when, item)):
            return known.price
    if till or any((period, own) in facts.proposals for own in plan.items):
        return plan.tables["items"][item]["price"]  # it joined the plan after the proposal
    raise ValueError(
        f"no price was proposed for {period}: check the period, or give the price charged"
    )


def _flags(name: str, given: Any) -> dict[str, bool]:
    if isinstance(given, Mapping | pd.Series):
        if all(own in (True, False) for own in dict(given).values()):
            return dict(given)
    elif isinstance(given, Collection):
        return dict.fromkeys([given] if isinstance(given, str) else given, True)
    raise TypeError(f"{name} must be a list of items, or True or False by item; got {given!r}")


def _same(one: Sale, other: Sale) -> bool:
    return all(
        a == b or (None not in (a, b) and math.isclose(a, b, rel_tol=1e-12))  # type: ignore[arg-type]
        for a, b in zip(one, other, strict=True)
    )


def _described(sale: Sale) -> str:
    marks = [] if sale.cost is None else [f"cost {sale.cost:g}"]
    marks += ["sold out"] * sale.sold_out + ["promotion"] * sale.promotion
    return f"{sale.units:g} at {sale.price:g}" + f" ({', '.join(marks)})" * bool(marks)
