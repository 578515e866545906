"""Any problem as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import seed_number
from perfenv.core.problem import Problem, validate
from perfenv.envs.chain import Chain


class PerformativeEnv(gym.Env[np.ndarray, np.ndarray]):
    """The action is the model θ, the observation the next sample, and the reward minus the loss.

    The task never ends, and `reset` starts the population afresh. An action of the wrong shape,
    not finite or out of bounds raises `ValueError` and changes nothing: it is never clipped,
    because a clipped probe biases every gradient estimate.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space: gym.spaces.Box

    def __init__(self, problem: Problem, render_mode: str | None = None) -> None:
        validate(problem)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None or 'rgb_array', got {render_mode!r}")
        self.render_mode = render_mode
        self.chain = Chain(problem)
        self.action_space = gym.spaces.Box(self.chain.low, self.chain.high, dtype=np.float64)
        self.observation_space = self.chain.space
        self.has_reset = False
        self._trail: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def problem(self) -> Any:
        return self.chain.problem

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=None if seed is None else seed_number(seed))
        self.chain.restart(self.np_random)
        self.has_reset = True
        self._trail.clear()
        return self.chain.sample.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        chain = self.running_chain()
        chain.deploy(action)
        loss = chain.step()
        return chain.sample.copy(), -loss, False, False, {"loss": loss}

    def running_chain(self) -> Chain:
        """The chain, drawing from `np_random` even if the user has replaced that."""
        if not self.has_reset:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if self.chain.rng is not self._np_random:
            self.chain.draw_from(self.np_random)
        return self.chain

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from perfenv.envs.rendering import (
            TRAIL_LENGTH,
            draw_frame,  # Matplotlib is slow to import
        )

        chain = self.running_chain()
        self._trail.append((chain.theta.copy(), chain.sample.copy()))
        del self._trail[:-TRAIL_LENGTH]
        return draw_frame(self.problem, self._trail)
