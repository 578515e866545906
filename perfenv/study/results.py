"""A stored study, read back."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfenv.study.manifest import AgentEntry, EnvEntry
from perfenv.study.scores import SCORES
from perfenv.study.statistics import ranking
from perfenv.study.store import Store

_MISSING = {"status": "missing", "error": "not run yet: repeat the command that began the study"}


class Study:
    """The study in `folder`.

    Attributes:
        frame: `results.csv`, with one row for each checkpoint of each run. A run that failed
            keeps all its rows, with its status in each and no figures after the failure.
        manifest: `study.json`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._store = Store(folder)
        self.manifest = self._store.manifest()
        self.frame = pd.concat(map(self._rows, self.manifest["entries"]), ignore_index=True)

    @property
    def ranking(self) -> pd.DataFrame:
        """The final results, with one row for each agent on each env, best first."""
        groups = self.frame.groupby(["env", "variant"], sort=False)
        return pd.concat([ranking(rows) for _, rows in groups], ignore_index=True)

    @property
    def thetas(self) -> pd.DataFrame:
        """The final recommendation of each finished run of a model."""
        rows = [
            (entry["env"], entry["variant"], entry["agent"], seed, np.array(record["theta"]))
            for entry in self.manifest["entries"]
            for seed, record in enumerate(map(self._store.record, entry["runs"]))
            if record and record["status"] == "ok" and record["theta"] is not None
        ]
        return pd.DataFrame(rows, columns=["env", "variant", "agent", "seed", "theta"])

    @property
    def failures(self) -> pd.DataFrame:
        """One row for each run that did not finish."""
        columns = ["env", "variant", "agent", "seed", "status", "error"]
        return self.frame.loc[self.frame.status != "ok", columns].drop_duplicates()

    def by_env(self) -> list[tuple[EnvEntry, pd.DataFrame]]:
        """Each env's entry in the manifest, with its rows."""
        groups = dict(list(self.frame.groupby(["env", "variant"])))
        return [(env, groups[env["env"], env["variant"]]) for env in self.manifest["envs"]]

    def _rows(self, entry: AgentEntry) -> pd.DataFrame:
        marks = self.manifest["checkpoints"]
        records: list[Any] = [self._store.record(key) or _MISSING for key in entry["runs"]]
        place = entry["env"], entry["variant"]
        env = next(env for env in self.manifest["envs"] if (env["env"], env["variant"]) == place)
        rows = pd.DataFrame(
            {
                "env": entry["env"],
                "variant": entry["variant"],
                "agent": entry["agent"],
                "kind": entry["kind"],
                "seed": np.arange(len(records)).repeat(len(marks)),
                "samples": np.tile(marks, len(records)),
            }
        )
        for score in SCORES:
            if score.derive is not None:
                rows[score.column] = score.derive(rows, env)
                continue
            padded = [own.get(score.column, []) + [math.nan] * len(marks) for own in records]
            values = np.ravel([own[: len(marks)] for own in padded])
            rows[score.column] = pd.Series(values, dtype="Int64" if score.is_count else float)
        for name in ("status", "error"):
            rows[name] = [record[name] for record in records for _ in marks]
        return rows

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})\n{self.ranking.to_string(index=False)}"
