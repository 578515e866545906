"""The ledger: one SQLite file of facts, to which rows are only ever added."""

import contextlib
import json
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perfenv.core.files import FilePath, replacing

FORMAT = 1
_APPLICATION_ID = 0x50455246  # "PERF", which tells a ledger from any other SQLite file
_WAIT_SECONDS = 60  # for another command to finish
_STAMP = "written TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP"
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE plan (plan TEXT NOT NULL, history TEXT NOT NULL, {_STAMP});
CREATE TABLE proposals (
    period TEXT NOT NULL, item TEXT NOT NULL, price REAL NOT NULL, {_STAMP},
    PRIMARY KEY (period, item)
);
CREATE TABLE sales (
    period TEXT NOT NULL, item TEXT NOT NULL, units REAL NOT NULL, price REAL NOT NULL,
    correction INTEGER NOT NULL, {_STAMP}
);
CREATE TABLE stops (period TEXT NOT NULL, lost REAL, {_STAMP});
"""

Key = tuple[str, str]
"""A period and an item."""


class Sale(NamedTuple):
    units: float
    price: float


class Stop(NamedTuple):
    """By this period, about this much profit had been lost."""

    period: str
    lost: float


class Ledger:
    """The facts, as one transaction sees them. Where rows disagree, the latest holds."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def plan(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The plan's tables, and what a fitted log showed."""
        plan, history = self._connection.execute("SELECT plan, history FROM plan").fetchone()
        return json.loads(plan), json.loads(history)

    def proposals(self) -> dict[Key, float]:
        rows = self._connection.execute("SELECT period, item, price FROM proposals")
        return {(period, item): price for period, item, price in rows}

    def sales(self) -> dict[Key, Sale]:
        query = "SELECT period, item, units, price FROM sales ORDER BY rowid"
        return {(row[0], row[1]): Sale(row[2], row[3]) for row in self._connection.execute(query)}

    def stop(self) -> Stop | None:
        query = "SELECT period, lost FROM stops ORDER BY rowid DESC"
        row = self._connection.execute(query).fetchone()
        return None if row is None or row[1] is None else Stop(*row)

    def add_proposals(self, period: str, prices: dict[str, float]) -> None:
        rows = [(period, *own) for own in prices.items()]
        self._add("proposals (period, item, price) VALUES (?, ?, ?)", rows)

    def add_sales(self, sales: dict[Key, Sale], corrected: Iterable[Key]) -> None:
        corrections = set(corrected)
        rows = [(*key, *sale, key in corrections) for key, sale in sales.items()]
        self._add("sales (period, item, units, price, correction) VALUES (?, ?, ?, ?, ?)", rows)

    def add_stop(self, period: str, lost: float | None) -> None:
        """With None, a correction has shown that the last stop was mistaken."""
        self._add("stops (period, lost) VALUES (?, ?)", [(period, lost)])

    def _add(self, into: str, rows: Sequence[tuple[object, ...]]) -> None:
        self._connection.executemany(f"INSERT INTO {into}", rows)


def create(path: FilePath, plan: dict[str, Any], history: dict[str, Any] | None) -> None:
    """The ledger appears whole or not at all, and never in the place of another file."""
    target = Path(path)
    with contextlib.closing(sqlite3.connect(":memory:")) as memory:
        memory.executescript(_SCHEMA)
        with memory:
            row = json.dumps(plan), json.dumps(history)
            memory.execute("INSERT INTO plan (plan, history) VALUES (?, ?)", row)
        content = memory.serialize()
    taken = FileExistsError(f"{path} exists, and is never overwritten: choose another name")
    if target.exists():
        raise taken
    if Path(f"{target}-journal").exists():  # SQLite would play it back into the new ledger
        raise FileExistsError(f"{path}-journal is left from an earlier ledger: move it away")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with replacing(draft) as file:
            file.write(content)
        os.link(draft, target)  # unlike a rename, this fails if the name was taken meanwhile
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def opened(path: Path, *, to_write: bool = False) -> Iterator[Ledger]:
    """One transaction. A writer takes the lock before it reads, so commands run in turn."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no ledger {path}: make one with `perfenv live start`")
    try:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw", uri=True, timeout=_WAIT_SECONDS, isolation_level=None
        )
        with contextlib.closing(connection):  # closing rolls back what was not committed
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE" if to_write else "BEGIN")
            _require_ours(connection, path)
            yield Ledger(connection)
            connection.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}. This command changed nothing") from None
    except sqlite3.DatabaseError as error:
        raise ValueError(f"{path} is not a ledger, or is damaged: {error}") from None


def _require_ours(connection: sqlite3.Connection, path: Path) -> None:
    (kind,), (version,) = (
        connection.execute(f"PRAGMA {name}").fetchone()
        for name in ("application_id", "user_version")
    )
    if kind != _APPLICATION_ID:
        raise ValueError(f"{path} is not a ledger that `perfenv live start` made")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this perfenv reads format {FORMAT}: upgrade perfenv"
        )
