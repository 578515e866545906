"""From the losses of held probes to their settled means, unless the holds were too short."""

from typing import NamedTuple

import numpy as np

BLOCKS = 32
"""Each hold is summarised by the means of this many equal blocks."""
# A transient that takes this many blocks to hide in the noise needs a longer hold.
_TOO_LATE = 8
# So does noise with more correlation than this from one block to the next.
_TOO_CORRELATED = 0.7
# Changes within a hold under this share of the differences between holds do not matter.
_TOLERANCE = 0.02


class Settled(NamedTuple):
    means: np.ndarray
    variances: np.ndarray
    """Of the means."""


def settle(blocks: np.ndarray) -> Settled | None:
    """`blocks` has one row to a hold. None if these holds ended before the chain had settled."""
    blocks_spread = blocks[:, BLOCKS // 2 :].mean(axis=1).std()
    floor = (_TOLERANCE * blocks_spread) ** 2 + rounding(blocks) ** 2
    transient = _transient_blocks(blocks, floor)
    # What the noise hides in one hold would still add up over many, so drop twice as much.
    kept = blocks[:, 2 * transient + 1 :]
    residuals = kept - kept.mean(axis=1, keepdims=True)
    correlated = _correlation(residuals, floor) > _TOO_CORRELATED
    if transient >= _TOO_LATE or correlated or _drifts(residuals, floor):
        return None
    variances = residuals.var(axis=1, ddof=1) / kept.shape[1]
    return Settled(kept.mean(axis=1), variances * _inflation(residuals, rounding(blocks) ** 2))


def rounding(values: np.ndarray) -> float:
    """Differences below this are rounding error. It is never 0."""
    return 1e-13 * float(abs(values).max()) + 1e-140


def _transient_blocks(blocks: np.ndarray, floor: float) -> int:
    """White's MSER rule, pooled: the cut that leaves the holds' means the least squared error."""
    cuts = range(_TOO_LATE + 3)
    errors = np.log(
        [(blocks[:, cut:].var(axis=1, ddof=1) + floor) / (BLOCKS - cut) for cut in cuts]
    )
    errors += 0.03 * np.array(cuts)[:, None]  # by chance alone, the rule often cuts late
    regret = np.minimum(errors - errors.min(axis=0), 1)  # capped, or one outlier would decide
    return int(regret.sum(axis=1).argmin())


def _correlation(residuals: np.ndarray, floor: float) -> float:
    covariances = np.mean(residuals[:, 1:] * residuals[:, :-1], axis=1)
    return float(np.mean(covariances / (residuals.var(axis=1, ddof=1) + floor)))


def _inflation(residuals: np.ndarray, floor: float) -> float:
    """How many times the variance of a mean exceeds that of as many independent blocks."""
    measured = _correlation(residuals, floor)
    correlation = np.clip(measured + (1 + 3 * measured) / residuals.shape[1], 0, 0.9)  # unbiased
    return float((1 + correlation) / (1 - correlation))


def _drifts(residuals: np.ndarray, floor: float) -> bool:
    """Whether the holds have trends. This sees a lag that is well below the noise of a block."""
    holds, count = residuals.shape
    ramp = np.arange(count) - (count - 1) / 2
    ramp /= np.linalg.norm(ramp)
    trends = residuals @ ramp
    rest = residuals - np.outer(trends, ramp)
    squared_t = trends**2 / (rest.var(axis=1, ddof=2) * _inflation(rest, floor) + count * floor / 3)
    # Settled holds give about 1.3. The margin is five standard errors, and no hold decides alone.
    return np.minimum(squared_t, 12).mean() > 1.3 + 7 / holds**0.5
