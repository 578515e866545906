"""Agents whose θ may move at every sample. Their update is a kernel."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from agents.core.base import Agent, loss_of
from perfenv.compiled import Kernel, Struct, helper


class OnlineAgent(Agent):
    """A subclass calls `_begin` with its state, and gives the rule `_update(state, loss)`.

    Besides its own members the state has `theta`, `probe` (what `ask` returns), `low`, `high`,
    `rng` and `samples`. For an agent that needs them, `answer` holds ∇ℓ(θ; Z), or ℓ(θ; Z) in its
    first entry.
    """

    _update: ClassVar[Any]
    _unstored = (*Agent._unstored, "_kernel")

    def ask(self) -> np.ndarray:
        self._require_sound()
        return self._region.action(self._state.probe)

    def tell(self, reward: float, sample: Any = None) -> None:
        state, loss = self._state, loss_of(reward)
        if self.needs != "reward" and not state.diverged:
            rows = self._checked_samples([sample], 1)
            state.answer[:] = self._oracle.answer(self.needs, state.theta, rows)
        if not self._kernel.call(state.address, loss):
            self._blown_up = True
            self._require_sound()

    @property
    def theta(self) -> np.ndarray:
        self._require_sound()
        return self._state.theta.reshape(self._region.shape).copy()

    @property
    def samples(self) -> int:
        return self._state.samples

    def kernels(self, space: gym.spaces.Box, sample: np.ndarray) -> tuple[Any, ...] | None:
        """For `perfenv.run`: the probe, the update, and the oracle that reads `sample`.

        None if a compiled loop could do anything other than `ask`, `step` and `tell` do.
        """
        region, state = self._region, self._state
        if (region.shape, region.dtype) != (space.shape, "float64"):
            return None
        if (region.low < space.low).any() or (region.high > space.high).any():
            return None
        if self.needs == "reward":
            return state.probe, (self._kernel, state), None
        if self._sample_shape not in (None, sample.shape):
            return None
        oracle, _, question = self._oracle.bind(self.needs, state.theta, sample[None], state.answer)
        return (state.probe, (self._kernel, state), (oracle, question)) if oracle else None

    def _begin(self, **members: Any) -> Struct:
        region = self._region
        self._state = Struct(
            theta=region.start.copy(),
            probe=region.start.copy(),
            answer=np.zeros(region.size),
            low=region.low.copy(),
            high=region.high.copy(),
            unbounded=not region.closed,
            limit=region.limit,
            rng=self._rng,
            samples=0,
            diverged=0,
            **members,
        )
        del self._rng  # the state alone owns it, so that a file holds it once
        return self._state

    @functools.cached_property
    def _kernel(self) -> Kernel:
        owner = next(cls for cls in type(self).__mro__ if "_update" in vars(cls))
        return Kernel(_guarded(owner), self._state, owner)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}


@functools.cache
def _guarded(owner: type[OnlineAgent]) -> Callable[[Struct, float], float]:
    update = helper(owner._update)

    def guarded_update(state: Struct, loss: float) -> float:
        if state.diverged:
            return False
        state.samples += 1
        update(state, loss)
        if state.unbounded:
            for i in range(len(state.theta)):
                if not abs(state.theta[i]) < state.limit:
                    state.diverged = 1
        return not state.diverged

    return guarded_update
