"""The settings that are lengths of time, each of which follows the lag, 1/`mixing_rate`.

A horizon of h lags credits an action with h/(1 + h) of its delayed effect, so a short one leads
to the stable point and not to the optimum. A blind policy has no state for a critic to bootstrap
from, so its returns must span the whole delay, and it holds each action to keep them short.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.base.settings import steps_per_e_fold
from perfenv.study.agent_specs.sb3.families import OFF_POLICY, ON_POLICY

_DISCOUNT_LAGS, _GAE_LAGS, _ROLLOUT_LAGS = 10, 5, 20
# A repeat is shortened until the budget holds this many decisions.
_FEWEST_DECISIONS = {"PPO": 800, "A2C": 800, "SAC": 25, "TD3": 25}
_FEWEST_ROLLOUTS = 20
# In steps, with room for rounding: five lags at the usual mixing rate of 0.1.
_LONGEST_SPAN = 50.5


@dataclass(frozen=True)
class Task:
    """What the settings depend on."""

    samples: int
    mixing_rate: float
    blind: bool = False
    episodes: tuple[int, ...] = ()
    """The lengths of some, where their return is sought. Empty where the reward of a step is."""
    shows_state: bool = True
    """Whether the sample responds to θ, so that a critic can carry the lag."""
    copies: int = 1
    """Of the env, which share the samples."""


def action_repeat(family: str | None, task: Task, rollout: int = 1) -> int:
    """The samples to a decision. Noise that is drawn at every sample hardly moves a slow state."""
    if not task.blind or family not in _FEWEST_DECISIONS:
        return 1
    if task.episodes:  # one θ to an episode, unless that outlasts the limit below
        wanted = task.samples
    elif family in ON_POLICY:
        wanted = round(0.5 / task.mixing_rate)
    else:  # its data are of older policies, so each hold must show the long run alone
        wanted = math.ceil(4 * steps_per_e_fold(1 - task.mixing_rate))
    fewest = max(_FEWEST_DECISIONS[family], _FEWEST_ROLLOUTS * rollout * task.copies)
    return max(1, min(wanted, task.samples // fewest))


def horizons(family: str | None, task: Task, repeat: int) -> dict[str, Any]:
    """Arguments for SB3, which counts decisions, and in `n_steps` and `train_freq` one copy's."""
    copies = task.copies
    hold = float(np.minimum(task.episodes or repeat, repeat).mean())
    decisions = math.ceil(task.samples / hold)
    lag = 1 / (1 - (1 - task.mixing_rate) ** repeat)
    horizon = _DISCOUNT_LAGS * max(lag, max(task.episodes, default=0) / repeat)
    gamma = 1 - 1 / (horizon if task.blind and not task.episodes else max(horizon, 100))
    if family in OFF_POLICY:
        if not task.blind:
            steps = math.ceil(lag / 10)
            updates = {"train_freq": 2, "gradient_steps": copies}
            return {"gamma": gamma, "n_steps": steps, "batch_size": 256, **updates}
        # A bandit, with about as many gradient steps to a sample as above.
        updates = {"train_freq": 1, "gradient_steps": copies * min(math.ceil(hold / 2), 100)}
        return {"gamma": gamma if task.episodes else 0.0, "batch_size": 64, **updates}
    if family == "DQN":
        return {
            "gamma": gamma,
            "n_steps": max(3, math.ceil(lag / 10)),
            "gradient_steps": copies,
            "target_update_interval": int(np.clip(decisions // 200, 10, 1000)),
        }
    if family not in ON_POLICY:
        return {"gamma": gamma}
    span = _GAE_LAGS * lag
    if task.shows_state and not task.blind and span > _LONGEST_SPAN:
        # The noise of so long a return would drown the gradient, above all in A2C's small batches.
        span = max(_LONGEST_SPAN, lag) if family == "PPO" else 1
    gae_lambda = 1.0 if task.blind else max(0.95, 1 - 1 / span)
    common = {"gamma": gamma, "gae_lambda": gae_lambda}
    if family == "A2C":
        shortest = np.clip(decisions // 400, 20, 50) if task.blind else 50
        steps = int(max(shortest, min(span, decisions / 100)))
        affordable = max(math.ceil(steps / copies), decisions // (100 * copies))
        return common | {"n_steps": min(steps, affordable)}
    # A small budget must still have its updates, and one θ needs more of them to travel.
    rollouts, batches = (65, 2) if task.blind else (_FEWEST_ROLLOUTS, 4)
    largest = max(250, _ROLLOUT_LAGS * lag * copies / batches)
    batch = int(np.clip(decisions // (rollouts * batches), 16, largest))
    share = math.ceil(batch / copies)
    return common | {"n_steps": batches * share, "batch_size": share * copies}
