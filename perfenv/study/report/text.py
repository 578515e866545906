"""A study's results for the terminal."""

import io
import shutil
import sys
from collections.abc import Iterable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from perfenv.study.report.findings import cautions, key_to_figures, verdict
from perfenv.study.report.tables import TEXT_COLUMNS, metric_cells, ranking_cells, to_fit
from perfenv.study.results import AGENT, Study
from perfenv.study.variants import title

# Where the text goes to a file or a notebook, no line of a table needs folding.
_UNLIMITED = 400
# Old consoles lack these, and a lost minus sign would be a wrong number.
_PLAIN = str.maketrans({"−": "-", "∞": "inf"})
_RULE_UNDER_HEAD = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def summary(study: Study) -> str:
    """Each env's verdict and ranking, and then all that went wrong."""
    parts = []
    for env, rows in study.by_env():
        parts += [
            verdict(env, rows, study.rank_by),
            _table(ranking_cells(env, rows, study.rank_by)),
        ]
        if (metrics := metric_cells(env, rows, study.rank_by)) is not None:
            parts.append(_table(metrics))
    notes = [key_to_figures(study.manifest["settings"]["seeds"]), *cautions(study)]
    for row in study.failures.drop_duplicates(AGENT).itertuples():
        notes.append(f"{row.agent} on {title(row.env, row.variant)}, seed {row.seed}: {row.error}")
    tunings = [entry["tuning"] for entry in study.manifest["entries"]]
    if spent := sum(tuning["samples"] for tuning in tunings if tuning):
        notes.append(f"Tuning spent {spent:,} more samples.")
    return "\n\n".join([*parts, "\n".join(notes)]).rstrip().translate(_PLAIN)


def _table(cells: pd.DataFrame) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    narrow = to_fit(cells)
    for shown in (cells, narrow, narrow.drop(columns=_costs(narrow))):
        if max(map(len, _laid_out(shown, _UNLIMITED).splitlines())) <= width:
            break
    return _laid_out(shown, width)


def _costs(cells: pd.DataFrame) -> list[str]:
    """The columns that a narrow terminal leaves to the report."""
    after = cells.loc[:, "Behind the best":] if "Behind the best" in cells else ()
    return [name for name in after if name.startswith(("Loss paid", "Regret", "Deployments"))]


def _laid_out(cells: pd.DataFrame, width: int) -> str:
    table = Table(box=_RULE_UNDER_HEAD, pad_edge=False, show_edge=False)
    for name in cells.columns:
        side = "left" if name in TEXT_COLUMNS else "right"
        table.add_column(_text(name), overflow="fold", justify=side)  # type: ignore[arg-type]
    rows: Iterable[Iterable[object]] = cells.to_numpy()
    for row in rows:
        table.add_row(*map(_text, row))
    written = io.StringIO()
    Console(file=written, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def _text(cell: object) -> Text:
    return Text(str(cell).translate(_PLAIN))
