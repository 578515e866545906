"""A run's log: a row for each checkpoint, in a CSV file and in TensorBoard's event files."""

import contextlib
import csv
import itertools
import math
import os
import time
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from perfenv.core.contracts import EpisodicLearner
from perfenv.core.episodes import LossPaid
from perfenv.core.extras import require_extra
from perfenv.core.files import FilePath
from perfenv.engine.drivers import Driver

_TABLE = "progress.csv"  # as Stable-Baselines3 names its own
# One file: those that TensorBoard would name within one second may be read out of order.
_EVENTS = "events.out.tfevents.perfenv"
_FIGURES = ("samples", "recent_loss", "mean_loss", "deployments", "samples_per_second")
# TensorBoard draws a chart for each.
_MOST_COORDINATES = 32

Row = dict[str, float]


def log_folder(log: FilePath) -> Path:
    """Make the folder, or refuse it, before the run has changed anything."""
    if not isinstance(log, str | os.PathLike) or log == "":
        raise ValueError(f"log must be the path of a folder, got {log!r}")
    require_extra("tensorboard", "tensorboard", "log=")
    (folder := Path(log).expanduser()).mkdir(parents=True, exist_ok=True)
    return folder


class Log(contextlib.ExitStack):
    """Goes on with the log that ends where the agent now stands, or else begins another."""

    def __init__(self, folder: Path, driver: Driver) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        super().__init__()
        self._driver, standing = driver, _standing(driver)
        folder, last = _place(folder, standing)
        unlogged = 0 if driver.objective == "return" else standing.get("told", 0)
        self._before = last or {"samples": unlogged, "deployments": 0}
        self._file = self.enter_context((folder / _TABLE).open("a", newline=""))
        self._table = csv.DictWriter(self._file, [*_FIGURES, *standing])
        self._events = RecordWriter(self.enter_context((folder / _EVENTS).open("ab", buffering=0)))
        if not self._file.tell():
            self._table.writeheader()
            opening = Event(wall_time=time.time(), file_version="brain.Event:2")
            self._events.write(opening.SerializeToString())
        self._taken, self._time, self._paid = 0, time.perf_counter(), LossPaid()

    def write(self, taken: int) -> None:
        """Add the row for so many samples of this run, unless it is there."""
        from tensorboard.compat.proto.event_pb2 import Event

        if taken == self._taken:
            return
        driver, now, steps = self._driver, time.perf_counter(), taken - self._taken
        recent = LossPaid(*np.subtract(astuple(driver.paid), astuple(self._paid)).tolist())
        figures = (
            int(self._before["samples"]) + taken,
            recent.mean(driver.objective, steps),
            driver.paid.mean(driver.objective, taken),
            int(self._before["deployments"]) + driver.deployments.count,
            round(steps / (now - self._time), 1),
        )
        self._taken, self._time, self._paid = taken, now, replace(driver.paid)
        self._table.writerow(row := dict(zip(_FIGURES, figures, strict=True)) | _standing(driver))
        self._file.flush()
        event = Event(wall_time=time.time(), step=row.pop("samples"))
        for name, value in row.items():
            if not math.isnan(value):
                event.summary.value.add(
                    tag=name if "/" in name else f"run/{name}", simple_value=value
                )
        self._events.write(event.SerializeToString())


def _standing(driver: Driver) -> Row:
    """Where the agent stands: its θ, and for one of ours the samples or episodes it was told."""
    agent, first = driver.agent, np.ravel(driver.recommendation())[:_MOST_COORDINATES]
    told = getattr(agent, "samples", None) if isinstance(agent, EpisodicLearner) else None
    theta = {f"theta/{index}": float(value) for index, value in enumerate(first)}
    return theta if told is None else {"told": told} | theta


def _place(top: Path, standing: Row) -> tuple[Path, Row]:
    """The folder to write in, and the last row there."""
    for table in (top / _TABLE, *sorted(top.glob(f"run_*/{_TABLE}"))):
        last = _last_row(table)
        if list(last) == [*_FIGURES, *standing] and standing.items() <= last.items():
            return table.parent, last
    for number in itertools.count(1):
        folder = top if number == 1 else top / f"run_{number}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir(exist_ok=True)
            if not any(folder.glob("*tfevents*")):
                (folder / _TABLE).touch(exist_ok=False)  # atomic, as runs may start together
                break
    return folder, {}


def _last_row(table: Path) -> Row:
    """Empty if the file is missing, was cut short, or is another program's."""
    with contextlib.suppress(OSError, ValueError):
        names, *_, last, after = table.read_text().split("\n")
        if not after:
            return dict(zip(names.split(","), map(float, last.split(",")), strict=True))
    return {}
