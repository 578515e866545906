"""Building models, with the settings that give them their best chance on a chain."""

import inspect
import math
from typing import Any

import gymnasium as gym
import numpy as np

from agents.core.settings import lag_factor, number

# On one core, for the estimate of a study's length.
SECONDS_PER_SAMPLE = {"PPO": 6e-4, "A2C": 6e-4, "SAC": 5e-3, "TD3": 3.5e-3}
SEARCH_SPACE = {"peak_learning_rate": (1e-4, 1e-2), "exploration": (0.02, 0.6)}


def algorithm_class(algorithm: str | type) -> Any:
    import stable_baselines3

    return getattr(stable_baselines3, algorithm) if isinstance(algorithm, str) else algorithm


def family(algorithm: str | type) -> str | None:
    """Which of the four algorithms that we have settings for this is, or derives from."""
    names = [algorithm] if isinstance(algorithm, str) else [c.__name__ for c in algorithm.__mro__]
    return next((name for name in names if name in SECONDS_PER_SAMPLE), None)


def build(algorithm: str | type, env: gym.Env, *, seed: int, **settings: Any) -> Any:
    """A model whose first recommendation is the action 0. `settings` are those of `arguments`."""
    cls = algorithm_class(algorithm)
    model = cls(env=env, seed=seed, **arguments(algorithm, env, **settings))
    _start_at_zero(model, family(algorithm))
    return model


def arguments(
    algorithm: str | type,
    env: gym.Env,
    *,
    samples: int,
    mixing_rate: float | None = None,
    peak_learning_rate: float = 1e-3,
    exploration: float = math.exp(-1.5),
    **overrides: Any,
) -> dict[str, Any]:
    """What SB3's constructor gets. `overrides` go to it as they are.

    Args:
        samples: The budget, over which the learning rate falls from its peak to 0.
        exploration: The initial standard deviation of the actions.
    """
    from stable_baselines3.common.utils import LinearSchedule

    ours = {
        "policy": "MlpPolicy",
        "device": "cpu",
        # A horizon of ten lags. With a short one, the best policy is a different one.
        "gamma": max(0.99, 1 - (1 - lag_factor(mixing_rate)) / 10),
        "learning_rate": LinearSchedule(number("peak_learning_rate", peak_learning_rate), 0, 1),
    } | _settings(family(algorithm), env, samples, number("exploration", exploration))
    accepted = inspect.signature(algorithm_class(algorithm)).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        ours = {key: value for key, value in ours.items() if key in accepted}
    if "policy_kwargs" in ours and "policy_kwargs" in overrides:
        overrides["policy_kwargs"] = ours["policy_kwargs"] | overrides["policy_kwargs"]
    return ours | overrides


def _settings(name: str | None, env: gym.Env, samples: int, exploration: float) -> dict[str, Any]:
    from stable_baselines3.common.noise import NormalActionNoise

    gaussian = {"log_std_init": math.log(exploration)}
    off_policy = {
        "batch_size": 256,
        "learning_starts": 0,  # or its first actions would be uniform over the box
        "train_freq": 2,
        "tau": 0.05,
        "policy_kwargs": {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}},
    }
    zeros = np.zeros(env.action_space.shape or ())
    match name:
        case "PPO":
            batch = int(np.clip(samples // 80, 16, 250))  # so that a small budget still has updates
            return {"n_steps": 4 * batch, "batch_size": batch, "policy_kwargs": gaussian}
        case "A2C":
            return {
                "n_steps": 50,
                "gae_lambda": 0.95,
                "normalize_advantage": True,
                "policy_kwargs": gaussian,
            }
        case "SAC":
            return off_policy | {"ent_coef": f"auto_{exploration / 10}"}
        case "TD3":
            return off_policy | {"action_noise": NormalActionNoise(zeros, zeros + exploration)}
    return {}


def _start_at_zero(model: Any, name: str | None) -> None:
    import torch

    if name in ("PPO", "A2C"):
        heads = [model.policy.action_net]
    elif name == "SAC":
        heads = [model.actor.mu]
    else:
        heads = [model.actor.mu, model.actor_target.mu] if name == "TD3" else []
    for head in heads:
        last = [layer for layer in head.modules() if isinstance(layer, torch.nn.Linear)][-1]
        for parameter in last.parameters():
            torch.nn.init.zeros_(parameter)
