"""Final scores against whatever a study swept."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator

import pandas as pd

from perfenv.study.manifest import EnvEntry, Json
from perfenv.study.report.rewards import noun, shown_ranking
from perfenv.study.report.tables import figures, stacked
from perfenv.study.results import Study
from perfenv.study.statistics import ranked_column
from perfenv.study.variants import title


@dataclasses.dataclass(frozen=True)
class Sweep:
    heading: str
    score: str
    env: EnvEntry
    table: pd.DataFrame
    """Rows of rankings. `agent` names a line, and `point` holds the values swept along it."""

    @classmethod
    def of_fields(cls, variants: list[tuple[EnvEntry, pd.DataFrame]], rank_by: str) -> "Sweep":
        tables = [
            _with_points(shown_ranking(rows, rank_by, env), env["point"]) for env, rows in variants
        ]
        score, first = _score([rows for _, rows in variants], rank_by), variants[0][0]
        return cls(first["env"], score, first, pd.concat(tables, ignore_index=True))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for point in self.table.point for name in point))

    @property
    def caption(self) -> str:
        name = "final " * ("wording" not in self.env) + noun(self.env, self.score)
        return name + " (−return)" * (self.env["objective"] == "return")

    @property
    def positions(self) -> list[float] | None:
        """Where each row lies along the first swept name, if a line through them means anything."""
        values = [point.get(self.names[0]) for point in self.table.point]
        if not all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in values):
            return None
        return values if len(set(values)) == len(set(map(str, self.table.point))) else None

    def cells(self) -> pd.DataFrame:
        """Each agent's median, mean and worst seed, with a column for each point."""
        parts = ["median", "mean", "worst"] if self.table.runs.max() > 1 else ["median"]
        return stacked({part: self._block(part) for part in parts})

    def _block(self, part: str) -> pd.DataFrame:
        table = self.table.assign(
            cell=figures(self.table, self.score, part),
            point=[", ".join(f"{k}={v}" for k, v in point.items()) for point in self.table.point],
        )
        for fault in ("unscored", "failed") if part == "median" else ():
            table.loc[table[fault] > 0, "cell"] = table[fault].astype(str) + f" {fault}"
        cells = table.pivot(index="agent", columns="point", values="cell")
        cells = cells.loc[table.agent.unique(), table.point.unique()].fillna("-")
        return cells.rename_axis(columns=None)


def sweeps_of(study: Study) -> Iterator[Sweep]:
    """One for each env with swept fields, and one for each setting swept on each env."""
    by_env = study.by_env()
    swept = [(env, rows) for env, rows in by_env if env["point"]]
    for _, group in itertools.groupby(swept, lambda own: (own[0]["env"], list(own[0]["point"]))):
        if len(variants := list(group)) > 1:
            yield Sweep.of_fields(variants, study.rank_by)
    for env, rows in by_env:
        place = env["env"], env["variant"]
        entries = [e for e in study.manifest["entries"] if (e["env"], e["variant"]) == place]
        for names in dict.fromkeys(tuple(entry["point"]) for entry in entries if entry["point"]):
            own = [entry for entry in entries if tuple(entry["point"]) == names]
            table = shown_ranking(rows, study.rank_by, env).set_index("agent")
            lines = table.loc[[entry["agent"] for entry in own]].reset_index()
            lines = lines.assign(agent=[e["family"] for e in own], point=[e["point"] for e in own])
            if len(own) > 1:
                yield Sweep(title(*place), _score([rows], study.rank_by), env, lines)


def _with_points(table: pd.DataFrame, point: dict[str, Json]) -> pd.DataFrame:
    return table.assign(point=[point] * len(table))


def _score(envs: list[pd.DataFrame], rank_by: str) -> str:
    """Risks under different fields compare only as excesses, so those serve where all are known."""
    wanted = "excess_risk" if rank_by == "risk" else rank_by
    finished = [rows for rows in envs if rows.risk.notna().any()]
    unknown = [rows for rows in finished if ranked_column(rows, wanted) != wanted]
    return ranked_column(unknown[0], wanted) if unknown else wanted
