"""What tuning varies by default: about the settings that RL Baselines3 Zoo tunes (Raffin, 2020).

Zoo's values suit millions of steps. Ours lie round the untuned ones, which follow the lag and the
budget, so that each candidate can learn within that budget and costs at most a few times as much.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from perfenv.study.agent_specs.sb3.families import OFF_POLICY, ON_POLICY, family, parameters

_FEWEST_ROLLOUTS = 4
_CHOICES: dict[str, list[Any]] = {
    "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
    "clip_range": [0.1, 0.2, 0.3, 0.4],
    "n_epochs": [2, 5, 10, 20],
    "tau": [0.005, 0.01, 0.02, 0.05, 0.08],
    "n_critic_updates": [5, 10, 20],
    "cg_max_steps": [5, 15, 25],
    "n_delta": [4, 8, 16],
}


def search_space(
    algorithm: str | type, untuned: dict[str, Any], decisions: int, fixed: Iterable[str]
) -> dict[str, Any]:
    """In the form of a study file's `search`. `untuned` holds the constructor's arguments."""
    name, accepted = family(algorithm), parameters(algorithm)
    # The fewer the updates, the longer each must be.
    slowest = float(np.clip(10 / decisions, 1e-5, 5e-4))
    ranges: dict[str, Any] = {
        "peak_learning_rate": (5e-3, 0.5) if name == "ARS" else (slowest, 1e-2),
        "exploration": (0.02, 0.6),
    }
    choices = dict(_CHOICES)
    if untuned.get("gamma"):  # a bandit's 0 stays
        rate = 1 - untuned["gamma"]
        choices["gamma"] = [round(1 - rate * f, 8) for f in (10, 3, 1, 0.3) if rate * f < 1]
    if name in ON_POLICY:
        choices |= _rollouts(untuned, decisions, fixed)
        ranges |= {
            "ent_coef": (1e-8, 0.1),
            "vf_coef": {"low": 0.1, "high": 1.0, "log": False},
            "max_grad_norm": (0.3, 2.0),
        }
        if "cg_max_steps" in accepted:  # TRPO's step size
            ranges["target_kl"] = (1e-3, 0.1)
    elif name in OFF_POLICY:
        choices["batch_size"] = _multiples(untuned["batch_size"], 0.25, 0.5)
        choices["learning_starts"] = [0, decisions // 20, decisions // 5]
        if isinstance(untuned.get("train_freq"), int):
            choices["train_freq"] = _multiples(untuned["train_freq"], 0.5, 2)
    ours = {"peak_learning_rate", "exploration"}
    if name in (*ON_POLICY, *OFF_POLICY):
        widest = 256 if name in ON_POLICY else 128  # the others update at almost every sample
        choices["net_arch"] = [[64], [64, 64], [widest, widest]]
        choices["activation_fn"] = ["Tanh", "ReLU"]
        ours |= {"net_arch", "activation_fn"}
    if name == "TD3":
        choices["noise_type"] = ["normal", "ornstein-uhlenbeck"]
        ours.add("noise_type")
    for key, values in choices.items():
        if isinstance(usual := untuned.get(key), int | float):
            values = sorted({usual, *(own for own in values if abs(own - usual) > 1e-8)})
        if len(values) > 1:
            ranges[key] = {"choices": values}
    return {key: span for key, span in ranges.items() if key in ours or key in accepted}


def _rollouts(untuned: dict[str, Any], decisions: int, fixed: Iterable[str]) -> dict[str, Any]:
    """Lengths of which the budget holds several, and batches that divide every one of them."""
    steps, copies = untuned["n_steps"], untuned.get("n_envs", 1)
    batch = untuned.get("batch_size")
    lengths = [
        length
        for length in ([] if "n_steps" in fixed else _multiples(steps, 0.25, 0.5, 2, 4))
        if 1 < length * copies <= decisions / _FEWEST_ROLLOUTS
        and (not batch or length * copies % (2 * batch) == 0)
    ]
    batches = [
        size
        for size in (_multiples(batch, 0.5, 2) if batch else [])
        if size > 1 and all(length * copies % size == 0 for length in [steps, *lengths])
    ]
    return {"n_steps": lengths, "batch_size": batches}


def _multiples(count: int, *factors: float) -> list[int]:
    return [max(1, int(count * factor)) for factor in factors]
