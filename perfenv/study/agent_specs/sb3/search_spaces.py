"""What tuning varies by default: about the settings that RL Baselines3 Zoo tunes (Raffin, 2020).

Zoo's values suit millions of steps. Ours lie round the untuned ones, which follow the lag and the
budget, so that each candidate can learn within that budget and costs at most a few times as much.
"""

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
# Each of ours, and the settings that leave it no effect.
_OVERRULED_BY = {
    "peak_learning_rate": {"learning_rate"},
    "exploration": {"log_std_init", "noise_std", "action_noise", "delta_std"},
    "net_arch": {"net_arch"},
    "activation_fn": {"activation_fn"},
    "noise_type": {"action_noise"},
}


def search_space(
    algorithm: str | type,
    untuned: dict[str, Any],
    *,
    decisions: int,
    fixed: dict[str, Any],
    keeps_pace: bool,
    discrete: bool,
) -> dict[str, Any]:
    """In the form of a study file's `search`.

    Args:
        untuned: The constructor's arguments, under our defaults.
        fixed: The user's settings.
        keeps_pace: Whether `gradient_steps` is given, which is meant for its own `train_freq`.
        discrete: Whether the actions are.
    """
    name, accepted = family(algorithm), parameters(algorithm)
    # The fewer the updates, the longer each must be.
    slowest = float(np.clip(10 / decisions, 1e-5, 5e-4))
    ranges: dict[str, Any] = {
        "peak_learning_rate": (5e-3, 0.5) if name == "ARS" else (slowest, 1e-2),
    }
    if name == "ARS" or (name and not discrete and not (name == "SAC" and "ent_coef" in fixed)):
        ranges["exploration"] = (0.02, 0.6)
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
    elif name in (*OFF_POLICY, "DQN"):
        choices["batch_size"] = _multiples(untuned["batch_size"], 0.25, 0.5)
        choices["learning_starts"] = [0, decisions // 20, decisions // 5]
        if isinstance(untuned["train_freq"], int) and not keeps_pace:
            choices["train_freq"] = _multiples(untuned["train_freq"], 0.5, 2)
    if name == "DQN":
        del choices["tau"]  # it copies its target network whole
        choices["target_update_interval"] = _multiples(untuned["target_update_interval"], 0.25, 4)
        ranges |= {"exploration_fraction": (0.05, 0.5), "exploration_final_eps": (0.005, 0.2)}
    if name in (*ON_POLICY, *OFF_POLICY, "DQN"):
        widest = 256 if name in ON_POLICY else 128  # the others update at almost every sample
        choices["net_arch"] = [[64], [64, 64], [widest, widest]]
        choices["activation_fn"] = ["Tanh", "ReLU"]
    if name == "TD3":
        choices["noise_type"] = ["normal", "ornstein-uhlenbeck"]
    for key, values in choices.items():
        if isinstance(usual := untuned.get(key), int | float):
            values = sorted({usual, *(own for own in values if abs(own - usual) > 1e-8)})
        if len(values) > 1:
            ranges[key] = {"choices": values}
    given = {*fixed, *(fixed.get("policy_kwargs") or ())}
    ours = {key for key, overruling in _OVERRULED_BY.items() if not overruling & given}
    return {key: span for key, span in ranges.items() if key in ours or key in accepted}


def _rollouts(untuned: dict[str, Any], decisions: int, fixed: dict[str, Any]) -> dict[str, Any]:
    """Lengths of which the budget holds several, and batches that divide every one of them."""
    if "n_steps" not in untuned:  # a subclass that hides it
        return {}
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
