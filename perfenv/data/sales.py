"""A sales log: one row for each item in each period."""

import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from perfenv.core.arguments import unknown
from perfenv.core.files import FilePath
from perfenv.data.cells import decimal_mark, numbers, where
from perfenv.data.periods import DateOrder, periods
from perfenv.data.spreadsheet import Table, is_total, mentions_total, positions, read_table

# No shop's figure comes near this, but a barcode in the wrong column does.
MAX_FIGURE = 1e11
# A figure this many times the usual one, or this small a part of it, is in cents or is mistyped.
IMPLAUSIBLE = 20
# Real sales do not equal the sum of the others' at this many different figures by chance.
_PAST_CHANCE = 10
_SWITCHES = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}


@dataclass(frozen=True)
class Layout:
    """What a log calls its columns, and what it may leave open."""

    period: str = "period"
    item: str | Sequence[str] = "item"
    units: str = "units"
    price: str = "price"
    cost: str = "cost"
    sold_out: str = "sold_out"
    promotion: str = "promotion"
    controls: Sequence[str] = ()
    transactions: bool = False
    where: Mapping[str, object] | None = None
    dates: DateOrder | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.dates not in (None, *get_args(DateOrder)):
            raise unknown("order of dates", self.dates, get_args(DateOrder))
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")


class Sales(NamedTuple):
    rows: pd.DataFrame
    notes: list[str]


def read_sales(
    source: FilePath | pd.DataFrame,
    layout: Layout,
    *,
    optional: Collection[str],
    known_items: Collection[str] = (),
) -> Sales:
    """The columns period, item, units, price, cost and "control <name>", indexed by line.

    An `optional` column may be absent unless it was given another name. Empty figures are NaN.
    """
    item = layout.item if isinstance(layout.item, str) else layout.item[0]
    roles = {"period": layout.period, "item": item, "units": layout.units}
    roles |= {"price": layout.price, "cost": layout.cost}
    roles |= {"sold_out": layout.sold_out, "promotion": layout.promotion}
    optional = [*optional, "sold_out", "promotion"]
    needed = {role: name for role, name in roles.items() if role not in optional or name != role}
    if isinstance(source, pd.DataFrame):
        cells = source.reset_index() if any(source.index.names) else source.reset_index(drop=True)
        table = Table(cells.dropna(how="all"), decimal_mark(own for _, own in cells.items()))
    else:
        table = read_table(source, needed, names=item, encoding=layout.encoding)
    try:
        columns = _columns(table.cells, roles, needed, layout.controls)
        rows = _parse(columns, layout, layout.decimal or table.decimal, known_items)
        if not known_items:
            return Sales(rows, [])
        spellings = {mark + plain_name(own): own for mark in ("'", "") for own in known_items}
        if (other := ~rows.item.isin(spellings)).all():
            raise unknown("item", rows.item.iloc[0], known_items)
        names = ", ".join(rows.item[other].unique())
        notes = [f"Left out {other.sum():,} row(s) of items that are not in the plan: {names}."]
        return Sales(rows.assign(item=rows.item.map(spellings))[~other], notes * int(other.any()))
    except ValueError as fault:
        label = "the log" if isinstance(source, pd.DataFrame) else source
        raise ValueError(f"{label}: {fault}") from None


def plain_name(name: object) -> str:
    """The name as text, without what cannot be seen: odd spaces, and how accents are stored."""
    if isinstance(name, float) and name.is_integer():  # a spreadsheet holds the name 12 as 12.0
        name = int(name)
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def _columns(
    cells: pd.DataFrame, roles: dict[str, str], needed: Collection[str], controls: Sequence[str]
) -> dict[str, pd.Series]:
    header = list(cells)
    found: dict[str, int] = {}
    for role, name in (roles | {f"control {name}": name for name in controls}).items():
        matches = positions(name, header)
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are called {name!r}: rename them")
        if matches and matches[0] in found.values():
            raise ValueError(f"the column {name!r} is given two roles")
        if matches:
            found[role] = matches[0]
        elif role in needed or role not in roles:
            raise unknown(f"column in {role.split()[0]}:", name, map(str, header))
    return {role: cells.iloc[:, position] for role, position in found.items()}


def _parse(
    columns: dict[str, pd.Series], layout: Layout, decimal: str | None, known: Collection[str]
) -> pd.DataFrame:
    def read(role: str, parse: Callable[[pd.Series], object]) -> object:
        try:
            return parse(columns[role])
        except ValueError as fault:
            remedy = ", or give --decimal" if "decimals or thousands" in str(fault) else ""
            raise ValueError(f"column {columns[role].name!r} {fault}{remedy}") from None

    def figures(column: pd.Series) -> np.ndarray:
        return numbers(column, decimal, to_scale=True)

    subtotals = columns["period"].isin(filter(mentions_total, columns["period"].unique()))
    columns = {role: own[~subtotals] for role, own in columns.items()}
    log = pd.DataFrame({"period": read("period", lambda own: periods(own, layout.dates))})
    log["item"] = _names(columns["item"])
    for role in ("units", "price", "cost"):
        log[role] = read(role, figures) if role in columns else np.nan
    for role in ("sold_out", "promotion"):
        words = columns.get(role, pd.Series("", log.index)).fillna("").astype(str).str.lower()
        log[role] = ~words.isin(["", "0", "0.0", "no", "n", "false", "none"])
    for role in list(columns)[len(columns) - len(layout.controls) :]:
        log[role] = read(role, lambda own: figures(_switches_as_numbers(own)))
    log = log[~_totals(log, known)]
    log = log[~log.item.isin(_sums_of_the_rest(log, known))]

    if log.empty:
        raise ValueError("there are no rows under the header")
    for role in ("period", "item"):
        if (missing := log[role].isna()).any():
            raise ValueError(f"{where(missing)} has no {role}: fill it in on every row")
    for role in ("units", "price", "cost"):
        if (odd := (log[role] < 0) | (log[role] > MAX_FIGURE)).any():
            raise ValueError(
                f"{role} must be from 0 to {MAX_FIGURE:g}, but is {log[role][odd].iloc[0]:g} at "
                f"{where(odd)}"
            )
    if (again := log.duplicated(["period", "item"])).any():
        when, item = log[again].iloc[0][["period", "item"]]
        raise ValueError(
            f"{where(again)} has {item!r} in {when} again, after "
            f"{where((log.period == when) & (log.item == item))}: keep one row for each item in "
            "each period"
        )
    return log


def _names(column: pd.Series) -> pd.Series:
    codes, cells = pd.factorize(column)
    names = list(map(plain_name, cells))
    return pd.Series(np.array([*names, None], dtype=object)[codes], column.index, dtype=object)


def _switches_as_numbers(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.map({c: _SWITCHES.get(str(c).lower(), c) for c in column.dropna().unique()})


def _totals(log: pd.DataFrame, known: Collection[str]) -> pd.Series:
    """Rows that add up others. An item may be called Total, so the word alone is not enough."""
    names = [name for name in log.item.dropna().unique() if name not in known]
    labelled = log.item.isin(filter(is_total, names))
    labelled |= log.item.isin(filter(mentions_total, names)) & log.period.isna()
    suspect = labelled | log.item.isna()
    if not suspect.any():
        return suspect
    units = log.units.mask(suspect, 0)
    in_period = units.groupby(log.period).transform("sum")
    adds_up = np.isclose(log.units, in_period) | np.isclose(log.units, units.sum())
    return (suspect & adds_up) | (labelled & (log.period.isna() | log.price.isna()))


def _sums_of_the_rest(log: pd.DataFrame, known: Collection[str]) -> list[str]:
    """The items, such as "All items", whose units are the others' sum in every period."""
    halves = np.isclose(2 * log.units, log.units.groupby(log.period).transform("sum"))
    always = pd.Series(halves, log.index).groupby(log.item).all()
    return [
        name
        for name in map(str, always.index[always & ~always.index.isin(known)])
        if mentions_total(name)
        or (always.sum() == 1 and log.units[log.item == name].nunique() >= _PAST_CHANCE)
    ]
