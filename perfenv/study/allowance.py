"""How many simulated samples scoring a run may take, and how its checkpoints share them."""

import math

from perfenv.measure.long_run import Effort
from perfenv.study.manifest import Kind
from perfenv.study.variants import EnvVariant

# By default scoring takes as many samples as the run, within these limits. The floor lets a chain
# with a lag of 20 settle at each checkpoint. A compiled step costs under a tenth of one in Python.
_FLOOR, _COMPILED_FLOOR, _CEILING = 12_000, 120_000, 10**6
# Enough to split into batches, however fast the chain.
_FEWEST = 32
# A last score that has not settled may go on for this many times its share, or for a few seconds.
_EXTENSION, _PATIENCE, _COMPILED_PATIENCE = 16, 10**6, 16 * 10**6
_EARLIER_EXTENSION = 8
# The losses of a window are all in memory at once.
MAX_SCORE_SAMPLES = 10**8
# The last score decides the ranking, so its test is stricter.
_LAST_EPISODES, _LAST_BATCHES = 16, 128


def default_budget(variant: EnvVariant, samples: int, kind: Kind = "model") -> int:
    return min(max(samples, _COMPILED_FLOOR if _compiled(variant, kind) else _FLOOR), _CEILING)


def patience(variant: EnvVariant, kind: Kind) -> int:
    return _COMPILED_PATIENCE if _compiled(variant, kind) else _PATIENCE


def require_affordable(variant: EnvVariant, kind: Kind, budget: int) -> None:
    """Refuse a chain so slow that the least share for a last score is past all patience."""
    if (least := _least_share(variant.settling)) > max(
        _EXTENSION * budget, patience(variant, kind)
    ):
        raise ValueError(
            f"this env takes about {variant.settling:,} steps to settle, so {budget:,} samples "
            f"cannot show its long run: it needs at least {least:,}"
        )


def _least_share(settling: int) -> int:
    return 4 * settling + _FEWEST


def _compiled(variant: EnvVariant, kind: Kind) -> bool:
    return kind == "model" and variant.problem is not None and variant.problem.compiled


class Allowance:
    """Half goes to the last checkpoint, where the ranking is decided, with all that is left over.

    A share too short for the chain to settle would give no score. So earlier checkpoints may take
    up to two thirds, and beyond that only some of them are scored.
    """

    def __init__(
        self, budget: int, checkpoints: int, patience: int = _PATIENCE, spent: int = 0
    ) -> None:
        self._budget, self._left = budget, budget - spent
        self._earlier, self._patience = checkpoints - 1, patience

    def take(self, index: int, settling: int, slowness: int = 1) -> Effort | None:
        """What this checkpoint gets, or None to skip it. `slowness` lengthens an earlier one."""
        if index == self._earlier:
            share = max(self._left, self._budget // 3, _least_share(settling))
            limit = min(max(_EXTENSION * share, self._patience), share + 2 * MAX_SCORE_SAMPLES)
            return _split(share, settling, limit)._replace(
                episodes=_LAST_EPISODES, batches=_LAST_BATCHES
            )
        share = max(self._budget // (2 * self._earlier), settling, 2 * _FEWEST) * slowness
        if not (affordable := 2 * self._budget // (3 * share)):
            return None
        # A power of two, so that runs with different lags still have checkpoints in common.
        stride = 2 ** math.ceil(math.log2(max(self._earlier / affordable, 1)))
        if (self._earlier - index) % stride:
            return None
        self._left -= share
        return _split(share, settling, limit=_EARLIER_EXTENSION * share)


def _split(share: int, settling: int, limit: int) -> Effort:
    """What the burn-in and the window leave is for the replay."""
    burn_in = min(max(settling, share // 10), share // 2)
    return Effort(settling, burn_in, max(share - 2 * burn_in, share // 4), limit)
