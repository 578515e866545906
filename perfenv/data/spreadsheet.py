"""Tables as people save them: CSV of any dialect or an Excel workbook, with rows that are not data.

Credit tables and sales logs are both read here.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from perfenv.core.arguments import unknown
from perfenv.core.files import FilePath
from perfenv.data.cells import decimal_mark, is_number, numbers, where

__all__ = ["Table", "column_key", "is_total", "numbers", "read_csv", "read_table", "where"]

MAX_ROWS = 10_000_000
MAX_BYTES = 2 * 2**30
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_HEADER_CHARACTERS = 100_000
_MAX_FOOTER_LINES = 10
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "-", "–"]
_TOTAL = (
    r"(?i:((grand|sub)[ -]?)?(total[es]?|totaal|sum(me|a)?|gesamt(summe|ergebnis)?|average|mean)"
    r"( g[eé]n[eé]ral)?)"
)


class Table(NamedTuple):
    cells: pd.DataFrame
    """Under the header's names, and indexed by the line of the file."""
    decimal: str | None
    """The decimal mark, if the table shows it."""


def column_key(name: object) -> str:
    """What is left of a column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", str(name).casefold())


def positions(name: object, header: Sequence[object]) -> list[int]:
    """Which columns are called `name`. Failing any, those that add a unit, as in "Price (€)"."""
    for names in (header, [re.sub(r"[(\[].*[)\]]\s*$", "", str(own)) for own in header]):
        if found := [i for i, own in enumerate(names) if column_key(own) == column_key(name)]:
            return found
    return []


def is_total(cell: object) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(rf"\s*{_TOTAL}\W*", cell))


def mentions_total(cell: object) -> bool:
    """As in "small Total", which is a subtotal's label, and in some products' names."""
    return isinstance(cell, str) and bool(re.search(rf"\b{_TOTAL}\b", cell))


def read_csv(path: FilePath, known_column: str) -> pd.DataFrame:
    """The table whose header is the first line that names `known_column`, indexed by line."""
    return read_table(path, {"label": known_column}).cells


def read_table(
    path: FilePath, wanted: dict[str, str], *, names: str | None = None, encoding: str | None = None
) -> Table:
    """The table under the first line that has every column in `wanted` (by its role).

    Empty rows, a row of units, repeated headers, totals and footnotes are left out. The column
    `names` holds names, so no word in it is taken for a missing value or for the label of a total.
    """
    file = Path(path)
    if not file.is_file():
        raise ValueError(f"there is no file {path}")
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES >> 30} GiB: keep fewer rows or columns")
    if file.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a kind of workbook that cannot be read: save it as .xlsx")
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        cells, usual_mark = _workbook(file, wanted), None
    else:
        cells, usual_mark = _delimited(file, wanted, names, encoding)
    name_columns = [] if names is None else positions(names, list(cells))
    others = [i for i in range(cells.shape[1]) if i not in name_columns]
    for position in range(cells.shape[1]):
        blanks = _MISSING if position in others else [""]
        cells.isetitem(position, _stripped(cells.iloc[:, position], blanks))
    cells = _data_rows(cells.dropna(how="all"), others)
    return Table(cells, decimal_mark(cells.iloc[:, i] for i in others) or usual_mark)


def _delimited(
    path: Path, wanted: dict[str, str], name_column: str | None, encoding: str | None
) -> tuple[pd.DataFrame, str | None]:
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except UnicodeError:
        expected = "UTF-8" if encoding in (None, "utf-8-sig") else encoding
        option = ", or give --encoding, such as cp1252 or utf-16" if encoding else ""
        raise ValueError(f"{path} is not {expected} text: save it as 'CSV UTF-8'{option}") from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}: try cp1252 or utf-16") from None
    if text.count("\n") > MAX_ROWS + _MAX_TITLE_LINES:
        raise ValueError(f"{path} has more than {MAX_ROWS:,} rows: keep fewer")
    *top, _ = f"{text}\n".split("\n", _MAX_TITLE_LINES)
    splits = [(line, delimiter) for line in range(len(top)) for delimiter in _DELIMITERS]
    found, header = _find_header(path, (_split(top[i], mark) for i, mark in splits), wanted)
    line, delimiter = splits[found][0] + 1, splits[found][1]
    body = "\n" * line + text[sum(len(above) + 1 for above in top[:line]) :]
    # Only between bare commas is 20.000 surely twenty. And a name such as 007 must stay as it is.
    plain = delimiter == "," and '"' not in body and name_column is None

    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        try:
            table = pd.read_csv(
                io.StringIO(body),
                sep=delimiter,
                skiprows=line,
                names=range(len(header) + 1),  # one spare, to see rows that are too long
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=plain,
                na_values=[""],
                dtype=None if plain else object,
                low_memory=False,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(f"{path} has rows that do not fit its header: {error}") from None
    table.index = pd.RangeIndex(line + 1, line + 1 + len(table), name="line")
    if (too_long := table.pop(len(header)).notna()).any():
        raise ValueError(
            f"{path}, {where(too_long)}, has more cells than the header's {len(header)}"
        )
    return table.set_axis(header, axis=1), "." if delimiter == "," else None


def _split(line: str, delimiter: str) -> list[str]:
    cells = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(cells)]


def _workbook(path: Path, wanted: dict[str, str]) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, ValueError) as error:
        raise ValueError(f"{path} is not an Excel workbook that can be read: {error}") from None
    tables, faults = {}, []
    for title, sheet in sheets.items():
        sheet = sheet.where(sheet.notna(), "#ERROR!")  # an empty cell is "", and an error NaN
        top = sheet.head(_MAX_TITLE_LINES).to_numpy()
        try:
            row, header = _find_header(path, ([str(c).strip() for c in own] for own in top), wanted)
        except ValueError as fault:
            faults.append(fault)
            continue
        sheet.index = pd.RangeIndex(1, len(sheet) + 1, name="line")
        tables[title] = sheet.iloc[row + 1 :].set_axis(header, axis=1)
    if not tables:
        raise faults[0]
    if len(tables) > 1:
        raise ValueError(f"{path} has such a table on each of the sheets {list(tables)}: keep one")
    return tables.popitem()[1]


def _find_header(
    path: Path, rows: Iterable[list[str]], wanted: dict[str, str]
) -> tuple[int, list[str]]:
    """The first row with every wanted name. Failing that, what the likeliest row lacks."""
    likeliest, best = [], (0, 1)
    for number, row in enumerate(rows):
        score = sum(bool(positions(name, row)) for name in wanted.values()), sum(map(bool, row))
        if score[1] > 1 and score[0] == len(wanted):
            return number, row
        if score[1] > 1 and score > best:
            likeliest, best = row, score
    if not likeliest:
        raise ValueError(
            f"{path} must have a header row, with commas, semicolons, tabs or | between names"
        )
    role, name = next(pair for pair in wanted.items() if not positions(pair[1], likeliest))
    raise unknown(f"column in {role}:", name, likeliest)


def _stripped(column: pd.Series, blanks: list[str]) -> pd.Series:
    """The column with no space round its text, and NaN for the `blanks`."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    codes, cells = pd.factorize(column)
    bare = pd.Series([c.strip() if isinstance(c, str) else c for c in cells] + [None], dtype=object)
    return bare.mask(bare.isin(blanks)).take(codes).set_axis(column.index)


def _data_rows(table: pd.DataFrame, others: list[int]) -> pd.DataFrame:
    """`others` are the columns that do not hold names."""
    if len(table) > 1 and _is_row_of_units(table.iloc[0, others], table.iloc[1, others]):
        table = table.iloc[1:]
    skip = (table.iloc[:, others] == table.columns[others]).sum(axis=1) > 1  # the header again
    for position in others:
        column = table.iloc[:, position]
        if not pd.api.types.is_numeric_dtype(column):
            labelled = column.isin(filter(is_total, column.unique()))
            # Among numbers and dates the word is a label. Among words, it is one in the last row.
            if labelled.any() and not re.search(r"\d", str(column.iloc[labelled.argmin()])):
                labelled &= (labelled.sum() == 1) & (column.index == column.index[-1])
            skip |= labelled
    for line, row in table.tail(_MAX_FOOTER_LINES).iloc[::-1].iterrows():
        if not (skip[line] or _is_footnote(row.dropna(), len(row))):
            break
        skip[line] = True
    return table[~skip]


def _is_row_of_units(row: pd.Series, below: pd.Series) -> bool:
    """Such as "EUR" and "(1000s)": words throughout, above numbers."""
    cells = [re.sub(r"[(\[].*[)\]]|^[01]/[01]$", "", str(cell)) for cell in row.dropna()]
    wordy = not any(re.search(r"(?<![A-Za-z])\d", cell) for cell in cells)
    return wordy and any(map(is_number, below[row.notna().to_numpy()]))


def _is_footnote(filled: pd.Series, width: int) -> bool:
    """A line of prose under the table."""
    prose = len(filled) == 1 and re.search(r"[^\W\d]{4}\S* +\S|^[#*]", str(filled.iloc[0]))
    return width > 1 and bool(prose)
