"""Any problem as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.arguments import seed_number
from perfenv.core.contracts import Sample
from perfenv.core.members import declared
from perfenv.core.problem import Problem, validate
from perfenv.envs.action_space import action_space_of
from perfenv.envs.chain import Chain
from perfenv.envs.changes import Changes
from perfenv.envs.spec import PortableSpec


class PerformativeEnv(gym.Env[Sample, ArrayLike]):
    """A `Problem` as a Gymnasium env.

    The action is the model θ, the observation the next sample, and the reward minus the loss. The
    task never ends, and `reset` starts the population afresh.

    Args:
        problem: An instance of a `Problem`.
        render_mode: None or "rgb_array".
        changes: Such as `[{"at": 50_000, "fields": {"sensitivity": 1.0}}]`, which replaces fields
            after that many samples and keeps the population. `reset` puts the first fields back.

    Raises:
        ValueError: If a trial step of the problem goes wrong, or a change is not possible.
        CompileError: If the problem says `compiled = True`, and does not compile.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space: gym.spaces.Box
    changes: Changes = None  # the pickles of release 0.1 lack it
    spec = PortableSpec()

    def __init__(
        self, problem: Problem, render_mode: str | None = None, *, changes: Changes = None
    ) -> None:
        validate(problem)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None or 'rgb_array', got {render_mode!r}")
        self.render_mode = render_mode
        self.changes = changes
        self.chain = Chain(problem, changes)
        self.action_space = action_space_of(self.chain.polytope, self.chain.theta)
        self.observation_space = self.chain.space
        self.has_reset = False
        self._trail: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def problem(self) -> Any:
        """The problem in force, with whatever members its class has."""
        return self.chain.problem

    @property
    def offered(self) -> tuple[object, ...]:
        """What `for_env` reads from another process, where the problem itself may not pickle."""
        members = declared(self.problem)
        return self.action_space, self.problem.theta0, members.mixing_rate, members.constraints

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        """Start the population afresh, under `theta0`.

        Args:
            seed: Of the chain's random stream. Without one, the stream goes on.
            options: Not used.

        Returns:
            The first sample, and an empty `info`.
        """
        super().reset(seed=None if seed is None else seed_number(seed))
        if (seed is not None or not self.has_reset) and not self.chain.is_fresh:
            self.chain.refresh()
        self.chain.restart(self.np_random)
        self.has_reset = True
        self._trail.clear()
        return self.chain.observation(), {}

    def step(self, action: ArrayLike) -> tuple[Sample, float, bool, bool, dict[str, Any]]:
        """Deploy θ, and take one step of the chain.

        Args:
            action: θ. It is never clipped, because a clipped probe biases every gradient estimate.

        Returns:
            The sample, the reward, `terminated` and `truncated` (both False), and `info`, which has
            the loss and the problem's metrics.

        Raises:
            ValueError: If θ has the wrong shape, is not finite, is out of bounds or breaks a
                constraint. Nothing is then changed.
        """
        chain = self.chain
        if chain.rng is not self._np_random or not self.has_reset:
            self.running_chain()
        chain.deploy(action)
        metrics, loss = chain.metrics, chain.step()
        info = {"loss": loss}
        if metrics is not None:
            info |= metrics(chain.theta, chain.layout.sample(chain.sample))
        return chain.layout.observation(chain.sample), -loss, False, False, info

    def running_chain(self) -> Chain:
        """The chain, drawing from `np_random` even if the user has replaced that."""
        if not self.has_reset:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if self.chain.rng is not self._np_random:
            self.chain.draw_from(self.np_random)
        return self.chain

    def render(self) -> np.ndarray | None:
        """Draw θ and the samples over the last 200 frames, and where θ stands on the risk.

        Returns:
            An RGB image, or None if there is no `render_mode`.
        """
        if self.render_mode is None:
            return None
        from perfenv.envs.rendering import TRAIL_LENGTH, draw_frame  # Matplotlib is slow to import

        chain = self.running_chain()
        self._trail.append((chain.theta.copy(), chain.sample.copy()))
        del self._trail[:-TRAIL_LENGTH]
        return draw_frame(self.problem, self._trail, chain.layout)
