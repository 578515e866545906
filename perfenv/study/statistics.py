"""Means and intervals across seeds."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from perfenv.study.scores import METRIC, SCORES, ranking_score

CONFIDENCE = 0.95
_QUANTILE = (1 + CONFIDENCE) / 2
# The scores whose own error is `risk_se`.
_SIMULATED = ("risk", "excess_risk")


def interval(by_seed: pd.DataFrame) -> pd.DataFrame:
    """For each row, the `mean` of its columns and the `margin` of Student's t interval.

    A bootstrap would be far too narrow for a handful of seeds. A row that lacks any seed has
    neither figure, because the mean of the survivors would flatter.
    """
    values = by_seed.to_numpy(dtype=float, na_value=np.nan)
    seeds = values.shape[1]
    margin = np.full(len(values), np.nan)
    with np.errstate(invalid="ignore", over="ignore"):  # an infinite risk has no spread
        if seeds > 1:
            margin = stdtrit(seeds - 1, _QUANTILE) * values.std(axis=1, ddof=1) / np.sqrt(seeds)
        return pd.DataFrame({"mean": values.mean(axis=1), "margin": margin}, by_seed.index)


def curve(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """One agent's `interval` at each checkpoint."""
    by_seed = rows.pivot(index="samples", columns="seed", values=column)
    figures = interval(by_seed)
    if column in _SIMULATED:
        errors = rows.pivot(index="samples", columns="seed", values="risk_se")
        figures["margin"] = np.fmax(figures.margin, _scoring_margin(errors))
    return figures


def ranked_column(rows: pd.DataFrame, rank_by: str) -> str:
    """The column that orders one env's agents: `rank_by`, unless that is unknown there."""
    return rank_by if rows[rank_by].notna().any() else str(ranking_score(rank_by).ranks_like)


def metric_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith(METRIC) and rows[name].notna().any()]


def ranking(rows: pd.DataFrame, rank_by: str = "risk") -> pd.DataFrame:
    """One env's agents, best first. `behind` is the difference to the best, seed by seed.

    An agent with a failed run has no rank and no figures, and comes last.
    """
    final = rows[rows.samples == rows.samples.max()]
    table = final.groupby("agent", sort=False)[["env", "variant", "kind"]].first()
    failed = final.pivot(index="agent", columns="seed", values="status") != "ok"

    def by_seed(column: str) -> pd.DataFrame:
        return final.pivot(index="agent", columns="seed", values=column).mask(failed)

    ranked = ranked_column(rows, rank_by)
    shown = [score for score in SCORES if score.heading]
    names = [*(score.column for score in shown if not score.is_count), *metric_columns(rows)]
    figures = {name: by_seed(name) for name in names}
    means = interval(figures[ranked])["mean"].dropna()
    best = figures[ranked].loc[means.idxmin()] if len(means) else np.nan
    for name, values in (figures | {"behind": figures[ranked] - best}).items():
        table[[name, f"{name}_margin"]] = interval(values)
    table["scoring_margin"] = _scoring_margin(by_seed("risk_se"))
    for name in _SIMULATED:
        table[f"{name}_margin"] = np.fmax(table[f"{name}_margin"], table.scoring_margin)
    for name in (score.column for score in shown if score.is_count):
        table[name] = interval(by_seed(name))["mean"]
    table["runs"] = failed.shape[1]
    table["failed"] = failed.sum(axis=1)
    table["infinite"] = np.isinf(figures["risk"]).sum(axis=1)
    table.insert(0, "rank", table[ranked].rank(method="min").astype("Int64"))
    return table.sort_values([ranked, "failed", "infinite"], kind="stable").reset_index()


def _scoring_margin(errors: pd.DataFrame) -> pd.Series:
    """What the error of simulated scores alone gives a mean. A few seeds can hide it by luck."""
    margin = ndtri(_QUANTILE) * np.sqrt((errors**2).sum(axis=1, skipna=False)) / errors.shape[1]
    return margin.where(margin > 0)
