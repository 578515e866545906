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
from perfenv.study.manifest import Json, Manifest

FORMAT = 1
_DRAWN = (
    "results.csv",
    "report.html",
    "figures/[0-9]*-*.p[nd][gf]",
    "tables/[0-9]*-*.md",
    "tables/[0-9]*-*.tex",
)


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._manifest = self.folder / "study.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Take the folder for this command. The system frees it however the command ends."""
        if self._manifest.exists():
            self.manifest()
        elif self.folder.is_file() or self._drawn():
            raise ValueError(
                f"{self.folder} holds files that are not a study's: choose another out"
            )
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock", timeout=0)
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
            manifest = json.loads(self._manifest.read_bytes())
            version = int(manifest["format"])
        except (FileNotFoundError, NotADirectoryError):
            raise ValueError(
                f"{self.folder} is not a study's folder: it has no study.json"
            ) from None
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{self._manifest} is damaged, or not perfenv's") from None
        if version > FORMAT:
            raise ValueError(
                f"{self.folder} has format version {version}, and this release reads up to "
                f"{FORMAT}: upgrade perfenv"
            )
        return manifest

    def begin(self, manifest: Manifest) -> None:
        """Make this the folder's study, and remove what was drawn from an earlier one."""
        for path in self._drawn():
            path.unlink()
        write_atomically(self._manifest, json.dumps(manifest, indent=1))

    def record(self, key: str) -> dict[str, Json] | None:
        """A stored run. A damaged one counts as missing, and is run again."""
        try:
            return json.loads(self._path(key).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def has(self, key: str) -> bool:
        record = self.record(key)
        return record is not None and not record.get("retry")

    def add(self, key: str, record: dict[str, Json]) -> None:
        write_atomically(self._path(key), json.dumps(record))

    def _drawn(self) -> list[Path]:
        return [path for pattern in _DRAWN for path in self.folder.glob(pattern)]

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"
