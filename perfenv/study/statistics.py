"""Means and intervals across seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from perfenv.study.scores import SCORES

CONFIDENCE = 0.95


def interval(by_seed: pd.DataFrame) -> pd.DataFrame:
    """For each row, the `mean` of its columns and the `margin` of Student's t interval.

    A bootstrap would be far too narrow for a handful of seeds. A row that lacks any seed has
    neither figure, because the mean of the survivors would flatter.
    """
    values = by_seed.to_numpy(dtype=float, na_value=np.nan)
    seeds = values.shape[1]
    margin = np.full(len(values), np.nan)
    if seeds > 1:
        margin = (
            stdtrit(seeds - 1, (1 + CONFIDENCE) / 2) * values.std(axis=1, ddof=1) / np.sqrt(seeds)
        )
    return pd.DataFrame({"mean": values.mean(axis=1), "margin": margin}, by_seed.index)


def curve(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """One agent's `interval` at each checkpoint."""
    return interval(rows.pivot(index="samples", columns="seed", values=column))


def ranking(rows: pd.DataFrame) -> pd.DataFrame:
    """One env's agents by final risk. `behind` is the difference to the best, seed by seed.

    An agent with a failed run has no rank and no figures, and comes last.
    """
    final = rows[rows.samples == rows.samples.max()]
    table = final.groupby("agent", sort=False)[["env", "variant", "kind"]].first()

    def by_seed(column: str) -> pd.DataFrame:
        return final.pivot(index="agent", columns="seed", values=column)

    risks = by_seed("risk")
    means = interval(risks)["mean"].dropna()
    shown = [score for score in SCORES if score.heading]
    figures = {score.column: by_seed(score.column) for score in shown if not score.is_count}
    figures["behind"] = risks - (risks.loc[means.idxmin()] if len(means) else np.nan)
    for name, values in figures.items():
        table[[name, f"{name}_margin"]] = interval(values)
    for name in (score.column for score in shown if score.is_count):
        table[name] = interval(by_seed(name))["mean"]
    table["runs"] = risks.shape[1]
    table["failed"] = (by_seed("status") != "ok").sum(axis=1)
    table.insert(0, "rank", table.risk.rank(method="min").astype("Int64"))
    return table.sort_values(["risk", "failed"], kind="stable").reset_index()
