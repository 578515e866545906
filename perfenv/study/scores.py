"""The scores of a run. Each entry of `SCORES` is a column of `results.csv`."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from perfenv.core.arguments import unknown
from perfenv.core.members import Truth
from perfenv.measure.simulation import Estimate
from perfenv.study.manifest import EnvEntry


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A run at one of its checkpoints."""

    truth: Truth
    theta: np.ndarray | None
    """The recommendation, or None for a policy."""
    risk: Estimate
    mean_loss: float
    deployments: int


@dataclasses.dataclass(frozen=True)
class Score:
    """Either `measure`d during a run and stored, or `derive`d from the columns before it."""

    column: str
    measure: Callable[[Checkpoint], float] | None = None
    derive: Callable[[pd.DataFrame, EnvEntry], pd.Series] | None = None
    heading: str | None = None
    """Its title in the ranked table. None leaves it out."""
    is_count: bool = False
    ranks_like: str | None = None
    """For a score that agents may be ranked by: a measured one that gives the same order.

    It serves in tuning, and where this score is unknown.
    """

    @property
    def noun(self) -> str:
        """Its name in a sentence."""
        return self.column.replace("_", " ")


def _squared_gradient(point: Checkpoint) -> float:
    if point.theta is None or point.truth.risk_gradient is None:
        return math.nan
    return float(np.sum(np.square(point.truth.risk_gradient(point.theta))))


def _excess_risk(rows: pd.DataFrame, env: EnvEntry) -> pd.Series:
    return rows.risk - reference_at(env, "optimum", rows.samples.to_numpy())


def _regret(rows: pd.DataFrame, env: EnvEntry) -> pd.Series:
    if env["objective"] == "return":  # the loss paid is then that of an episode, not of a sample
        return rows.mean_loss * math.nan
    best = [phase["references"].get("optimum", math.nan) for phase in env["phases"]]
    return rows.samples * rows.mean_loss - _total(env, best, rows.samples.to_numpy())


def reference_at(env: EnvEntry, name: str, samples: np.ndarray) -> np.ndarray:
    """A reference risk under the fields that were in force for each of these samples."""
    levels = [phase["references"].get(name, math.nan) for phase in env["phases"]]
    return _in_force(env, levels, samples)


def optimum_error(env: EnvEntry, column: str, samples: np.ndarray) -> np.ndarray:
    """The standard error that a score takes from the optimum's risk. Every seed shares it."""
    errors = [phase["optimum_error"] for phase in env["phases"]]
    if column == "regret":
        return _total(env, errors, samples)
    return _in_force(env, errors, samples) * (column == "excess_risk")


def _in_force(env: EnvEntry, by_phase: list[float], samples: np.ndarray) -> np.ndarray:
    starts = [phase["at"] for phase in env["phases"]]
    return np.array(by_phase)[np.searchsorted(starts, samples) - 1]


def _total(env: EnvEntry, by_phase: list[float], samples: np.ndarray) -> np.ndarray:
    """The sum, over so many samples, of the value in force for each."""
    starts = np.array([phase["at"] for phase in env["phases"]])
    spent = np.clip(samples[:, None] - starts, 0, np.diff(starts, append=np.inf))
    return np.where(spent > 0, spent * by_phase, 0).sum(axis=1)


SCORES = (
    Score("risk", lambda point: point.risk.value, heading="Risk", ranks_like="risk"),
    Score("risk_se", lambda point: point.risk.error),
    Score("excess_risk", derive=_excess_risk, heading="Excess", ranks_like="risk"),
    Score("grad_norm_sq", _squared_gradient),
    Score("mean_loss", lambda point: point.mean_loss, heading="Loss paid", ranks_like="mean_loss"),
    Score("deployments", lambda point: point.deployments, heading="Deployments", is_count=True),
    Score("regret", derive=_regret, heading="Regret", ranks_like="mean_loss"),
)
BY_COLUMN = {score.column: score for score in SCORES}
METRIC = "metric_"
"""Before a metric's name, to make its column."""


def ranking_score(name: object) -> Score:
    """The score that `rank_by` names."""
    allowed = [score.column for score in SCORES if score.ranks_like]
    if name not in allowed:
        raise unknown("rank_by", name, allowed)
    return BY_COLUMN[str(name)]
