"""Many independent populations of one problem, behind `gym.make_vec`."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import ArrayLike

from perfenv.core.arguments import seed_number, whole_number
from perfenv.core.contracts import Sample
from perfenv.core.problem import Problem
from perfenv.envs.changes import Changes
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.spec import PortableSpec

MAX_ENVS = 100_000


class PerformativeVectorEnv(SyncVectorEnv):
    """`num_envs` chains, which end only at `max_episode_steps`, as under `gym.make`.

    The first chain takes a seed as one env would, and the others get independent streams from it.
    (Gymnasium's own seeds s, s + 1, ... would let runs with neighbouring seeds share chains.) A
    list gives each chain its own seed.
    """

    metadata = PerformativeEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    spec = PortableSpec()

    def __init__(
        self,
        problem: Problem,
        num_envs: int = 1,
        render_mode: str | None = None,
        *,
        changes: Changes = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.problem = problem
        make = functools.partial(_one_env, problem, render_mode, changes, max_episode_steps)
        count = whole_number("num_envs", num_envs, maximum=MAX_ENVS)
        super().__init__([make] * count, autoreset_mode=autoreset_mode)
        self._bare: list[Any] = [env.unwrapped for env in self.envs]

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        first = self._bare[0]
        if seed is not None and np.ndim(seed) == 0:
            children = np.random.SeedSequence(seed_number(seed)).spawn(self.num_envs)[1:]
            seed = [seed, *(int(child.generate_state(1, np.uint64)[0]) for child in children)]
        if seed is not None or not first.has_reset:
            for env in self._bare:  # one comparison with Python serves them all
                env.chain.refresh(like=None if env is first else first.chain)
        return super().reset(seed=seed, options=options)

    def step(
        self, actions: ArrayLike
    ) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        thetas, chain = np.asarray(actions, dtype=float), self._bare[0].chain
        if thetas.shape != self.action_space.shape:
            raise ValueError(
                f"actions must have shape {self.action_space.shape}, got {thetas.shape}"
            )
        if not (allowed := chain.allows(thetas)).all():  # before any chain moves
            raise chain.refusal(thetas[allowed.argmin()])
        return super().step(thetas)


def _one_env(
    problem: Problem, render_mode: str | None, changes: Changes, max_episode_steps: int | None
) -> gym.Env:
    env = PerformativeEnv(problem, render_mode, changes=changes)
    if max_episode_steps in (None, -1):  # as `gym.make` reads it
        return env
    return gym.wrappers.TimeLimit(env, whole_number("max_episode_steps", max_episode_steps))
