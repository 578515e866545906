"""What is sought on an env whose episodes end: the return of an episode, or the reward of a step.

Where episodes terminate, the θ whose steps pay most may be the one that ends them soonest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast, get_args

from perfenv.core.arguments import unknown

Objective = Literal["return", "step"]

NAME_THE_OBJECTIVE = (
    'say objective="return" to seek the total reward of an episode, or objective="step" for the '
    "mean reward of a step"
)
# Starting again costs a learner what it has learnt, so later than this the user must choose.
_LATEST_RESTART = 10_000


def objective_named(name: object) -> Objective | None:
    if name is not None and name not in get_args(Objective):
        raise unknown("objective", name, get_args(Objective))
    return cast(Objective | None, name)


@dataclass
class Returns:
    """Turns the losses of steps into those that a learner is told."""

    objective: Objective | None = None
    """None stands for "step" until an episode terminates, and then becomes "return"."""
    loss_so_far: float = 0.0
    """Of the episode under way."""

    def add(
        self, loss: float, terminated: bool, truncated: bool, restart: Callable[[], bool]
    ) -> float | None:
        """The loss to learn from, or None if there is none yet.

        At the first termination, `restart` makes the learner forget the steps that it was told,
        and says whether there was anything to forget.
        """
        if terminated and self.objective is None:
            restarted = restart()
            self.objective = "return"
            if restarted:  # θ changed within this episode, so its return is that of none
                return None
        if self.objective != "return":
            return loss
        self.loss_so_far += loss
        if not (terminated or truncated):
            return None
        loss, self.loss_so_far = self.loss_so_far, 0.0
        return loss


def require_restartable(told: int, possible: bool) -> None:
    if told > _LATEST_RESTART or not possible:
        raise ValueError(
            f"an episode terminated after the agent had learnt from {told:,} single steps, and it "
            f"cannot start again: from a new agent's first step, {NAME_THE_OBJECTIVE}"
        )


@dataclass
class LossPaid:
    """The running total of a run's losses."""

    total: float = 0.0
    episodes: int = 0
    in_whole_episodes: float = 0.0

    def end_episode(self) -> None:
        self.episodes, self.in_whole_episodes = self.episodes + 1, self.total

    def mean(self, objective: Objective | None, samples: int) -> float:
        """Of a step, or for "return" of an episode, which is NaN until one has ended."""
        if objective != "return":
            return self.total / samples
        return self.in_whole_episodes / self.episodes if self.episodes else math.nan
