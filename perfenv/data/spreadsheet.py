"""Tables as people save them: title rows, empty rows, other delimiters and decimal commas."""

import csv
import io
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfenv.core.arguments import unknown

MAX_ROWS = 10_000_000
MAX_BYTES = 2 * 2**30
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_HEADER_CHARACTERS = 100_000


def column_key(name: Any) -> str:
    """What is left of a column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", str(name).casefold())


def where(flags: pd.Series) -> str:
    """The place of the first true flag: a file's line, or a DataFrame's row."""
    return f"{'line' if flags.index.name == 'line' else 'row'} {flags.index[flags.argmax()]}"


def read_csv(path: str | os.PathLike[str], known_column: str) -> pd.DataFrame:
    """The table whose header is the first line that names `known_column`, indexed by line."""
    if not Path(path).is_file():
        raise ValueError(f"data names a file that does not exist: {path}")
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES >> 30} GiB: keep fewer rows or columns")
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    if text.count("\n") > MAX_ROWS + _MAX_TITLE_LINES:
        raise ValueError(f"{path} has more than {MAX_ROWS:,} rows: keep fewer")
    *top, _ = f"{text}\n".split("\n", _MAX_TITLE_LINES)
    line, delimiter, names = _find_header(top, known_column)
    body = "\n" * line + text[sum(len(above) + 1 for above in top[:line]) :]

    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        try:
            table = pd.read_csv(
                io.StringIO(body),
                sep=delimiter,
                skiprows=line,
                names=range(len(names) + 1),  # one spare, to see rows that are too long
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                # Where semicolons are the custom, 20.000 may well be twenty thousand.
                dtype=None if delimiter == "," else str,
                low_memory=False,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(f"{path} has rows that do not fit its header: {error}") from None
    table.index = pd.RangeIndex(line + 1, line + 1 + len(table), name="line")
    if (too_long := table.pop(len(names)).notna()).any():
        raise ValueError(
            f"{path}, {where(too_long)}, has more cells than the header's {len(names)}"
        )
    return table.set_axis(names, axis=1)


def _find_header(lines: list[str], known_column: str) -> tuple[int, str, list[str]]:
    widest: list[str] = []
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = csv.reader(
                [line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True
            )
            names = [cell.strip() for cell in next(cells)]
            if sum(map(bool, names)) > 1 and column_key(known_column) in map(column_key, names):
                return number, delimiter, names
            widest = max(widest, names, key=len)
    if len(widest) < 2:
        raise ValueError(
            "data must have a header row, with commas, semicolons, tabs or | between names"
        )
    raise unknown("column in label:", known_column, widest)


def numbers(column: pd.Series) -> np.ndarray:
    """The column as finite floats. The error completes the sentence "column 'x' ..."."""
    values = column
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype(str).str.strip().str.replace("−", "-")
        values = pd.to_numeric(_with_decimal_points(text), errors="coerce")
    values = values.astype(float)
    if (odd := ~np.isfinite(values)).any():
        raise ValueError(
            f"has text where a finite number should be, {str(column[odd].iloc[0])!r} at "
            f"{where(odd)}: write plain numbers, with no units or thousands separators, or leave "
            "it out of features"
        )
    return values.to_numpy()


def _with_decimal_points(text: pd.Series) -> pd.Series:
    marks = [mark for mark in ".," if text.str.contains(mark, regex=False).any()]
    if len(marks) != 1:
        return text
    marked = text.str.contains(marks[0], regex=False)
    # If every value has the mark, both readings give the same standardised column.
    if text[marked].str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}").all() and not marked.all():
        raise ValueError(
            f"is ambiguous: in {text[marked].iloc[0]!r} at {where(marked)}, {marks[0]!r} could "
            "mark decimals or thousands. Save it with no thousands separators, or more decimals"
        )
    return text.str.replace(",", ".")
