"""What counts as a deployment: the first θ, and each that differs in any bit from the last."""

import numpy as np
from numpy.typing import ArrayLike


class Deployments:
    def __init__(self) -> None:
        self.count = 0
        self._last: bytes | None = None

    def add(self, theta: ArrayLike) -> bool:
        """Note that `theta` served a sample, and say whether it was new."""
        bits = np.asarray(theta).tobytes()
        is_new, self._last = bits != self._last, bits
        self.count += is_new
        return is_new


def redeploy(deployed: np.ndarray, probe: np.ndarray, count: int) -> int:
    """The same rule for compiled loops, on int64 views. Copies `probe`, and gives the new count."""
    changes = 0
    for i in range(len(probe)):
        changes |= deployed[i] ^ probe[i]
        deployed[i] = probe[i]
    return count + 1 if changes or count == 0 else count
