"""A study's results for the terminal."""

import io
import shutil
import sys
from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from perfenv.study.manifest import EnvEntry
from perfenv.study.report.findings import cautions, key_to_figures, verdict
from perfenv.study.report.rewards import THETA_CAPTION, key_to_rewards
from perfenv.study.report.tables import (
    TEXT_COLUMNS,
    heading,
    metric_cells,
    ranking_cells,
    theta_cells,
    to_fit,
)
from perfenv.study.results import AGENT, Study, at_place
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
            _table(ranking_cells(env, rows, study.rank_by), _details(env)),
        ]
        if (metrics := metric_cells(env, rows, study.rank_by)) is not None:
            parts.append(_table(metrics))
        if "wording" in env:
            own = at_place((env["env"], env["variant"]), study.recommendations)
            parts += [
                key_to_rewards(env),
                THETA_CAPTION.format_map(env["wording"]),
                _table(theta_cells(env, rows, own)),
            ]
    key = key_to_figures(study.manifest["settings"]["seeds"], study.manifest["envs"])
    notes = [key, *cautions(study)]
    for row in study.failures.drop_duplicates(AGENT).itertuples():
        notes.append(f"{row.agent} on {title(row.env, row.variant)}, seed {row.seed}: {row.error}")
    tunings = [entry["tuning"] for entry in study.manifest["entries"]]
    if spent := sum(tuning["samples"] for tuning in tunings if tuning):
        notes.append(f"Tuning spent {spent:,} more samples.")
    return "\n\n".join([*parts, "\n".join(notes)]).rstrip().translate(_PLAIN)


def _table(cells: pd.DataFrame, details: Sequence[str] = ()) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    narrow = to_fit(cells)
    for shown in (cells, narrow, narrow.drop(columns=details or _costs(narrow), errors="ignore")):
        if max(map(len, _laid_out(shown, _UNLIMITED).splitlines())) <= width:
            break
    return _laid_out(shown, width)


def _costs(cells: pd.DataFrame) -> list[str]:
    """The columns that a narrow terminal leaves to the report."""
    after = cells.loc[:, "Behind the best":] if "Behind the best" in cells else ()
    return [name for name in after if name.startswith(("Loss paid", "Regret", "Deployments"))]


def _details(env: EnvEntry) -> list[str]:
    """The same for an env with a wording, which keeps the final and the extra reward."""
    scores = [heading(env, "mean_loss"), heading(env, "deployments")]
    return [*scores, "Mean", "Worst seed", "Behind the best"] if "wording" in env else []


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
