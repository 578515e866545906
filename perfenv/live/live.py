"""`Live`: a shop's prices, period by period."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from perfenv.core.arguments import unknown
from perfenv.core.files import FilePath
from perfenv.core.pricing import availability, controls, rule
from perfenv.core.pricing.shop import nearest_allowed
from perfenv.data import periods
from perfenv.data.periods import Period
from perfenv.data.sales import Layout, read_sales
from perfenv.live import ledger, loss, results
from perfenv.live.calendars import length_shown, rank, stored_period
from perfenv.live.experiment import Experiment
from perfenv.live.facts import Facts
from perfenv.live.fitted import FittedShop
from perfenv.live.ledger import Key, Ledger, Pace, Proposal, Sale, Stop
from perfenv.live.plan import Plan, period_of, read_history, read_plan
from perfenv.live.report import Report, make_report
from perfenv.live.results import Flags, Result


class Live:
    """Prices for a real shop, by the rule that `agents.Planner` follows.

    It keeps no state but the ledger at `path`, so results may come late, out of order or never.
    Each call either happens in full or changes nothing.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).absolute()
        self._seen: ledger.Seen = {}
        self._probes: dict[object, np.ndarray] = {}
        self._facts()  # refuses what is no ledger

    @classmethod
    def start(
        cls,
        path: FilePath,
        plan: FilePath | Mapping[str, Any],
        history: FilePath | FittedShop | None = None,
    ) -> Self:
        """Make a new ledger. `plan` is a TOML file or its tables, and `history` a fitted shop."""
        checked, shown, problem = read_plan(plan), None, None
        if history is not None:
            shown, problem = read_history(history, checked.items)
        length = checked.tables["period"] or period_of(shown)
        ledger.create(path, checked.stated, shown, Pace.of(length, from_dates=length is None))
        live = cls(path)
        if problem is not None and checked.max_loss is not None:
            _warn([loss.too_noisy(live.plan.shop, checked.max_loss, problem)])
        return live

    @property
    def plan(self) -> Plan:
        """The plan that holds for the period to come."""
        facts = self._facts()
        return facts.plan_at(facts.coming)

    @property
    def stopped(self) -> str | None:
        """Why the experiment has stopped, if it has."""
        with ledger.opened(self.path, self._seen) as book:
            stop = book.stop()
        return stop and loss.why_stopped(stop)

    def next(self, period: object, *, confirm: bool = False) -> dict[str, float]:
        """The prices to charge in `period`. Asking again gives the same.

        A period far past the last one is refused as a slip, unless you `confirm` it.
        """
        when, notes = periods.period(period), list[str]()
        with ledger.opened(self.path, self._seen, to_write=True) as book:
            facts = Facts(book)
            proposals = {key[1]: own for key, own in facts.proposals.items() if key[0] == when}
            if not proposals:
                facts.admit(book, [when], confirm)
                if (latest := facts.calendar.periods[-1]) != when:
                    raise ValueError(
                        f"{when} is past: the ledger already goes up to {latest}. If that was a "
                        "slip, withdraw it"
                    )
                proposals = self._propose(facts, when, notes)
                book.add_proposals(when, proposals)
        _warn(notes)
        return {item: own.price for item, own in proposals.items()}

    def record(
        self,
        period: object,
        units: Mapping[str, float],
        prices: Mapping[str, float] | None = None,
        *,
        cost: Mapping[str, float] | None = None,
        sold_out: Flags = None,
        promotion: Flags = None,
        correction: bool = False,
        confirm: bool = False,
    ) -> int:
        """Record what sold, and return how many figures were new.

        Args:
            units: By item. One that is not in the plan is skipped, with a warning.
            prices: Those charged, where they were not the ones proposed.
            cost: Unit costs. Each stands until a later cost or amendment.
            sold_out, promotion: The items to which that applied, or True or False by item.
            correction: Replace figures that differ from those recorded, which is otherwise refused.
            confirm: Accept units, costs and periods that look like slips.
        """
        given = {"prices": prices, "cost": cost, "sold_out": sold_out, "promotion": promotion}
        listed = results.from_arguments(periods.period(period), units, **given)
        count, notes = self._record(listed, correction, confirm, till=False)
        _warn(notes)
        return count

    def record_file(
        self,
        log: FilePath | pd.DataFrame,
        *,
        correction: bool = False,
        confirm: bool = False,
        **layout: Any,
    ) -> int:
        """`record` each row of a table. Its columns and dialect are named as for `perfenv.fit`."""
        known = dict.fromkeys(item for _, plan in self._facts().plans for item in plan.items)
        columns = Layout(**layout)
        rows, remarks = read_sales(log, columns, optional=["price", "cost"], known_items=known)
        listed = results.from_rows(rows, "row" if isinstance(log, pd.DataFrame) else f"{log}, line")
        count, notes = self._record(listed, correction, confirm, till=columns.transactions)
        _warn([*remarks, *notes])
        return count

    def amend(self, plan: FilePath | Mapping[str, Any], period: object = None) -> None:
        """Put a whole new plan in force from `period`, or else from the period to come.

        Proposals already made stand. A cost from a past period corrects the figures from then.
        """
        checked = read_plan(plan)
        with ledger.opened(self.path, self._seen, to_write=True) as book:
            facts, since = Facts(book), None
            if period is not None or facts.calendar.periods:
                since = facts.coming if period is None else periods.period(period)
                facts.require_kind([since])
            if length := checked.tables["period"]:
                if facts.pace.period not in (None, length):
                    raise ValueError(
                        f"this ledger's period is a {facts.pace.period}, which cannot be amended: "
                        f"start a new ledger to price by the {length}"
                    )
                facts.set_period(book, length, from_dates=False)
            if (since, checked.stated) == (facts.plans[-1][0], facts.plans[-1][1].stated):
                return
            notes = _overruled(facts, checked, since)
            book.add_plan(since, checked.stated)
            _weigh_stop(book, Facts(book), [] if since is None else [since])
        _warn(notes)

    def withdraw(self, period: object) -> None:
        """Take back a period's proposal and results, as if they had never been given."""
        when = periods.period(period)
        with ledger.opened(self.path, self._seen, to_write=True) as book:
            if when not in Facts(book).calendar.rows:
                raise ValueError(f"the ledger has no proposal or result for {when} to withdraw")
            book.withdraw(when)
            facts = Facts(book)
            shown = length_shown(left := facts.calendar.periods)
            if facts.pace.from_dates and (shown or len(left) < 2):
                facts.set_period(book, shown, from_dates=True)
            _weigh_stop(book, Facts(book), [when])

    def export(self) -> pd.DataFrame:
        """The results, with the cost that stood in each period, as a log that `fit` reads."""
        rows = [(*key, *sale) for key, sale in self._facts().costed_sales().items()]
        log = pd.DataFrame(rows, columns=["period", "item", *Sale._fields])
        log = log.astype({"sold_out": bool, "promotion": bool})
        return log[["period", "item", "price", "units", "cost", "sold_out", "promotion"]]

    def report(self) -> Report:
        """The recommended prices, their gain, and what the experiment has earned so far."""
        facts = self._facts()
        _warn(
            f"{own} is left out of the figures, as its {facts.pace.period} has another date: "
            "withdraw one of them"
            for own in facts.calendar.rows.keys() - facts.calendar.owners.keys()
        )
        return make_report(facts.plan_at(facts.coming), facts.experiment(), facts.stop)

    def _facts(self) -> Facts:
        with ledger.opened(self.path, self._seen) as book:
            return Facts(book)

    def _propose(self, facts: Facts, period: Period, notes: list[str]) -> dict[str, Proposal]:
        plan, row = facts.plan_at(period), facts.calendar.rows[period]
        experiment, shop = facts.experiment(row), plan.shop
        history, clock = experiment.history, row - experiment.draw_began
        columns = [experiment.items.index(item) for item in plan.items]
        control = facts.stop is not None or controls.is_control(shop, clock)
        probe = shop.old if control else self._probe(plan, experiment, clock)[columns]
        if (off := _off_sale(history.units)[columns]).any():
            low, high = np.where(off, shop.old, [shop.low, shop.high])
            probe = nearest_allowed(dataclasses.replace(shop, low=low, high=high), probe)
            notes.append(
                "These seem to be off sale, so they go back to their old prices until they sell "
                f"again: {', '.join(np.array(plan.items)[off])}"
            )
        last = history.prices[-1, columns] if row else shop.old
        prices = rule.step(shop, probe, last, clock)[0]
        for i in np.flatnonzero(abs(prices / last - 1) > shop.max_step + 1e-9):
            notes.append(
                f"{plan.items[i]} moves from {last[i]:g} to {prices[i]:g}, by more than "
                "max_step: no smaller step leads back within the plan's other limits"
            )
        return {
            item: Proposal(price, old, shop.control > 0, control)
            for item, price, old in zip(plan.items, prices.tolist(), shop.old.tolist(), strict=True)
        }

    def _probe(self, plan: Plan, experiment: Experiment, clock: int) -> np.ndarray:
        """The rule's aim for this block. What it rests on seldom changes, so the last is kept."""
        shop, start = experiment.shop, rule.probe_start(experiment.shop, clock)
        basis = experiment.history.before(experiment.draw_began + start)
        key = start, str(plan.tables), shop.cost.tobytes(), np.array(basis).tobytes()
        if key not in self._probes:
            self._probes = {key: rule.aim(shop, basis, start).probe}
        return self._probes[key]

    def _record(
        self, given: list[Result], correction: bool, confirm: bool, *, till: bool
    ) -> tuple[int, list[str]]:
        with ledger.opened(self.path, self._seen, to_write=True) as book:
            facts, notes = Facts(book), list[str]()
            given = _in_plan(given, facts, notes, till)
            facts.admit(book, {result.period for result in given}, confirm)
            recorded, new = set(facts.sales), dict[Key, Result]()
            again = any(
                own.cost is not None and (own.period, own.item) in recorded for own in given
            )
            exported = facts.costed_sales() if again else {}
            for result in sorted(given, key=lambda own: own.period):
                key, plan = (result.period, result.item), facts.plan_at(result.period)
                try:
                    sale = results.sale_of(result, plan, facts, correction=correction, till=till)
                except ValueError as fault:
                    raise result.refusal(fault) from None
                if sale != facts.sales.get(key):
                    facts.sales[key], new[key] = sale, result
            if all(facts.sales[key] == exported.get(key) for key in new):
                return 0, notes  # at most the costs are given, and those stood already
            if not confirm:
                results.require_no_slip(new, facts, facts.experiment())
            corrected = new.keys() & recorded
            book.add_sales({key: facts.sales[key] for key in new}, corrected)
            _weigh_stop(book, facts, [period for period, _ in corrected])
        return len(new), notes


def _in_plan(given: list[Result], facts: Facts, notes: list[str], till: bool) -> list[Result]:
    """The results of items that are in their period's plan, under the plan's own spelling."""
    facts.require_kind({result.period for result in given})
    kept, skipped = dict[Key, Result](), dict[str, str]()
    for result in given:
        plan = facts.plan_at(result.period)
        if (item := plan.item_called(result.item)) is None:
            if result.units or not till:  # a till's zeros are not the user's rows
                skipped[result.item] = (
                    f"Skipped, as it is not in the plan for {result.period}: "
                    f"{unknown('item', result.item, plan.items)}"
                )
        elif (result.period, item) in kept:
            raise result.refusal(f"{item} is given twice")
        else:
            kept[result.period, item] = result._replace(item=item)
    notes += skipped.values()
    return list(kept.values())


def _off_sale(units: np.ndarray) -> np.ndarray:
    """By item, whether it was off sale at its latest result."""
    latest = ~np.isnan(units) & (np.cumsum(~np.isnan(units[::-1]), axis=0)[::-1] == 1)
    return (availability.off_sale(units) & latest).any(axis=0)


def _overruled(facts: Facts, plan: Plan, since: Period | None) -> list[str]:
    """What an amendment sets aside that its author may have forgotten."""
    notes = [
        f"This plan also takes the place of the one from {later}"
        for later, _ in facts.plans
        if later is not None and since is not None and rank(later) > rank(since)
    ]
    recorded = {key[1]: own.cost for key, own in sorted(facts.sales.items()) if own.cost}
    experiment = facts.experiment()
    for item, cost in zip(plan.items, plan.shop.cost, strict=True):
        if (
            item in recorded
            and cost != recorded[item] == experiment.shop.cost[experiment.items.index(item)]
        ):
            notes.append(
                f"{item} costs {cost:g} in the plan, and {recorded[item]:g} in its latest result. "
                f"The plan's cost holds from {since}, until a period that has a cost recorded"
            )
    return notes


def _weigh_stop(book: Ledger, facts: Facts, changed: Iterable[Period]) -> None:
    """A stop stands until `max_loss` is amended, or a period on which it rested is `changed`."""
    stop, limit = facts.stop, facts.plan_at(facts.coming).max_loss
    calendar, found = facts.calendar, None
    until = calendar.periods[-1:]
    if stop:
        when = stored_period(stop.period)
        if limit == stop.limit and all(rank(own) > rank(when) for own in changed):
            return
        until = [own for own in calendar.periods if rank(own) <= rank(when)][-1:] + until
        if limit is not None and limit < stop.lost and when in calendar.rows:
            drawn = facts.experiment(calendar.rows[when] + 1).terms.randomised.any()
            found = None if drawn else stop._replace(limit=limit)  # format 1 has no controls
    for period in dict.fromkeys(until):
        if limit is not None and found is None:
            lost = loss.past_limit(facts.experiment(calendar.rows[period] + 1), limit)
            found = None if lost is None else Stop(str(period), float(lost), limit)
    if found and found != stop:
        book.add_stop(found)
    elif stop and not found:
        book.lift_stop(stop)


def _warn(notes: Iterable[str | None]) -> None:
    """Only after a command's transaction, so that a warning made an error cannot undo it."""
    for note in filter(None, notes):
        warnings.warn(note, stacklevel=3)
