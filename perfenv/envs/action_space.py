"""A Box of actions that knows the constraints, so that a sample of it can be deployed."""

import numpy as np
from gymnasium.spaces import Box

from perfenv.core.constraints import Polytope
from perfenv.core.extent import extent_of


class ConstrainedBox(Box):
    """`low` and `high` are the bounds. `sample` and `contains` respect the constraints too."""

    def __init__(self, polytope: Polytope, inside: np.ndarray) -> None:
        super().__init__(polytope.low, polytope.high, dtype=np.float64)
        self.polytope, self._inside = polytope, inside.copy()

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        if mask is not None or probability is not None:
            return super().sample(mask, probability)  # which refuses them
        return extent_of(self.polytope, self._inside).points(self.np_random, 1)[0]

    def contains(self, x: object) -> bool:
        return super().contains(x) and bool(self.polytope.keeps(np.asarray(x, dtype=float)))


def action_space_of(polytope: Polytope, theta0: np.ndarray) -> Box:
    if len(polytope.matrix):
        return ConstrainedBox(polytope, theta0)
    return Box(polytope.low, polytope.high, dtype=np.float64)
