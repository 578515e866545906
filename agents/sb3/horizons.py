"""The settings that are lengths of time, each of which follows the lag, 1/`mixing_rate`.

A horizon of h lags credits an action with h/(1 + h) of its delayed effect, so a short one leads
to the stable point and not to the optimum. A blind policy has no state for a critic to bootstrap
from, so its returns must span the whole delay, and it holds each action to keep them short.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.core.settings import steps_per_e_fold
from agents.sb3.families import OFF_POLICY, ON_POLICY

_DISCOUNT_LAGS, _GAE_LAGS, _ROLLOUT_LAGS = 10, 5, 20
# A repeat is shortened until the budget holds this many decisions.
_FEWEST_DECISIONS = {"PPO": 800, "A2C": 800, "SAC": 25, "TD3": 25}
_FEWEST_ROLLOUTS = 20


@dataclass(frozen=True)
class Task:
    """What the settings depend on."""

    samples: int
    mixing_rate: float
    blind: bool = False
    longest_episode: int | None = None
    """Where the return of an episode is sought. None where the reward of a step is."""


def action_repeat(family: str | None, task: Task, rollout: int = 1) -> int:
    """The samples to a decision. Noise that is drawn at every sample hardly moves a slow state."""
    if not task.blind or task.longest_episode or family not in _FEWEST_DECISIONS:
        return 1
    if family in ON_POLICY:
        wanted = round(0.5 / task.mixing_rate)
    else:  # its data are of older policies, so each hold must show the long run alone
        wanted = math.ceil(4 * steps_per_e_fold(1 - task.mixing_rate))
    fewest = max(_FEWEST_DECISIONS[family], _FEWEST_ROLLOUTS * rollout)
    return max(1, min(wanted, task.samples // fewest))


def horizons(family: str | None, task: Task, repeat: int) -> dict[str, Any]:
    """Arguments for SB3, which counts decisions."""
    decisions = math.ceil(task.samples / repeat)
    lag = 1 / (1 - (1 - task.mixing_rate) ** repeat)
    horizon = _DISCOUNT_LAGS * max(lag, task.longest_episode or 0)
    gamma = 1 - 1 / (horizon if task.blind else max(horizon, 100))
    if family in OFF_POLICY:
        if not task.blind or task.longest_episode:
            steps = 2 * lag if task.blind else lag / 10
            return {"gamma": gamma, "n_steps": math.ceil(steps), "train_freq": 2, "batch_size": 256}
        # A bandit, with about as many gradient steps to a sample as above.
        updates = {"train_freq": 1, "gradient_steps": min(math.ceil(repeat / 2), 100)}
        return {"gamma": 0.0, "batch_size": 64, **updates}
    if family not in ON_POLICY:
        return {"gamma": gamma}
    gae_lambda = 1.0 if task.blind else max(0.95, 1 - 1 / (_GAE_LAGS * lag))
    common = {"gamma": gamma, "gae_lambda": gae_lambda}
    if family == "A2C":
        shortest = np.clip(decisions // 400, 20, 50) if task.blind else 50
        return common | {"n_steps": int(max(shortest, min(_GAE_LAGS * lag, decisions / 100)))}
    # A small budget must still have its updates, and one θ needs more of them to travel.
    rollouts, batches = (65, 2) if task.blind else (_FEWEST_ROLLOUTS, 4)
    largest = max(250, _ROLLOUT_LAGS * lag / batches)
    batch = int(np.clip(decisions // (rollouts * batches), 16, largest))
    return common | {"n_steps": batches * batch, "batch_size": batch}
