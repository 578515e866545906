"""Building models, with settings that suit a chain. They expect an env in a `PolicyWrapper`."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from agents.base.settings import lag_factor
from perfenv.core.arguments import number, unknown
from perfenv.study.agent_specs.sb3.decisions import Budget, Decisions
from perfenv.study.agent_specs.sb3.families import (
    OFF_POLICY,
    ON_POLICY,
    algorithm_class,
    family,
    is_recurrent,
    known_base,
    parameters,
    without_text,
)
from perfenv.study.agent_specs.sb3.horizons import Task, action_repeat, horizons
from perfenv.study.agent_specs.sb3.notation import translated

ZOO_SETTINGS = ("n_envs", "normalize", "noise_type", "noise_std")
SHORTHANDS = ("peak_learning_rate", "exploration", "net_arch", "activation_fn")
_EXPLORATION = math.exp(-1.5)


def build(
    algorithm: str | type, env: gym.Env | list[gym.Env], *, seed: int, **settings: Any
) -> Any:
    """A model whose first recommendation is the action 0, on an env or on `n_envs` copies of it.

    `settings` are those of `arguments`.
    """
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

    copies = env if isinstance(env, list) else [env]
    given = arguments(algorithm, copies[0], **settings)
    repeat, normalize, _ = (given.pop(k, None) for k in ("action_repeat", "normalize", "n_envs"))
    burn_in = repeat // 2 if family(algorithm) in OFF_POLICY and settings.get("blind") else 0
    budget, episodic = Budget(), bool(settings.get("episodes"))
    held = [Decisions(own, budget, repeat, burn_in, episodic=episodic) for own in copies]
    vector: VecEnv = DummyVecEnv([functools.partial(Monitor, own) for own in held])
    if normalize is not None:
        constant = {"norm_obs": False} if settings.get("blind") else {}  # it would become 0
        vector = VecNormalize(vector, **{"gamma": given.get("gamma", 0.99)} | normalize | constant)
    model = algorithm_class(algorithm)(env=vector, seed=seed, **given)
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
    hyperparams: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """What SB3's constructor gets, with `action_repeat`, and `n_envs` and `normalize` if given.

    Args:
        samples: The budget, over which the learning rate falls from its peak to 0.
        blind: Whether `env` shows a constant.
        episodes: The lengths of some, where the return of an episode is sought.
        shows_state: Whether the sample responds to θ.
        hyperparams: An entry of RL Zoo's. It rests on SB3's defaults, so it replaces all of ours.
        settings: They override either.
    """
    name, settings = family(algorithm), translated(settings)
    entry = translated(hyperparams or {})
    given = entry | settings
    copies = given.get("n_envs") or 1
    task = Task(samples, 1 - lag_factor(mixing_rate), blind, episodes, shows_state, copies)
    rollout = given.get("n_steps", 1) if name in ON_POLICY else 1
    # A memory counts steps, so it must be trained at the pace at which it is deployed.
    usual = 1 if is_recurrent(algorithm) else action_repeat(name, task, rollout)
    repeat = given.get("action_repeat") or usual
    result: dict[str, Any] = {
        "policy": "MlpLstmPolicy" if is_recurrent(algorithm) else "MlpPolicy",
        "device": "cpu",
    }
    if hyperparams is None:
        ours = _expanded(algorithm, _our_defaults(algorithm, task, repeat, given))
        result |= {k: v for k, v in ours.items() if k in (*parameters(algorithm), *ZOO_SETTINGS)}
    for layer in (_expanded(algorithm, entry), _expanded(algorithm, settings)):
        if result.get("policy_kwargs") and "policy_kwargs" in layer:
            layer["policy_kwargs"] = result["policy_kwargs"] | (layer["policy_kwargs"] or {})
        result |= layer
    noise = result.pop("noise_type", "normal"), result.pop("noise_std", None)
    if noise[1] is not None or given.get("noise_type"):
        result |= {} if "action_noise" in given else _action_noise(algorithm, env, *noise)
    if name == "PPO" and "batch_size" in result.keys() - given and result.get("n_steps"):
        result["batch_size"] = min(result["batch_size"], result["n_steps"] * copies)  # or SB3 warns
    if name in ON_POLICY:
        result |= _batches(algorithm, result, ours=hyperparams is None)
    _refuse_conflicts(algorithm, result)
    return result | {"action_repeat": repeat}


def _our_defaults(
    algorithm: str | type, task: Task, repeat: int, given: dict[str, Any]
) -> dict[str, Any]:
    name, network = family(algorithm), dict[str, Any]()
    ours = horizons(name, task, repeat) | {"peak_learning_rate": 0.05 if name == "ARS" else 1e-3}
    if name in (*ON_POLICY, *OFF_POLICY, "ARS"):
        ours["exploration"] = _EXPLORATION
    if name in (*OFF_POLICY, "DQN"):
        network["net_arch"] = [64, 64]
        # CrossQ drops its own settings of Adam if it is given any.
        own_optimiser = "optimizer_class" in (given.get("policy_kwargs") or {})
        if known_base(algorithm) != "CrossQ" and not own_optimiser:
            network["optimizer_kwargs"] = {"fused": True}
    if name in OFF_POLICY:  # with a later start, its first actions would be uniform over the box
        ours |= {"learning_starts": 0, "tau": 0.05}
    elif name == "DQN":
        ours |= {"batch_size": 128, "train_freq": 2, "exploration_fraction": 0.2}
    elif name == "ARS":  # linear, as published, but with a bias
        network["net_arch"] = []
    if is_recurrent(algorithm):
        network["lstm_hidden_size"] = 64
    if name == "PPO" and task.blind and task.episodes:  # clipping would stall θ on noisy returns
        ours |= {"clip_range": 0.5, "n_epochs": 5}
    if given.get("use_sde"):
        ours["sde_sample_freq"] = 4  # SB3 would draw once a rollout, which shows no gradient
    if "replay_buffer_class" in given or given.get("optimize_memory_usage"):
        ours.pop("n_steps", None)  # which only SB3's own n-step buffer can give
    return ours | ({"policy_kwargs": network} if network else {})


def _expanded(algorithm: str | type, settings: dict[str, Any]) -> dict[str, Any]:
    """With SB3's own settings in place of the `SHORTHANDS`, over which those have precedence."""
    from stable_baselines3.common.utils import LinearSchedule

    rest = {key: value for key, value in settings.items() if key not in SHORTHANDS}
    network: dict[str, Any] = {
        key: settings[key] for key in ("net_arch", "activation_fn") if key in settings
    }
    if (peak := settings.get("peak_learning_rate")) is not None:
        rest.setdefault("learning_rate", LinearSchedule(number("peak_learning_rate", peak), 0, 1))
    if "exploration" in settings:
        deviation = number("exploration", settings["exploration"])
        match family(algorithm):
            case "PPO" | "A2C":
                network["log_std_init"] = math.log(deviation)
            case "SAC":
                rest.setdefault("ent_coef", f"auto_{deviation / 10}")
            case "TD3":
                rest.setdefault("noise_std", deviation)
            case "ARS":
                rest.setdefault("delta_std", deviation / 4)
            case _:
                raise ValueError("exploration does not apply to it: use SB3's own settings")
    return rest | (
        {"policy_kwargs": network | (rest.get("policy_kwargs") or {})} if network else {}
    )


def _action_noise(algorithm: str | type, env: gym.Env, kind: Any, deviation: Any) -> dict[str, Any]:
    from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

    kinds = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
    if kind is None:
        return {}
    if "action_noise" not in parameters(algorithm):
        raise ValueError("noise_type and noise_std apply only to algorithms such as TD3 and SAC")
    if (kind := str(kind).strip()) not in kinds:
        raise unknown("noise_type", kind, kinds)
    zeros = np.zeros(env.action_space.shape or ())
    return {"action_noise": kinds[kind](zeros, zeros + number("noise_std", deviation, "[0, inf)"))}


def _batches(algorithm: str | type, given: dict[str, Any], ours: bool) -> dict[str, Any]:
    """Advantages are normalised where they can be, if that is the default: `ours`, or SB3's."""
    usual = parameters(algorithm)
    sizes = {key: usual.get(key) for key in ("n_steps", "batch_size")} | given
    if not isinstance(sizes["n_steps"], int):  # a subclass that hides it
        return {}
    possible = _can_normalise(known_base(algorithm), sizes)
    if "normalize_advantage" not in usual or "normalize_advantage" in given:
        return {}
    return {"normalize_advantage": possible} if ours or not possible else {}


def _refuse_conflicts(algorithm: str | type, given: dict[str, Any]) -> None:
    """Those that SB3 would find only in training."""
    if known_base(algorithm) == "CrossQ" and given.get("batch_size") == 1:
        raise ValueError("batch_size=1 leaves CrossQ's batch normalisation no variance")
    for key, default in parameters(algorithm).items():
        is_blank = given.get(key, default) is None and key != "batch_size"  # a whole rollout
        if isinstance(default, int | float) and (is_blank or isinstance(given.get(key), str)):
            kind = "true or false" if isinstance(default, bool) else "a number"
            raise ValueError(f"{key} must be {kind}, got {given[key]!r:.200}")
    for key in without_text(algorithm):
        if isinstance(given.get(key), str):
            raise ValueError(f"{key} cannot be text, got {given[key]!r:.200}")
    match given:
        case {"train_freq": (_, "episode"), "n_envs": int(copies)} if copies > 1:
            raise ValueError(f"a train_freq in episodes needs n_envs=1, got {copies}")


def _can_normalise(base: str, given: dict[str, Any]) -> bool:
    """Whether no batch of advantages is a single one, whose standard deviation is NaN."""
    steps = given["n_steps"] * (given.get("n_envs") or 1)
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
