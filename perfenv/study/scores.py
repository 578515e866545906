"""The scores of a run. Each entry of `SCORES` is a column of `results.csv`."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from perfenv.core.problem import Truth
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


def _squared_gradient(point: Checkpoint) -> float:
    if point.theta is None or point.truth.risk_gradient is None:
        return math.nan
    return float(np.sum(np.square(point.truth.risk_gradient(point.theta))))


def _excess_risk(rows: pd.DataFrame, env: EnvEntry) -> pd.Series:
    return rows.risk - env["references"].get("optimum", math.nan)


SCORES = (
    Score("risk", lambda point: point.risk.value, heading="Risk"),
    Score("risk_se", lambda point: point.risk.error),
    Score("excess_risk", derive=_excess_risk, heading="Excess"),
    Score("grad_norm_sq", _squared_gradient),
    Score("mean_loss", lambda point: point.mean_loss, heading="Loss paid"),
    Score("deployments", lambda point: point.deployments, heading="Deployments", is_count=True),
)
