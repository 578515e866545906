"""Each run's score on one env: the share of the starting excess that it removed."""

import dataclasses
import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

from perfenv.study.env_results import EnvResults
from perfenv.study.scores import RANKS_LIKE, reference_risks
from perfenv.study.starts import stored_start
from perfenv.study.statistics import CONFIDENCE, ROUNDING

LOST = -1.0
"""The most that a lost run scores: as if it had doubled the excess."""


@dataclasses.dataclass
class Shares:
    """A run is lost if it failed, diverged, has an infinite risk or has no score."""

    results: EnvResults
    runs: pd.DataFrame
    """The `agent`, `score` and `lost` of each run that has been done, in order of seed."""
    stand_in: bool
    """Whether the best run stands in for the optimum."""
    relative_error: float
    """The standard error of the starting excess, as a share of it."""
    no_scale: str
    """Why there is no starting excess to take a share of, if there is none."""


def shares_of(results: EnvResults) -> Shares:
    """By the final risk. If agents are ranked by regret, by the mean loss paid while learning."""
    env, rows, column = results.env, results.rows, RANKS_LIKE[results.rank_by]
    samples = rows.samples.max()
    final = rows[(rows.samples == samples) & (rows.status != "missing")]
    losses = final[column].where((final.status == "ok") & np.isfinite(final[column]))
    spans = np.diff([phase["at"] for phase in env["phases"]], append=samples) / samples
    counted, weights = (slice(-1, None), np.ones(1)) if column == "risk" else (slice(None), spans)

    start, start_error = weights @ stored_start(results, counted)
    best = weights @ reference_risks(env, "optimum")[counted]
    best_error = weights @ [phase["optimum_error"] for phase in env["phases"]][counted]
    tail = (1 - CONFIDENCE) / 2
    if (stand_in := math.isnan(best)) and losses.count():
        best, tail = losses.min(), tail / losses.count()  # the best of many is lucky (Bonferroni)
        # A loss paid has no stored error. The steadiest agent's spread shows the env's noise.
        noise = np.nan_to_num(losses.groupby(final.agent).std().min())
        best_error = final.risk_se[losses.idxmin()] if column == "risk" else noise
    excess, error = start - best, math.hypot(start_error, best_error)

    no_scale = ""
    if not math.isfinite(start):
        no_scale = "the start has no finite score"
    elif not excess > max(ndtri(1 - tail) * error, ROUNDING * abs(start)):
        no_scale = "no run improved on the start" if stand_in else "the start is already optimal"
        no_scale += ", as far as the scoring can tell" * (error > 0)
    removed = start - losses
    if column == "mean_loss" and results.words:  # so that a season counts as nobody's gain
        removed = (results.extra_reward[final.index] / samples).where(losses.notna())
    scores = removed / (math.nan if no_scale else excess)
    lost = losses.isna() | np.isinf(scores)
    worst = min(LOST, np.nextafter(scores[~lost].min(), -math.inf))
    runs = pd.DataFrame({"agent": final.agent, "score": scores.mask(lost, worst), "lost": lost})
    return Shares(results, runs, stand_in, math.nan if no_scale else error / excess, no_scale)
