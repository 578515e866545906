"""Building models, with settings that suit a chain. They expect an env in a `PolicyWrapper`."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from agents.base.settings import lag_factor
from perfenv.core.arguments import number, whole_number
from perfenv.study.agent_specs.sb3.decisions import Decisions
from perfenv.study.agent_specs.sb3.families import (
    OFF_POLICY,
    ON_POLICY,
    algorithm_class,
    family,
    is_recurrent,
    known_base,
    parameters,
)
from perfenv.study.agent_specs.sb3.horizons import Task, action_repeat, horizons

OUR_SETTINGS = ("peak_learning_rate", "exploration", "net_arch", "activation_fn", "noise_type")
_COUNTS = ("n_steps", "batch_size", "n_epochs", "sub_sampling_factor", "action_repeat")


def build(algorithm: str | type, env: gym.Env, *, seed: int, **settings: Any) -> Any:
    """A model whose first recommendation is the action 0. `settings` are those of `arguments`."""
    given = arguments(algorithm, env, **settings)
    repeat = given.pop("action_repeat")
    burn_in = repeat // 2 if family(algorithm) in OFF_POLICY and settings.get("blind") else 0
    env = Decisions(env, repeat, burn_in, episodic=bool(settings.get("episodes")))
    model = algorithm_class(algorithm)(env=env, seed=seed, **given)
    _start_at_zero(model, family(algorithm))
    return model


def arguments(
    algorithm: str | type,
    env: gym.Env,
    *,
    samples: int,
    mixing_rate: float | None = None,
    blind: bool = False,
    episodes: tuple[int, ...] = (),
    shows_state: bool = True,
    peak_learning_rate: float | None = None,
    exploration: float = math.exp(-1.5),
    noise_type: str = "normal",
    **overrides: Any,
) -> dict[str, Any]:
    """What SB3's constructor gets, and `action_repeat`. `overrides` replace any of them.

    Args:
        samples: The budget, over which the learning rate falls from its peak to 0.
        blind: Whether `env` shows a constant.
        episodes: The lengths of some, where the return of an episode is sought.
        shows_state: Whether the sample responds to θ.
        exploration: The initial standard deviation of the actions.
    """
    import torch
    from stable_baselines3.common.utils import LinearSchedule

    name, exploration = family(algorithm), number("exploration", exploration)
    overrides |= {k: whole_number(k, overrides[k]) for k in _COUNTS if overrides.get(k) is not None}
    if peak_learning_rate is None:
        peak_learning_rate = 0.05 if name == "ARS" else 1e-3
    task = Task(samples, 1 - lag_factor(mixing_rate), blind, episodes, shows_state)
    rollout = overrides.get("n_steps", 1) if name in ON_POLICY else 1
    # A memory counts steps, so it must be trained at the pace at which it is deployed.
    usual = 1 if is_recurrent(algorithm) else action_repeat(name, task, rollout)
    repeat = overrides.pop("action_repeat", None) or usual
    ours = {
        "policy": "MlpLstmPolicy" if is_recurrent(algorithm) else "MlpPolicy",
        "device": "cpu",
        "learning_rate": LinearSchedule(number("peak_learning_rate", peak_learning_rate), 0, 1),
        **horizons(name, task, repeat),
        **_settings(algorithm, env, exploration, noise_type),
    }
    if name == "PPO" and blind and episodes:  # returns are noisy, and clipping would stall θ
        ours |= {"clip_range": 0.5, "n_epochs": 5}
    if overrides.get("use_sde"):
        ours["sde_sample_freq"] = 4  # SB3 would draw once a rollout, which shows no gradient
    if "replay_buffer_class" in overrides or overrides.get("optimize_memory_usage"):
        ours.pop("n_steps", None)  # which only SB3's own n-step buffer can give
    if name in ON_POLICY:
        ours["normalize_advantage"] = _can_normalise(known_base(algorithm), ours | overrides)
    if known_base(algorithm) == "CrossQ" and overrides.get("batch_size") == 1:
        raise ValueError("batch_size=1 leaves CrossQ's batch normalisation no variance")
    accepted = parameters(algorithm)
    ours = {key: value for key, value in ours.items() if key in accepted}
    if "net_arch" in overrides:
        ours["policy_kwargs"]["net_arch"] = overrides.pop("net_arch")
    if "activation_fn" in overrides:
        ours["policy_kwargs"]["activation_fn"] = getattr(torch.nn, overrides.pop("activation_fn"))
    if "policy_kwargs" in ours and "policy_kwargs" in overrides:
        overrides["policy_kwargs"] = ours["policy_kwargs"] | (overrides["policy_kwargs"] or {})
    return ours | overrides | {"action_repeat": repeat}


def _settings(
    algorithm: str | type, env: gym.Env, exploration: float, noise_type: str
) -> dict[str, Any]:
    from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

    # CrossQ drops its own settings of Adam if it is given any.
    fused = {} if known_base(algorithm) == "CrossQ" else {"optimizer_kwargs": {"fused": True}}
    off_policy = {
        "learning_starts": 0,  # or its first actions would be uniform over the box
        "tau": 0.05,
        "policy_kwargs": {"net_arch": [64, 64], **fused},
    }
    zeros = np.zeros(env.action_space.shape or ())
    match family(algorithm):
        case "PPO" | "A2C":
            memory = {"lstm_hidden_size": 64} if is_recurrent(algorithm) else {}
            return {"policy_kwargs": {"log_std_init": math.log(exploration), **memory}}
        case "SAC":
            return off_policy | {"ent_coef": f"auto_{exploration / 10}"}
        case "TD3":
            noise = NormalActionNoise if noise_type == "normal" else OrnsteinUhlenbeckActionNoise
            return off_policy | {"action_noise": noise(zeros, zeros + exploration)}
        case "ARS":  # linear, as published, but with a bias
            return {"delta_std": exploration / 4, "policy_kwargs": {"net_arch": []}}
    return {}


def _can_normalise(base: str, given: dict[str, Any]) -> bool:
    """Whether no batch of advantages is a single one, whose standard deviation is NaN."""
    steps = given["n_steps"]
    batch = given.get("batch_size") or steps
    stride = given.get("sub_sampling_factor", 1)
    causes = {
        "n_steps=1": steps == 1,
        f"sub_sampling_factor={stride}": base == "TRPO" and steps <= stride,
        "batch_size=1": base in ("PPO", "RecurrentPPO") and batch == 1,
        # PPO skips such a last batch itself.
        f"n_steps={steps} with batch_size={batch}": base == "RecurrentPPO" and steps % batch == 1,
    }
    cause = next((setting for setting, applies in causes.items() if applies), None)
    if cause and given.get("normalize_advantage"):
        raise ValueError(
            f"{cause} leaves a batch of one advantage, which cannot be normalised: change that, "
            "or leave out normalize_advantage"
        )
    return cause is None


def _start_at_zero(model: Any, name: str | None) -> None:
    import torch

    if name in ON_POLICY:
        heads = [model.policy.action_net]
    elif name == "SAC":
        heads = [model.actor.mu]
    else:
        heads = [model.actor.mu, model.actor_target.mu] if name == "TD3" else []
    for head in heads:
        last = [layer for layer in head.modules() if isinstance(layer, torch.nn.Linear)][-1]
        for parameter in last.parameters():
            torch.nn.init.zeros_(parameter)
