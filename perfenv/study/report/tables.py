"""Tables for people: as cells of text, and as Markdown, LaTeX and CSV. Labels stay text."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from perfenv.data.output import csv
from perfenv.study.manifest import EnvEntry
from perfenv.study.report.digits import column, with_margin
from perfenv.study.scores import BY_COLUMN, METRIC, SCORES
from perfenv.study.statistics import metric_columns, ranked_column, ranking

__all__ = ["csv", "latex", "markdown", "metric_cells", "ranking_cells", "with_margin"]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, this and * would belong to the \\ before it
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "∞": r"$\infty$",
}
# The Greek capitals that LaTeX names. The others are written as the Latin letters they look like.
_CAPITALS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
TEXT_COLUMNS = ("Agent", "Env", "Kind", "Problem", "Paper", "Measured", "Verdict")


def ranking_cells(env: EnvEntry, rows: pd.DataFrame, rank_by: str = "risk") -> pd.DataFrame:
    """The ranked table of one env, as text. Columns that would say nothing are left out."""
    table, ranked = ranking(rows, rank_by), ranked_column(rows, rank_by)
    cells = {"Rank": list(map(_whole, table["rank"])), "Agent": list(table.agent)}
    if (table.kind != "model").any():
        cells["Kind"] = list(table.kind)
    shown = [s for s in SCORES if s.heading and (s.measure or rows[s.column].notna().any())]
    for score in sorted(shown, key=lambda score: score.is_count):
        heading = f"{score.heading}{' (estimated)' * (score.column == 'risk' and env['estimated'])}"
        counts = map(_whole, table[score.column])
        cells[heading] = list(counts) if score.is_count else figures(table, score.column)
        if score is [own for own in shown if _family(own.column) == _family(ranked)][-1]:
            cells["Behind the best"] = _behind(table)
    if env["estimated"] and table.scoring_margin.notna().any():
        cells["Scoring error"] = ["-" if pd.isna(m) else f"± {m:.2g}" for m in table.scoring_margin]
    if table.failed.any():
        cells["Failed"] = [f"{bad} of {n}" for bad, n in zip(table.failed, table.runs, strict=True)]
    return pd.DataFrame(cells)


def metric_cells(rows: pd.DataFrame, rank_by: str = "risk") -> pd.DataFrame | None:
    """Each agent's final metrics beside its risk, if the env has any."""
    if not (names := metric_columns(rows)):
        return None
    table = ranking(rows, rank_by)
    columns = [list(table.agent), *(figures(table, name) for name in ["risk", *names])]
    headings = ["Agent", "Risk", *(name.removeprefix(METRIC) for name in names)]
    return pd.DataFrame(zip(*columns, strict=True), columns=headings)


def without_repeats(cells: pd.DataFrame) -> pd.DataFrame:
    """To fit a page: a measured score gives way to one that is derived from it."""
    derived = {score.ranks_like for score in SCORES if score.derive and score.heading in cells}
    repeats = {str(score.heading) for score in SCORES if score.column in derived}
    return cells.drop(columns=list(repeats), errors="ignore") if "Rank" in cells else cells


def figures(table: pd.DataFrame, name: str) -> list[str]:
    """One score of a ranking, as text."""
    return column(table[name], table[f"{name}_margin"])


def _family(name: str) -> str:
    """Scores of one family differ by a constant or a factor, and so give one order."""
    return BY_COLUMN[name].ranks_like or name


def _behind(table: pd.DataFrame) -> list[str]:
    cells = figures(table, "behind")
    return ["best", *cells[1:]] if pd.notna(table.behind.iloc[0]) else cells


def _whole(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:,.0f}"


def markdown(cells: pd.DataFrame) -> str:
    def line(row: Iterable[object]) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _one_line(cell)) for cell in row)
        return f"| {' | '.join(texts)} |\n"

    rule = "".join("|---" if name in TEXT_COLUMNS else "|--:" for name in cells) + "|\n"
    return line(cells.columns) + rule + "".join(map(line, cells.to_numpy()))


def latex(cells: pd.DataFrame) -> str:
    """A `tabular` that needs only the package booktabs."""

    def line(row: Iterable[object]) -> str:
        return " & ".join(map(_latex_cell, row)) + " \\\\\n"

    columns = "".join("l" if name in TEXT_COLUMNS else "r" for name in cells)
    head, body = line(cells.columns), "".join(map(line, cells.to_numpy()))
    return (
        f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{head}\\midrule\n{body}\\bottomrule\n"
        "\\end{tabular}\n"
    )


def _latex_cell(cell: object) -> str:
    text = "".join(map(_latex_letter, _one_line(cell)))
    if re.fullmatch(r"[−\d.e+\- ±]+", str(cell)):
        text = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", text)
    return "--" if text == "-" else text


def _latex_letter(character: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if greek and character not in _CAPITALS:  # pdfLaTeX has no Greek in text
        name = greek[2].lower().replace("lamda", "lambda")
        return f"$\\{name if greek[1] == 'SMALL' else name.capitalize()}$"
    return (_LATEX | _CAPITALS).get(character, character)


def _one_line(cell: object) -> str:
    return " ".join(str(cell).split())
