"""`perfenv fit` and `perfenv live`: parsing and printing only."""

import sys
import textwrap
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

live_app = typer.Typer(
    help="Price a shop period by period, from a ledger.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Ledger = Annotated[Path, typer.Argument(help="The ledger, such as shop.db.")]
Log = Annotated[Path, typer.Argument(help="A CSV file or an Excel workbook.")]
Period = Annotated[str, typer.Option(help="The column of dates or whole numbers.")]
Item = Annotated[str, typer.Option(help="The column of names.")]
Price = Annotated[str, typer.Option(help="The column of prices charged.")]
Units = Annotated[str, typer.Option(help="The column of units sold.")]
Dates = Annotated[str | None, typer.Option(help="day-first or month-first, if that is ambiguous.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, if that is ambiguous.")]
Encoding = Annotated[str, typer.Option(help="That of a CSV file, such as cp1252 or utf-16.")]


def fit(
    log: Log,
    out: Annotated[
        Path | None, typer.Option(help="The JSON file. Its page goes beside it.")
    ] = None,
    period: Period = "period",
    item: Item = "item",
    price: Price = "price",
    units: Units = "units",
    cost: Annotated[str, typer.Option(help="The column of unit costs.")] = "cost",
    control: Annotated[
        list[str] | None, typer.Option(help="Another column that moves sales. Repeatable.")
    ] = None,
    season: Annotated[
        int | None, typer.Option(help="Periods in a cycle.  [default: 7 days]")
    ] = None,
    dates: Dates = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Estimate from a sales log how sales answer prices, at once and in the long run."""
    from perfenv.live import fitting

    if out is not None and out.suffix.lower() != ".json":
        raise ValueError(f"--out must end in .json, such as shop.json; got {out}")
    layout: dict[str, Any] = {"period": period, "item": item, "price": price, "units": units}
    layout |= {"cost": cost, "dates": dates, "decimal": decimal, "encoding": encoding}
    fitted = fitting.fit(log, controls=control or (), season=season, **layout)
    print("The % change in units for a 1% rise in price, with standard errors:\n")
    print(fitted.effects.rename_axis(None).to_string(float_format="%.2f", na_rep="-"), end="\n\n")
    for note in fitted.notes:
        print(textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  "))
    if out is not None:
        fitted.save(out)
        page = out.with_name(f"{out.stem}-fit.html")  # shop.html is the page of shop.db
        fitted.write_page(page)
        print(f"\nShop: {out}\nPage: {page}")


@live_app.command()
def start(
    ledger: Ledger,
    plan: Annotated[Path, typer.Argument(help="The items and their limits, as TOML.")],
    history: Annotated[
        Path | None, typer.Option(help="Begin from what `perfenv fit` wrote here.")
    ] = None,
) -> None:
    """Make a new ledger. An existing file is never overwritten."""
    from perfenv.live.live import Live

    live = Live.start(ledger, plan, history)
    print(f"Started {ledger}, with {len(live.plan.items)} item(s).")
    if history is not None:
        print(f"{history} tells of: {', '.join(live.plan.informed) or 'none of them'}.")


@live_app.command("next")
def next_prices(
    ledger: Ledger, period: Annotated[str, typer.Argument(help="A date, or a whole number.")]
) -> None:
    """Print the prices to charge in a period, as CSV."""
    import pandas as pd

    from perfenv.data.output import csv
    from perfenv.live.live import Live

    live = Live(ledger)
    with warnings.catch_warnings(record=True) as cautions:
        prices = live.next(period)
    written = [live.plan.format_price(own) for own in prices.values()]
    print(csv(pd.DataFrame({"item": list(prices), "price": written})), end="")
    for remark in filter(None, [*(own.message for own in cautions), live.stopped]):
        print(f"perfenv: {remark}", file=sys.stderr)


@live_app.command()
def record(
    ledger: Ledger,
    log: Log,
    correction: Annotated[
        bool, typer.Option("--correction", help="Replace figures that were recorded wrongly.")
    ] = False,
    period: Period = "period",
    item: Item = "item",
    price: Price = "price",
    units: Units = "units",
    dates: Dates = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Record what sold. The price is needed only where it was not the one proposed."""
    from perfenv.live.live import Live

    live = Live(ledger)
    layout = {"period": period, "item": item, "price": price, "units": units}
    dialect = {"dates": dates, "decimal": decimal, "encoding": encoding}
    count = live.record_file(log, correction=correction, **layout, **dialect)
    print(f"Recorded {count} new figure(s)." if count else "Already recorded: nothing changed.")
    if why := live.stopped:
        print(why)


@live_app.command()
def report(
    ledger: Ledger,
    out: Annotated[
        Path | None, typer.Option(help="The page.  [default: beside the ledger]")
    ] = None,
) -> None:
    """Print the verdict, and write it as a page with plots."""
    from perfenv.live.live import Live

    page = out or ledger.with_suffix(".html")
    findings = Live(ledger).report()
    if page.suffix.lower() not in (".html", ".htm") or (page.exists() and page.samefile(ledger)):
        raise ValueError(f"--out must name an .html file other than the ledger, got {page}")
    print(findings)
    findings.write_page(page)
    print(f"Page: {page}")
