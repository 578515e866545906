"""Many independent populations of one problem, behind `gym.make_vec`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from perfenv.core.arguments import seed_number, whole_number
from perfenv.core.problem import Problem
from perfenv.envs.env import PerformativeEnv

MAX_ENVS = 100_000


class PerformativeVectorEnv(VectorEnv):
    """`num_envs` chains, which never end and so are never reset behind the caller's back.

    One seed is split into independent streams. (Gymnasium's own seeds s, s + 1, ... would let
    runs with neighbouring seeds share chains.) A list gives each chain its own seed.
    """

    metadata = PerformativeEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, problem: Problem, num_envs: int = 1, render_mode: str | None = None) -> None:
        self.num_envs = whole_number("num_envs", num_envs, maximum=MAX_ENVS)
        self.problem = problem
        self.render_mode = render_mode
        self._envs = [PerformativeEnv(problem, render_mode) for _ in range(self.num_envs)]
        self.single_action_space = self._envs[0].action_space
        self.single_observation_space = self._envs[0].observation_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ValueError("reset_mask is not supported: these chains never end")
        for env, own_seed in zip(self._envs, self._seeds(seed), strict=True):
            env.reset(seed=own_seed)
        return self._samples(), {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        thetas = np.asarray(actions, dtype=float)
        if thetas.shape != self.action_space.shape:
            raise ValueError(
                f"actions must have shape {self.action_space.shape}, got {thetas.shape}"
            )
        chains = [env.running_chain() for env in self._envs]
        allowed = chains[0].allows(thetas)
        if not allowed.all():  # before any chain moves
            raise chains[0].refusal(thetas[allowed.argmin()])
        losses = np.empty(self.num_envs)
        for index, chain in enumerate(chains):
            chain.deploy(thetas[index])
            losses[index] = chain.step()
        never = np.zeros(self.num_envs, bool)
        return self._samples(), -losses, never, never.copy(), {"loss": losses, "_loss": ~never}

    def render(self) -> Any:
        return None if self.render_mode is None else tuple(env.render() for env in self._envs)

    def _samples(self) -> np.ndarray:
        return np.array([env.chain.sample for env in self._envs])

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if np.ndim(seed) == 0:
            seed = seed_number(seed)
            gym.vector.VectorEnv.reset(self, seed=seed)
            children = np.random.SeedSequence(seed).spawn(self.num_envs)
            return [int(child.generate_state(1, np.uint64)[0]) for child in children]
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must be one number or {self.num_envs} of them, got {len(seed)}")
        return [None if entry is None else seed_number(entry) for entry in seed]
