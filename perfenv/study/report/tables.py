"""Tables for people: as cells of text, and as Markdown and LaTeX. Labels stay text."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from perfenv.core.wording import amount
from perfenv.study.env_results import EnvResults
from perfenv.study.report.digits import column, plain
from perfenv.study.scores import METRIC, RANKS_LIKE
from perfenv.study.statistics import metric_columns, over_seeds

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
_FIGURES = re.compile(r"[−\d.e+\- ±\[\],∞]+")
TEXT_COLUMNS = (
    "Agent",
    "Env",
    "Kind",
    "Name",
    "Over seeds",
    "Problem",
    "Paper",
    "Measured",
    "Verdict",
)


def ranking_cells(results: EnvResults, compact: bool = False) -> pd.DataFrame:
    """The ranked table of one env, as text. Columns that would say nothing are left out.

    If `compact`, a measured score gives way to the one derived from it, and only the ranked score
    keeps its range. A table in a problem's own words has no such form.
    """
    table, compact = results.shown, compact and not results.words
    cells = {"Rank": list(map(_whole, table["rank"])), "Agent": list(table.agent)}
    if (table.kind != "model").any():
        cells["Kind"] = list(table.kind)
    for measured, derived in (("risk", "excess_risk"), ("mean_loss", "regret")):
        has_derived = derived == "regret" if results.words else results.rows[derived].count() > 0
        if has_derived and not compact:
            cells[results.heading(measured)] = plain(table[measured])
        name, ranks = derived if has_derived else measured, RANKS_LIKE[results.score] == measured
        cells[results.heading(name)] = [
            text.partition(" [")[0] if compact and not ranks else text
            for text in figures(table, name)
        ]
        if ranks and table.runs.max() > 1:
            cells["Mean"] = figures(table, name, "mean")
            cells["Worst seed"] = figures(table, name, "worst")
        if ranks:
            behind = figures(table, "behind")
            cells["Behind the best"] = (
                ["best", *behind[1:]] if pd.notna(table.behind[0]) else behind
            )
    cells[results.heading("deployments")] = list(map(_whole, table.deployments))
    if table.scoring_margin.notna().any():
        cells["Scoring error"] = ["-" if pd.isna(m) else f"± {m:.2g}" for m in table.scoring_margin]
    for title, counts in (("Failed", table.failed), ("Unscored", table.unscored)):
        if counts.any():
            cells[title] = [f"{bad} of {n}" for bad, n in zip(counts, table.runs, strict=True)]
    return pd.DataFrame(cells)


def metric_cells(results: EnvResults) -> pd.DataFrame:
    """Each agent's final metrics beside its risk."""
    table, names = results.shown, metric_columns(results.rows)
    parts = ["median", "mean"] if table.runs.max() > 1 else ["median"]
    headings = [results.heading("risk"), *(name.removeprefix(METRIC) for name in names)]
    columns = {part: [figures(table, name, part) for name in ["risk", *names]] for part in parts}
    return stacked({k: pd.DataFrame(own, headings, table.agent).T for k, own in columns.items()})


def theta_cells(results: EnvResults) -> pd.DataFrame:
    """A row for each named coordinate: its start, each model's final value, and the optimum."""
    env, rows, recommendations = results.env, results.rows, results.recommendations
    words, optimum = env["wording"], env["phases"][-1]["optimum"]
    headings = ["Name", f"Old {words['theta']}"]
    columns = [words["names"], list(map(amount, env["start"]["theta"]))]
    final = recommendations[recommendations.samples == rows.samples.max()]
    for agent, own in final.groupby("agent", sort=False):
        by_seed = own.set_index("seed").filter(like="theta_").reindex(rows.seed.unique())
        medians = over_seeds(env, by_seed.T[: len(words["names"])])
        headings.append(str(agent))
        columns.append([_amounts(*row) for row in medians[["median", "low", "high"]].to_numpy()])
    if optimum:
        headings.append(f"Best {words['theta']}")
        columns.append(list(map(amount, np.ravel(optimum))))
    return pd.DataFrame(zip(*columns, strict=True), columns=headings)


def _amounts(median: float, low: float, high: float) -> str:
    ends = f" [{amount(low)}, {amount(high)}]" * (amount(low) != amount(high))
    return "-" if pd.isna(median) else amount(median) + ends


def stacked(blocks: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Tables with a row for each agent, by the figure over seeds that each gives, as one."""
    if len(blocks) == 1:
        return blocks["median"].rename_axis("Agent").reset_index(allow_duplicates=True)
    lines = [
        [agent if part == "median" else "", part, *block.loc[agent]]
        for agent in blocks["median"].index
        for part, block in blocks.items()
    ]
    return pd.DataFrame(lines, columns=["Agent", "Over seeds", *blocks["median"].columns])


def figures(table: pd.DataFrame, name: str, part: str = "median") -> list[str]:
    """One score of a ranking, as text: its median and range, or its "mean" or "worst"."""
    if part != "median":
        return plain(table[f"{name}_{part}"])
    return column(table[name], table[f"{name}_low"], table[f"{name}_high"])


def _whole(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:,.0f}"


def markdown(cells: pd.DataFrame) -> str:
    def line(row: Iterable[object]) -> str:
        return f"| {' | '.join(map(_markdown_cell, row))} |\n"

    rule = "".join("|---" if name in TEXT_COLUMNS else "|--:" for name in cells) + "|\n"
    return line(cells.columns) + rule + "".join(map(line, cells.to_numpy()))


def latex(cells: pd.DataFrame) -> str:
    """A `tabular` that needs only the package booktabs."""
    columns = "".join("l" if name in TEXT_COLUMNS else "r" for name in cells)
    escaped = cells.map(_latex_cell).rename(columns=_latex_cell)
    return escaped.to_latex(index=False, escape=False, column_format=columns)


def _markdown_cell(cell: object) -> str:
    text = _one_line(cell)
    return text if _FIGURES.fullmatch(text) else re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def _latex_cell(cell: object) -> str:
    text = "".join(map(_latex_letter, _one_line(cell)))
    if _FIGURES.fullmatch(str(cell)):
        text = text.replace(" {[}", " [")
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
