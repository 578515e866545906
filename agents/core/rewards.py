"""The checks on what `tell_many` is given."""

import numpy as np
from numpy.typing import ArrayLike


def all_finite(values: np.ndarray) -> bool:
    """On a short hold, counting takes half the time of `all`."""
    return np.count_nonzero(np.isfinite(values)) == values.size


def losses_of(rewards: ArrayLike, hold: int) -> np.ndarray:
    try:
        losses = -np.asarray(rewards, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("rewards must be a list of numbers") from None
    if losses.ndim != 1 or len(losses) > hold:
        raise ValueError(
            f"rewards must be a list of at most hold={hold} numbers, after which θ changes; got "
            f"shape {losses.shape}"
        )
    if not all_finite(losses):
        raise ValueError("rewards must be finite numbers")
    return losses
