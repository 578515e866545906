"""How many simulated samples scoring a run may take, and how its checkpoints share them."""

import math

from perfenv.study.manifest import Kind
from perfenv.study.variants import EnvVariant

# By default scoring takes as many samples as the run, within these limits. The floor lets a chain
# with a lag of 20 settle at each checkpoint. A compiled step costs under a tenth of one in Python.
_FLOOR, _COMPILED_FLOOR, _CEILING = 12_000, 120_000, 10**6
# Enough to split into batches, however fast the chain.
_FEWEST = 32


def default_budget(variant: EnvVariant, samples: int, kind: Kind = "model") -> int:
    compiled = kind == "model" and variant.problem is not None and variant.problem.compiled
    return min(max(samples, _COMPILED_FLOOR if compiled else _FLOOR), _CEILING)


class Allowance:
    """Half goes to the last checkpoint, where the ranking is decided, with all that is left over.

    A share too short for the chain to settle would give a wrong score. So earlier checkpoints may
    take up to two thirds, and beyond that only some of them are scored.
    """

    def __init__(self, budget: int, checkpoints: int) -> None:
        self._budget = self._left = budget
        self._earlier = checkpoints - 1

    def take(self, index: int, settling: int) -> tuple[int, int] | None:
        """The steps to settle and then to measure at this checkpoint, or None to skip it."""
        if index == self._earlier:
            share = max(self._left, 3 * settling, _FEWEST)
            settle = max(settling, share // 10)
        else:
            share = max(self._budget // (2 * self._earlier), settling, _FEWEST)
            affordable = 2 * self._budget // (3 * share)
            if not affordable or (self._earlier - index) % math.ceil(self._earlier / affordable):
                return None
            settle = min(settling, share // 2)
        self._left -= share
        return settle, share - settle
