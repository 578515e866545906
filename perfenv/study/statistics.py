"""Medians over seeds with distribution-free ranges, and the ranking that rests on them.

A few seeds that end badly put the mean beyond any range drawn from a handful of runs. The median
lies between two order statistics with a known probability, whatever the distribution.
"""

import functools
import math

import numpy as np
import pandas as pd
from scipy.special import bdtr, ndtri

from perfenv.study.manifest import EnvEntry
from perfenv.study.scores import METRIC, SCORES, optimum_error, ranking_score

CONFIDENCE = 0.95
FEWEST_SEEDS = 5
"""Five seeds span their median with probability 94%, and four with only 87.5%."""
ROUNDING = 1e-13
"""A difference below this share of a value is only rounding."""
# The scores whose own error is `risk_se`.
_SIMULATED = ("risk", "excess_risk")
Z = ndtri((1 + CONFIDENCE) / 2)
"""Standard errors to each side of a simulated score."""


@functools.cache
def _left_out(seeds: int) -> int:
    """How many seeds lie beyond each end of the range."""
    tails = bdtr(np.arange(seeds), seeds, 0.5)
    return max(int(np.sum(2 * tails <= 1 - CONFIDENCE)) - 1, 0)


def level(seeds: int) -> float:
    """The least probability with which a range over so many seeds holds the median."""
    return min(CONFIDENCE, 1 - 2.0 ** (1 - seeds))


def interval(by_seed: pd.DataFrame, errors: pd.DataFrame | float = 0.0) -> pd.DataFrame:
    """For each row, its `median`, the range from `low` to `high`, its `mean` and its `worst`.

    `errors` are the standard errors of the values, by which the range widens. They need not be
    independent. A row that lacks any seed has no figures, because the survivors would flatter.
    """
    values = by_seed.to_numpy(dtype=float, na_value=np.nan)
    values = np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, values)
    margins = Z * np.nan_to_num(np.asarray(errors, float))
    seeds = values.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        ordered = np.sort(values)
        figures = {
            "median": ordered[:, (seeds - 1) // 2] / 2 + ordered[:, seeds // 2] / 2,
            "low": np.sort(values - margins)[:, _left_out(seeds)],
            "high": np.sort(values + margins)[:, -1 - _left_out(seeds)],
            "mean": values.mean(axis=1),
            "worst": ordered[:, -1],
        }
    table = pd.DataFrame(figures, by_seed.index)
    return table if seeds >= FEWEST_SEEDS else _without_range(table)


def curve(rows: pd.DataFrame, column: str, env: EnvEntry) -> pd.DataFrame:
    """One agent's `interval` at each checkpoint."""
    by_seed = rows.assign(scoring_error=_errors(rows, column, env)).pivot(
        index="samples", columns="seed", values=[column, "scoring_error"]
    )
    return over_seeds(env, by_seed[column], by_seed["scoring_error"])


def ranked_column(rows: pd.DataFrame, rank_by: str) -> str:
    """The column that orders one env's agents: `rank_by`, unless that is unknown there."""
    return rank_by if rows[rank_by].notna().any() else str(ranking_score(rank_by).ranks_like)


def metric_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith(METRIC) and rows[name].notna().any()]


def ranking(rows: pd.DataFrame, rank_by: str, env: EnvEntry) -> pd.DataFrame:
    """One env's agents by their medians, best first, and then by their means.

    `behind` is the difference to the best, seed by seed, and `beaten` says that `is_beaten` holds.
    An agent with a run that failed or has no score gets no rank, and comes last.
    """
    final = rows[rows.samples == rows.samples.max()]
    table = final.groupby("agent", sort=False)[["env", "variant", "kind"]].first()

    positions = final.assign(at=range(len(final))).pivot(index="agent", columns="seed", values="at")
    grid = positions.loc[table.index].to_numpy()

    def by_seed(values: pd.Series) -> pd.DataFrame:
        return pd.DataFrame(values.to_numpy(float, na_value=np.nan)[grid], table.index)

    status = pd.DataFrame(final.status.to_numpy()[grid], table.index)
    failed = status != "ok"
    shown = [score for score in SCORES if score.heading]
    figures = {
        name: over_seeds(env, by_seed(final[name]).mask(failed), by_seed(_errors(final, name, env)))
        for name in [*(score.column for score in shown), *metric_columns(rows)]
    }
    ranked = ranked_column(rows, rank_by)
    order = figures[ranked][["median", "mean"]].dropna().apply(tuple, axis=1, result_type="reduce")

    # The optimum's risk, and so its error, cancels from a difference.
    measured = str(ranking_score(ranked).ranks_like)
    scores = by_seed(final[ranked]).mask(failed)
    errors = by_seed(_errors(final, measured, env)).fillna(0)
    behind, beaten = scores * math.nan, pd.Series(False, table.index)
    if len(order):
        best = order.sort_values(kind="stable").index[0]
        behind[:] = _differences(scores.to_numpy(), scores.loc[best].to_numpy())
        lost = scores.mask(status.isin(["failed", "diverged"]), math.inf)
        beaten[:] = not env["shared_noise"] and is_beaten(
            lost.to_numpy(),
            lost.loc[best].to_numpy(),
            errors.to_numpy(),
            errors.loc[best].to_numpy(),
        )
        errors = (errors**2 + errors.loc[best] ** 2) ** 0.5
        errors.loc[best] = 0.0
    figures["behind"] = over_seeds(env, behind, errors)

    counts = {score.column for score in shown if score.is_count}
    columns: dict[str, pd.Series] = {}
    for name, own in figures.items():
        columns[name] = own["median"]
        if name not in counts:
            columns |= {f"{name}_{part}": own[part] for part in ("low", "high", "mean", "worst")}
            columns[f"{name}_margin"] = _wider_side(own)
    scoring = Z * by_seed(final.risk_se).mask(failed).median(axis=1, skipna=False)
    columns |= {
        "beaten": beaten,
        "scoring_margin": scoring.where(scoring > 0),
        "runs": pd.Series(failed.shape[1], table.index),
        "failed": failed.sum(axis=1),
        "unscored": (scores.isna() & ~failed).sum(axis=1),
        "infinite": np.isinf(by_seed(final.risk).mask(failed)).sum(axis=1),
    }
    places = order.map(lambda own: 1 + sum(other < own for other in order))
    table.insert(0, "rank", places.reindex(table.index).astype("Int64"))
    table = table.join(pd.DataFrame(columns))
    return table.sort_values(["rank", "failed", "infinite"], kind="stable").reset_index()


def is_beaten(
    rivals: np.ndarray, best: np.ndarray, rival_errors: np.ndarray, best_errors: np.ndarray
) -> np.ndarray:
    """Whether the seeds show that each row of `rivals` is above `best`, at a level of 5%.

    This is the sign test on pairs, two-sided because `best` was picked from the same results. A
    seed counts only where the gap exceeds its scoring error. Five pairs cannot reach 5%, so there
    every seed of the rival must be above every seed of `best`: the permutation test of the two
    samples, which equal agents pass in under 2% of studies. A winner must beat every rival, which
    needs no correction for their number (Berger's intersection-union test).
    """
    seeds = rivals.shape[-1]
    shifts = range(seeds) if level(seeds) < CONFIDENCE else [0]
    clear = [
        _differences(rivals, np.roll(best, shift, -1))
        > Z * np.hypot(rival_errors, np.roll(best_errors, shift, -1))
        for shift in shifts
    ]
    return (np.sum(~np.all(clear, axis=0), axis=-1) <= _left_out(seeds)) & (seeds >= FEWEST_SEEDS)


def _differences(values: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Two infinite scores tie, as do two that differ by rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.isclose(values, best, rtol=ROUNDING, atol=0), 0.0, values - best)


def _errors(rows: pd.DataFrame, column: str, env: EnvEntry) -> pd.Series:
    """The standard error that simulation gives each value of `column`."""
    own = rows.risk_se.fillna(0) if column in _SIMULATED else rows.samples * 0.0
    return np.hypot(own, optimum_error(env, column, rows.samples.to_numpy()))


def over_seeds(
    env: EnvEntry, by_seed: pd.DataFrame, errors: pd.DataFrame | float = 0.0
) -> pd.DataFrame:
    """Seeds that share one noise are not independent draws, so they give no range."""
    figures = interval(by_seed, errors)
    return _without_range(figures) if env["shared_noise"] else figures


def _without_range(figures: pd.DataFrame) -> pd.DataFrame:
    return figures.assign(low=math.nan, high=math.nan)


def _wider_side(figures: pd.DataFrame) -> pd.Series:
    return np.maximum(figures["median"] - figures.low, figures.high - figures["median"])
