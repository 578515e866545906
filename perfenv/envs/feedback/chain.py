"""A chain under a policy, as the compiled loops take it: the policy's parameters are its θ."""

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from perfenv.compiled import Kernel, Struct, invoke
from perfenv.core.constraints import ROUNDING, Polytope
from perfenv.envs.chain import Chain
from perfenv.envs.feedback.policy import FeedbackPolicy


class FeedbackChain:
    """`kernel` is None unless there is an `inner` chain, and that is compiled."""

    def __init__(self, policy: FeedbackPolicy, space: Box, inner: Chain | None) -> None:
        self.policy, self.inner = policy, inner
        self.polytope = Polytope.of(space.low, space.high)
        sizes = np.abs([space.low, space.high])
        slack = ROUNDING * np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
        self._floor, self._ceiling = np.nan_to_num([space.low - slack, space.high + slack])
        self._bind()

    def deploy(self, action: ArrayLike) -> None:
        self.theta[:] = self.checked(action)

    def checked(self, action: ArrayLike) -> np.ndarray:
        try:
            parameters = np.asarray(action, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"action must be an array of numbers, got {action!r}") from None
        if parameters.shape != self.theta.shape:
            raise ValueError(
                f"action must have the shape {self.theta.shape} of the policy's parameters, "
                f"got {parameters.shape}"
            )
        if parameters.tobytes() == self.theta.tobytes():  # as it mostly is
            return parameters
        if not ((self._floor <= parameters) & (parameters <= self._ceiling)).all():
            raise ValueError(
                f"action must be finite and within the bounds {self.polytope.low} to "
                f"{self.polytope.high}, got {parameters}"
            )
        return parameters

    def _bind(self) -> None:
        policy, inner = self.policy.struct, self.inner
        self.theta: np.ndarray = policy.parameters
        self.kernel: Kernel | None = None
        if inner is None or inner.kernel is None:
            return
        self.sample = inner.sample
        self.struct = Struct(
            act=self.policy.kernel.entry,
            policy=policy.address,
            step=inner.kernel.entry,
            chain=inner.struct.address,
            chosen=policy.theta,
            deployed=inner.theta,
            sample=inner.sample.reshape(-1),
            seen=policy.sample,
        )
        self.kernel = Kernel(_step, self.struct)

    def __getstate__(self) -> dict[str, object]:
        addresses = ("theta", "sample", "struct", "kernel")
        return {name: value for name, value in vars(self).items() if name not in addresses}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._bind()


def _step(s: Struct) -> float:
    invoke(s.act, s.policy, 0.0)
    for i in range(len(s.chosen)):
        s.deployed[i] = s.chosen[i]
    loss = invoke(s.step, s.chain, 0.0)
    for j in range(len(s.sample)):
        s.seen[j] = s.sample[j]
    return loss
