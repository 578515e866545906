"""What users implement, as types. Each is resolved once, where the object comes in."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

Sample = Any
"""Whatever an env observes."""
Loss = Callable[[np.ndarray, Sample], float]
LossGradient = Callable[[np.ndarray, Sample], ArrayLike]


@runtime_checkable
class Learner(Protocol):
    """An agent: all that `perfenv.run` needs. A `theta`, if it has one, is what is scored."""

    def ask(self) -> ArrayLike:
        """The θ to deploy."""

    def tell(self, reward: float, sample: Sample, /) -> object:
        """Learn from what `env.step(self.ask())` returned."""


class HoldingLearner(Learner, Protocol):
    """An agent that keeps one θ deployed for many samples, which can then be taken compiled."""

    @property
    def hold(self) -> int:
        """How many more samples it wants at the θ of `ask`."""

    def tell_many(self, rewards: np.ndarray, samples: Sample, /) -> object:
        """The same as one `tell` for each reward, of which there are at most `hold`."""
