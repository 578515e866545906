"""A stored study, read back."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from perfenv.study.manifest import AgentEntry, EnvEntry, Json
from perfenv.study.scores import METRIC, SCORES, ranking_score
from perfenv.study.statistics import ranking
from perfenv.study.store import Store

AGENT = ["env", "variant", "agent"]
RUN = [*AGENT, "seed"]
_OF_A_RANKING = ("rank", "behind", "beaten", "scoring", "runs", "failed", "unscored", "infinite")
_FIGURE_SUFFIX = re.compile("_(low|high|mean|worst|margin)$")
_FIRST_COLUMNS = [*AGENT, "kind", "seed", "samples"]


class Study:
    """The study in `folder`. `print(study)` shows its ranking.

    Attributes:
        frame: `results.csv`, with one row for each checkpoint of each run. A run that failed
            keeps all its rows, with its status in each and no figures after the failure.
        manifest: `study.json`.
        rank_by: The score that ranks the agents: by default, the one that it was run with.
    """

    def __init__(self, folder: str | os.PathLike[str], rank_by: str | None = None) -> None:
        self.folder = Path(folder)
        store = Store(folder)
        self.manifest = store.manifest()
        self.rank_by = ranking_score(rank_by or self.manifest["settings"]["rank_by"]).column
        self._envs = {(env["env"], env["variant"]): env for env in self.manifest["envs"]}
        self._records = [
            (entry, [_read(store, key) for key in entry["runs"]])
            for entry in self.manifest["entries"]
        ]
        frame = pd.concat([self._rows(*pair) for pair in self._records], ignore_index=True)
        self._swept = self._swept_columns(taken={*frame, *_OF_A_RANKING})
        self.frame = frame.join(self._swept, on=AGENT)

    @property
    def ranking(self) -> pd.DataFrame:
        """The final results, with one row for each agent on each env, best first.

        A score such as `risk` is the median over seeds. Its 95% range is from `risk_low` to
        `risk_high`, and `risk_margin` is the wider side of that. `risk_mean` is the mean over
        seeds, and `risk_worst` the highest.
        """
        tables = [ranking(rows, self.rank_by, env) for env, rows in self.by_env()]
        table = pd.concat(tables, ignore_index=True)
        return table.join(self._swept, on=AGENT)

    @property
    def thetas(self) -> pd.DataFrame:
        """The final recommendation of each finished run of a model."""
        rows = [
            (*run, np.array(record["theta"]))
            for run, record in self._runs()
            if record["status"] == "ok" and record["theta"] is not None
        ]
        return pd.DataFrame(rows, columns=[*RUN, "theta"])

    @property
    def recommendations(self) -> pd.DataFrame:
        """`thetas.csv`: θ at each checkpoint of each run of a model, as `theta_0` and so on."""
        runs, thetas = [], []
        for run, record in self._runs():
            marks = self.manifest["checkpoints"][: len(record.get("risk", ()))]
            own = record.get("thetas")
            if own is None:  # format 1 kept only the last
                own = [record["theta"]] if record.get("theta") and record["status"] == "ok" else []
            runs += [(*run, mark) for mark in marks[len(marks) - len(own) :]]
            thetas += [np.ravel(theta) for theta in own]
        padded = np.full((len(thetas), max(map(len, thetas), default=0)), np.nan)
        for row, theta in zip(padded, thetas, strict=True):
            row[: len(theta)] = theta
        frame = pd.DataFrame(runs, columns=[*RUN, "samples"])
        return frame.join(pd.DataFrame(padded).add_prefix("theta_"))

    @property
    def failures(self) -> pd.DataFrame:
        """One row for each run that did not finish."""
        columns = [*RUN, "status", "error"]
        return self.frame.loc[self.frame.status != "ok", columns].drop_duplicates()

    @property
    def stalls(self) -> pd.DataFrame:
        """One row for each run whose agent never left its start, with the `reason`."""
        rows = [(*run, record["stalled"]) for run, record in self._runs() if record.get("stalled")]
        return pd.DataFrame(rows, columns=[*RUN, "reason"])

    @property
    def unscored(self) -> pd.DataFrame:
        """One row for each finished run whose final risk was withheld, with the `reason`."""
        rows = [
            (*run, record["unscored"])
            for run, record in self._runs()
            if record["status"] == "ok" and record.get("unscored")
        ]
        return pd.DataFrame(rows, columns=[*RUN, "reason"])

    @property
    def times(self) -> pd.DataFrame:
        """The CPU `seconds` of each run, without its scoring. Unlike the rest, they vary."""
        rows = [(*run, record.get("seconds", math.nan)) for run, record in self._runs()]
        return pd.DataFrame(rows, columns=[*RUN, "seconds"])

    def by_env(self) -> list[tuple[EnvEntry, pd.DataFrame]]:
        """Each env's entry in the manifest, with its rows."""
        groups = dict(list(self.frame.groupby(["env", "variant"])))
        return [(env, groups[place]) for place, env in self._envs.items()]

    def _runs(self) -> Iterator[tuple[tuple[str, str, str, int], dict[str, Json]]]:
        for entry, records in self._records:
            for seed, record in enumerate(records):
                yield (entry["env"], entry["variant"], entry["agent"], seed), record

    def _rows(self, entry: AgentEntry, records: list[dict[str, Json]]) -> pd.DataFrame:
        marks = self.manifest["checkpoints"]

        def column(name: str, tables: list[dict[str, Json]]) -> np.ndarray:
            padded = [table.get(name, []) + [math.nan] * len(marks) for table in tables]
            return np.ravel([own[: len(marks)] for own in padded])

        labels = entry["env"], entry["variant"], entry["agent"], entry["kind"]
        places = [(*labels, seed, mark) for seed in range(len(records)) for mark in marks]
        rows = pd.DataFrame(places, columns=_FIRST_COLUMNS)
        for score in SCORES:
            if score.derive is not None:
                rows[score.column] = score.derive(rows, self._envs[labels[:2]])
            else:
                values = column(score.column, records)
                rows[score.column] = pd.Series(values, dtype="Int64" if score.is_count else float)
        # The columns of the first release keep their places, and later ones follow.
        for name in ("error", "status"):
            texts = [record[name] for record in records for _ in marks]
            rows.insert(list(rows).index("deployments") + 1, name, texts)
        metrics = [record.get("metrics", {}) for record in records]
        for name in dict.fromkeys(name for own in metrics for name in own):
            rows[METRIC + name] = column(name, metrics)
        return rows

    def _swept_columns(self, taken: set[str]) -> pd.DataFrame:
        """The swept values of each agent on each env, each under its own name if that is free."""
        entries = self.manifest["entries"]
        index = pd.MultiIndex.from_tuples([(e["env"], e["variant"], e["agent"]) for e in entries])
        fields = [self._envs[entry["env"], entry["variant"]]["point"] for entry in entries]
        columns: dict[str, list[Json]] = {}
        for prefix, points in (("field_", fields), ("setting_", [e["point"] for e in entries])):
            for name in dict.fromkeys(name for point in points for name in point):
                clashes = (
                    name in {*taken, *columns}
                    or _FIGURE_SUFFIX.sub("", name) in taken
                    or name.startswith(METRIC)
                )
                values = [point.get(name) for point in points]
                columns[prefix * clashes + name] = [
                    str(value) if isinstance(value, list | dict) else value for value in values
                ]
        return pd.DataFrame(columns, index)

    def __str__(self) -> str:
        from perfenv.study.report.text import summary  # the report is built on this class

        return summary(self)

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})\n{self}"


def at_place(place: tuple[str, str], frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of one env and variant."""
    return frame[(frame.env == place[0]) & (frame.variant == place[1])]


def _read(store: Store, key: str) -> dict[str, Json]:
    try:
        return store.read(key)
    except ValueError as cause:
        return {"status": "missing", "error": f"{cause}: repeat the command that began the study"}
