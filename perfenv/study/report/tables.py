"""Tables for people: as cells of text, and as Markdown, LaTeX and CSV. Labels stay text."""

import math
import re
import unicodedata
from typing import Any

import pandas as pd

from perfenv.study.manifest import EnvEntry
from perfenv.study.statistics import ranking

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
}
TEXT_COLUMNS = ("Agent", "Kind", "Problem", "Paper", "Measured", "Verdict")


def ranking_cells(env: EnvEntry, rows: pd.DataFrame) -> pd.DataFrame:
    """The ranked table of one env, as text."""
    estimated = " (estimated)" if env["estimated"] else ""
    table = ranking(rows)
    cells = {
        "Rank": [_whole(rank) for rank in table["rank"]],
        "Agent": table.agent,
        "Kind": table.kind,
    }
    for title, name in (
        (f"Risk{estimated}", "risk"),
        ("Excess", "excess_risk"),
        ("Behind the best", "behind"),
        ("Loss paid", "mean_loss"),
    ):
        if name != "excess_risk" or "optimum" in env["references"]:
            cells[title] = list(map(with_margin, table[name], table[f"{name}_margin"]))
    if table["rank"].notna().any():
        cells["Behind the best"][0] = "best"
    cells["Deployments"] = [_whole(count) for count in table.deployments]
    cells["Failed"] = [
        f"{bad} of {runs}" for bad, runs in zip(table.failed, table.runs, strict=True)
    ]
    return pd.DataFrame(cells)


def with_margin(mean: float, margin: float) -> str:
    """The mean to as many places as two digits of its margin have."""
    if math.isnan(mean):
        return "-"
    if not margin > 1e-9 * abs(mean):
        return f"{mean:.4g}".replace("-", "−")
    places = 1 - math.floor(math.log10(margin))
    if places > 6 or abs(mean) >= 1e9:
        text = f"{mean:.{2 if abs(mean) < 1e3 * margin else 6}g} ± {margin:.2g}"
    else:
        text = f"{mean:.{max(places, 0)}f} ± {margin:.{max(places, 0)}f}"
    return re.sub("^-", "−", text)


def _whole(value: Any) -> str:
    return "-" if pd.isna(value) else f"{value:,.0f}"


def markdown(cells: pd.DataFrame) -> str:
    def line(row: Any) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _one_line(cell)) for cell in row)
        return f"| {' | '.join(texts)} |\n"

    rule = "".join("|---" if name in TEXT_COLUMNS else "|--:" for name in cells) + "|\n"
    return line(cells.columns) + rule + "".join(map(line, cells.to_numpy()))


def latex(cells: pd.DataFrame) -> str:
    def line(row: Any) -> str:
        return " & ".join("".join(map(_latex_letter, _one_line(cell))) for cell in row) + " \\\\\n"

    columns = "".join("l" if name in TEXT_COLUMNS else "r" for name in cells)
    head, body = line(cells.columns), "".join(map(line, cells.to_numpy()))
    return "\\hline\n".join([f"\\begin{{tabular}}{{{columns}}}\n", head, body, "\\end{tabular}\n"])


def _latex_letter(character: str) -> str:
    greek = re.fullmatch(r"GREEK SMALL LETTER (\w+)", unicodedata.name(character, ""))
    if greek and greek[1] != "OMICRON":  # pdfLaTeX has no Greek in text
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return _LATEX.get(character, character)


def _one_line(cell: Any) -> str:
    return " ".join(str(cell).split())


def csv(frame: pd.DataFrame) -> str:
    """An apostrophe goes before any text that a spreadsheet would run as a formula."""
    texts = [name for name in frame if pd.api.types.is_string_dtype(frame[name])]
    guarded = {
        name: frame[name].str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True) for name in texts
    }
    return frame.assign(**guarded).to_csv(index=False, lineterminator="\n")
