"""The learning curve of a run, and the checkpoints at which it is taken."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from perfenv.core.episodes import Objective
from perfenv.engine.drivers import Driver

_CHECKPOINTS_PER_DECADE = 10


@dataclass(frozen=True)
class Result:
    """The learning curve of a run. Each array has one entry for each checkpoint so far.

    Attributes:
        theta: The agent's latest recommendation.
        samples: The samples taken.
        thetas: The agent's recommendations.
        mean_loss: The mean loss paid since the run began: of a step, or under the objective
            "return" of an episode.
        deployments: How often a new model was deployed, the first included.
        engine: "step" or "compiled".
        objective: What the agent sought: "step" or "return".
    """

    theta: np.ndarray
    samples: np.ndarray
    thetas: np.ndarray
    mean_loss: np.ndarray
    deployments: np.ndarray
    engine: str
    objective: Objective = "step"


def checkpoints(samples: int) -> np.ndarray:
    """Log-spaced sample counts from 1 to `samples`, with every power of ten among them."""
    count = math.ceil(_CHECKPOINTS_PER_DECADE * math.log10(samples))
    marks = np.rint(10 ** (np.arange(count) / _CHECKPOINTS_PER_DECADE)).astype(np.int64)
    return np.unique(np.append(marks[marks < samples], samples))


def schedule(samples: int, every: int | None, stride: int) -> Iterator[int]:
    """The multiples of `every`, or else `checkpoints`, and the end: each rounded up to `stride`."""
    usual, mark = checkpoints(samples), 0
    while mark < samples:
        due = int(usual[usual > mark][0]) if every is None else (mark // every + 1) * every
        due = min(due, samples)
        yield (mark := due + -due % stride)


class Curve:
    """Grows by doubling, so that a checkpoint costs the same however many there are."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._objective, self._count = driver, driver.objective, 0
        thetas = np.empty((1, *np.shape(driver.recommendation())))
        self._columns = [np.empty(1, np.int64), thetas, np.empty(1), np.empty(1, int)]

    def add(self, samples: int) -> Result:
        """Take a checkpoint after so many samples, and give the curve so far."""
        driver, index = self._driver, self._count
        if index == len(self._columns[0]):
            self._columns = [np.concatenate([own, np.empty_like(own)]) for own in self._columns]
        self._count += 1
        marks, thetas, mean_loss, deployments = (own[: self._count] for own in self._columns)
        if driver.objective != self._objective:  # the means so far were those of a step
            self._objective, mean_loss[:index] = driver.objective, math.nan
        marks[index], thetas[index] = samples, driver.recommendation()
        mean_loss[index] = driver.paid.mean(self._objective, samples)
        deployments[index] = driver.deployments.count
        objective = self._objective or "step"
        return Result(
            thetas[index].copy(), marks, thetas, mean_loss, deployments, driver.engine, objective
        )
