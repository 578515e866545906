"""A guard for loops that never say when an episode ends."""

import copy
import time
import weakref

import gymnasium as gym
import numpy as np

from perfenv.core.generators import global_generators

# The trial decides only whether to refuse, so a limit by the clock changes no number.
_TRIAL_STEPS, _TRIAL_SECONDS = 2000, 1.0

PASS_THE_ENDINGS = (
    "this env's episodes terminate, so the agent must know when: call "
    "agent.tell(reward, sample, terminated, truncated), and it seeks the return. To seek the "
    'reward of a step, say objective="step"'
)


def terminates(reference: "weakref.ref[gym.Env]", theta: np.ndarray) -> bool:
    """Whether an episode terminates in a short trial of `theta` on a copy of the env."""
    try:
        env = copy.deepcopy(reference())
    except Exception:  # it holds a connection or the like
        return False
    if env is None:
        return False
    deadline = time.monotonic() + _TRIAL_SECONDS
    with global_generators(0):
        env.reset(seed=0)
        for _ in range(_TRIAL_STEPS):
            _, _, terminated, truncated, _ = env.step(theta.copy())
            if terminated or time.monotonic() > deadline:
                return bool(terminated)
            if truncated:
                env.reset()
    return False
