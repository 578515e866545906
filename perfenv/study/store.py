"""A study's folder: `study.json` says which runs make it up, and `runs/` holds one file for each.

A run's file is named by a digest of its settings, so results of other settings are never read,
and are still there if those settings come back.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from perfenv.core.files import write_atomically
from perfenv.study.manifest import FORMAT, Json, Manifest, upgraded

# What every run's file holds, by its format. Other scores may be absent, and are then unknown.
_CURVES = ("risk", "risk_se", "grad_norm_sq", "mean_loss", "deployments")
_FIELDS: dict[int, tuple[str, ...]] = {1: ("status", "error", "theta", *_CURVES)}
_FIELDS[2] = (*_FIELDS[1], "thetas", "metrics", "stalled", "seconds")
_FIELDS[3] = (*_FIELDS[2], "unscored", "files", "folder", "libraries")


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._manifest = self.folder / "study.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Take the folder for this command. The system frees it however the command ends."""
        lock_file = self.folder / ".lock"  # locking empties it
        if self._manifest.exists():
            self.manifest()
        elif self.folder.is_file() or (lock_file.exists() and lock_file.stat().st_size):
            raise ValueError(
                f"{self.folder} holds files that are not a study's: choose another out"
            )
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"another command is using {self.folder}: wait for it, or choose another out"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def manifest(self) -> Manifest:
        try:
            stored = json.loads(self._manifest.read_bytes())
            if (version := int(stored["format"])) <= FORMAT:
                return upgraded(stored)
        except (FileNotFoundError, NotADirectoryError):
            raise ValueError(
                f"{self.folder} is not a study's folder: it has no study.json"
            ) from None
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self._manifest} is damaged, or not perfenv's: {_fault(error)}"
            ) from None
        raise ValueError(
            f"{self.folder} has format version {version}, and this release reads up to "
            f"{FORMAT}: upgrade perfenv"
        )

    def begin(self, manifest: Manifest) -> None:
        """Make this the folder's study."""
        write_atomically(self._manifest, json.dumps(manifest, indent=1))

    def read(self, key: str) -> dict[str, Json]:
        """A stored run, or a `ValueError` that says why there is none."""
        if (record := self._load(key)).get("outdated"):
            raise ValueError("run on data or libraries that have since changed")
        return record

    def finished(self, key: str) -> dict[str, Json] | None:
        """A stored run, unless it is damaged or the system failed it, and so must be run again."""
        try:
            record = self._load(key)
        except ValueError:
            return None
        return None if record.get("retry") else record

    def has(self, key: str) -> bool:
        return self.finished(key) is not None

    def add(self, key: str, record: dict[str, Json]) -> None:
        write_atomically(self._path(key), json.dumps({"format": FORMAT, **record}))

    def mark(self, key: str, outdated: bool) -> None:
        """An outdated run is not reported, but is kept in case its inputs come back."""
        self.add(key, self._load(key) | {"outdated": outdated})

    def _load(self, key: str) -> dict[str, Json]:
        try:
            record = json.loads(self._path(key).read_bytes())
            _require_whole(record)
        except FileNotFoundError:
            raise ValueError("not run yet") from None
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{self._path(key)} is damaged ({_fault(error)})") from None
        return record

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"


def _require_whole(record: Json) -> None:
    if not isinstance(record, dict):
        raise TypeError("it is not a table")
    for name in _FIELDS[record.get("format", 1)]:
        if name not in record:
            raise KeyError(name)
    if len({len([float(value) for value in record[name]]) for name in _CURVES}) > 1:
        raise ValueError("its scores differ in length")


def _fault(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)
