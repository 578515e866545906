"""A round: one hold on each of N copies of an env, whose samples may come at different times."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from agents.saving.state import Count, Rows, Shape
from perfenv.core.errors import UnsuitableError

_MAX_LOSSES = 10**8  # a round keeps its losses: here 800 MB

PerCopy = Annotated[np.ndarray, Shape("copies")]
Flags = Annotated[np.ndarray, Shape("copies", kinds="b")]
Indices = Annotated[np.ndarray, Shape("copies", kinds="i")]
Thetas = Annotated[np.ndarray, Shape("copies", "d")]


class Plan(NamedTuple):
    """What an agent asks of a round.

    Attributes:
        probes: A row for each copy.
        directions: Those of its probes, which it is given back with their losses.
        wait: The samples dropped at each probe, before the `batch` that are kept.
    """

    probes: np.ndarray
    directions: np.ndarray
    wait: int
    batch: int


@dataclass
class Round:
    """The round under way.

    Attributes:
        rows: Which of the `probes`, and of the rows of `losses`, is each copy's.
        told: The samples of each copy so far. Once it has enough, it waits for the others.
        deployed: Each copy's θ. Under the objective "return" it changes only between episodes.
        in_round: Whether each copy's episode began under its probe of this round.
    """

    probes: Thetas
    directions: Rows
    wait: Count
    losses: Annotated[np.ndarray, Shape("copies", None)]
    rows: Indices
    told: Indices
    deployed: Thetas
    in_round: Flags

    @property
    def steps_left(self) -> int:
        return self.wait + self.losses.shape[1] - int(self.told.min())

    def deploy(self, copies: np.ndarray | slice) -> None:
        """Move these copies to their probes."""
        self.deployed[copies], self.in_round[copies] = self.probes[self.rows[copies]], True

    def add(self, losses: np.ndarray, copies: np.ndarray) -> None:
        """Take in a row of losses for each step, from the copies that are flagged."""
        copies = copies & self.in_round
        places = self.told - self.wait + np.arange(len(losses))[:, None]
        kept = copies & (places >= 0) & (places < self.losses.shape[1])
        self.losses[self.rows[kept.nonzero()[1]], places[kept]] = losses[kept]
        self.told += len(losses) * copies


def new_round(plan: Plan, last: Round | None, rng: np.random.Generator) -> Round:
    """Probes are dealt at random, so that a copy that is unlike the rest biases nothing."""
    count = len(plan.probes)
    if count * plan.batch > _MAX_LOSSES:
        raise UnsuitableError(
            f"holds of {plan.batch:,} samples on {count:,} copies do not fit in memory: use fewer "
            "copies or shorter holds"
        )
    return Round(
        plan.probes,
        plan.directions,
        plan.wait,
        losses=np.zeros((count, plan.batch)),
        rows=rng.permutation(count),
        told=np.zeros(count, int),
        deployed=plan.probes.copy() if last is None else last.deployed,
        in_round=np.zeros(count, bool),
    )
