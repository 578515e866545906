"""`perfenv live`: parsing and printing only."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from perfenv.cli.fit import Dates, Decimal, Encoding, Item, Log, Period, Price, Units

live_app = typer.Typer(
    help="Price a shop period by period, from a ledger.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Ledger = Annotated[Path, typer.Argument(help="The ledger, such as shop.db.")]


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
