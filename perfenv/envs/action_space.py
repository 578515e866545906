"""A Box of actions that knows the constraints, so that a sample of it can be deployed."""

import copy

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from perfenv.core.constraints import Polytope
from perfenv.core.extent import extent_of


class ConstrainedBox(Box):
    """`low` and `high` are the bounds. `sample` and `contains` respect the constraints too."""

    def __init__(self, polytope: Polytope, inside: np.ndarray, batch: tuple[int, ...] = ()) -> None:
        low, high = (
            np.tile(side, (*batch, 1)).reshape(*batch, *polytope.shape)
            for side in (polytope.low, polytope.high)
        )
        super().__init__(low, high, dtype=np.float64)
        self.polytope, self._inside = polytope, inside.copy()

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        if mask is not None or probability is not None:
            return super().sample(mask, probability)  # which refuses them
        extent, count = extent_of(self.polytope, self._inside), self.low.size // self._inside.size
        return extent.points(self.np_random, count).reshape(self.shape)

    def contains(self, x: object) -> bool:
        if not super().contains(x):
            return False
        return bool(self.polytope.keeps(np.asarray(x, float).reshape(-1, self._inside.size)).all())


@batch_space.register(ConstrainedBox)
def _batched(space: ConstrainedBox, n: int = 1) -> ConstrainedBox:
    """The actions of any vector env: one θ to a row."""
    batch = n, *space.shape[: -len(space.polytope.shape)]
    batched = ConstrainedBox(space.polytope, space._inside, batch)
    batched._np_random = copy.deepcopy(space.np_random)
    return batched


def action_space_of(polytope: Polytope, theta0: np.ndarray) -> Box:
    if len(polytope.matrix):
        return ConstrainedBox(polytope, theta0)
    shape = polytope.shape
    return Box(polytope.low.reshape(shape), polytope.high.reshape(shape), dtype=np.float64)
