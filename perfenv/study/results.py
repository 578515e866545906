"""A stored study, read back."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfenv.study.recording import COLUMNS
from perfenv.study.statistics import ranking
from perfenv.study.store import Store

_MISSING = {"status": "missing", "error": "not run yet: repeat the command that began the study"}
_ORDER = (
    "env variant agent kind seed samples risk risk_se excess_risk grad_norm_sq mean_loss "
    "deployments status error"
)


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

    def by_env(self) -> list[tuple[dict[str, Any], pd.DataFrame]]:
        """Each env's entry in the manifest, with its rows."""
        groups = dict(list(self.frame.groupby(["env", "variant"])))
        return [(env, groups[env["env"], env["variant"]]) for env in self.manifest["envs"]]

    def _rows(self, entry: dict[str, Any]) -> pd.DataFrame:
        marks = self.manifest["checkpoints"]
        records: list[Any] = [self._store.record(key) or _MISSING for key in entry["runs"]]
        columns = {name: entry[name] for name in ("env", "variant", "agent", "kind")}
        columns["seed"] = np.arange(len(records)).repeat(len(marks))
        columns["samples"] = np.tile(marks, len(records))
        for name in COLUMNS:
            padded = [
                (record.get(name, []) + [math.nan] * len(marks))[: len(marks)] for record in records
            ]
            columns[name] = np.ravel(padded)
        for name in ("status", "error"):
            columns[name] = [record[name] for record in records for _ in marks]
        place = entry["env"], entry["variant"]
        env = next(env for env in self.manifest["envs"] if (env["env"], env["variant"]) == place)
        columns["excess_risk"] = columns["risk"] - env["references"].get("optimum", math.nan)
        return pd.DataFrame(columns).astype({"deployments": "Int64"})[_ORDER.split()]

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})\n{self.ranking.to_string(index=False)}"
