"""Trials: now and then, a candidate is held for several holds, and judged as in `candidates`."""

import enum
import math
from dataclasses import dataclass, field

import numpy as np

from agents.parts import candidates
from agents.saving.state import Count

FIRST_DUE, LEAST_HOLDS = 8, 4  # the rounds before the first trial, and the holds in a short one
_LEAST_GAP, _GAP_SHARE = 16, 0.15  # the rounds until the next: so many, or this share of them all
_HOLDS_A_ROUND = 0.15  # of that gap
# In standard errors. With a wider tolerance, a slow climb of the risk would pass every trial.
_TOLERATED, _LOST = 1, 3


class Outcome(enum.Enum):
    UNDER_WAY = enum.auto()
    RECHECKING = enum.auto()
    """The candidate did worse, so the incumbent is measured again."""
    GAINED = enum.auto()
    NO_GAIN = enum.auto()
    LOST = enum.auto()


@dataclass
class Trials:
    """The next is `due` after that many rounds. It takes so many `holds`, and keeps their means."""

    test: candidates.CandidateTest
    due: Count = FIRST_DUE
    holds: Count = LEAST_HOLDS
    means: list[float] = field(default_factory=list)

    @property
    def is_under_way(self) -> bool:
        return self.test.holding != candidates.PROBE

    def begin(self, candidate: np.ndarray) -> None:
        gap = max(_LEAST_GAP, int(_GAP_SHARE * self.due))
        self.due, self.holds = self.due + gap, max(LEAST_HOLDS, math.ceil(_HOLDS_A_ROUND * gap))
        candidates.propose(self.test, candidate)

    def add(self, losses: np.ndarray) -> Outcome:
        """Take in one hold's."""
        self.means.append(float(losses.mean()))
        if len(self.means) < self.holds:
            return Outcome.UNDER_WAY
        test, means, self.means = self.test, np.array(self.means), []
        before, error = test.incumbent_loss, float(means.std(ddof=1)) * math.sqrt(2 / len(means))
        candidates.judge(test, float(means.mean()), _TOLERATED * error / candidates.SIGNIFICANT)
        if self.is_under_way:
            return Outcome.RECHECKING
        if test.candidate_loss > test.incumbent_loss + _LOST * error:
            return Outcome.LOST
        return Outcome.GAINED if test.candidate_loss < before else Outcome.NO_GAIN
