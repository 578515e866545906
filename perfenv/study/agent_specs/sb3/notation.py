"""RL Zoo's ways of writing settings, turned into what SB3 takes. No text is ever evaluated."""

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

from perfenv.core.arguments import number, real_number, unknown, whole_number

MAX_COPIES = 1024
# The least that each may be.
_COUNTS = {
    **dict.fromkeys(("n_steps", "batch_size", "n_epochs", "buffer_size", "action_repeat"), 1),
    **dict.fromkeys(("sub_sampling_factor", "policy_delay", "target_update_interval"), 1),
    "learning_starts": 0,
    "gradient_steps": -1,
    "sde_sample_freq": -1,
}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")
# A tuple or dict reaches the network as one vector, which is all that these would make of it.
_SAME_POLICY = {"MultiInputPolicy": "MlpPolicy", "MultiInputLstmPolicy": "MlpLstmPolicy"}
_NORMALIZE_FLAGS = ("norm_obs", "norm_reward")
_NORMALIZE_NUMBERS = ("clip_obs", "clip_reward", "gamma", "epsilon")


def translated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Values that are already SB3's stay as they are."""
    return {
        key: None if value is None else _translated(key, value) for key, value in settings.items()
    }


def _translated(key: str, value: Any) -> Any:
    from stable_baselines3.common.utils import LinearSchedule

    value = value if key == "tensorboard_log" else _as_number(value)
    match key, value:
        case _ if key in _COUNTS:
            return whole_number(key, value, _COUNTS[key])
        case "n_envs", _:
            return whole_number(key, value, maximum=MAX_COPIES)
        case "gamma" | "gae_lambda" | "tau", _:
            return number(key, value, "[0, 1]")
        case "normalize", _:
            return _normalize(_literal(key, value))
        case "policy_kwargs", _:
            given = _table(key, _literal(key, value))
            return {name: _policy_argument(name, own) for name, own in given.items()}
        case "replay_buffer_kwargs", _:
            return _table(key, _literal(key, value))
        case "net_arch" | "activation_fn", _:
            return _policy_argument(key, value)
        case "train_freq", [count, "step" | "episode" as unit]:
            return whole_number(key, count), unit
        case "train_freq", _ if not isinstance(value, tuple):
            return whole_number(key, value)
        case "policy", str() if "Cnn" in value:
            raise ValueError(f"policy {value} cannot be honoured: a sample is one flat vector here")
        case "policy", str():
            return _SAME_POLICY.get(value, value)
        case "clip_range_vf", int() | float() if value < 0:  # Zoo's word for no clipping
            return None
        case _, str() if key in _SCHEDULES:
            if not isinstance(first := _as_number(value.removeprefix("lin_")), str):
                return LinearSchedule(number(f"the start of the schedule of {key}", first), 0, 1)
            raise ValueError(f"{key} must be a number or a schedule like lin_3e-4, got {value!r}")
    return value


def _as_number(value: Any) -> Any:
    """YAML takes 3e-4, with no point, for text."""
    with contextlib.suppress(ValueError):
        return real_number("", float(value)) if isinstance(value, str) else value
    return value


def _normalize(given: object) -> dict[str, Any] | None:
    """The arguments of `VecNormalize`, or None for none."""
    if isinstance(given, bool):
        return {} if given else None
    arguments = _table("normalize, unless true or false,", given)
    for name, value in arguments.items():
        if name in _NORMALIZE_NUMBERS:
            arguments[name] = number(f"{name} in normalize", _as_number(value), "[0, inf]")
        elif name not in _NORMALIZE_FLAGS:
            raise unknown("key of normalize", name, (*_NORMALIZE_FLAGS, *_NORMALIZE_NUMBERS))
        elif not isinstance(value, bool):
            raise ValueError(f"{name} in normalize must be true or false, got {value!r}")
    return arguments


def _policy_argument(name: str, value: Any) -> Any:
    match name, value:
        case "net_arch" | "optimizer_kwargs", str():
            return _policy_argument(name, _literal(name, value))
        case "net_arch", [Mapping() as separate]:  # as Zoo wrote it before SB3 1.8
            return _policy_argument(name, separate)
        case "net_arch", Mapping():
            return {part: _policy_argument(name, widths) for part, widths in value.items()}
        case "net_arch", [*widths]:
            return [whole_number("a width in net_arch", width, maximum=10**4) for width in widths]
        case "optimizer_kwargs", Mapping():
            return {key: _as_number(own) for key, own in value.items()}
        case "activation_fn" | "optimizer_class" | "features_extractor_class", str():
            return _class_named(value)
    return _as_number(value)


def _table(name: str, value: object) -> dict[str, Any]:
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise ValueError(f"{name} must be a table or text like dict(a=1), got {value!r:.200}")
    return dict(value)


def _literal(name: str, text: object) -> Any:
    """The value of Python's text for plain data, `dict(...)` and the classes that we know."""
    if not isinstance(text, str):
        return text
    try:
        return _value_of(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"{name} cannot be read: {text!r:.200}") from None
    except ValueError as error:
        raise ValueError(f"{name} cannot be honoured: {error}") from None


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.List(items):
            return list(map(_value_of, items))
        case ast.Tuple(items):
            return tuple(map(_value_of, items))
        case ast.Dict(keys, values) if all(keys):
            return {_value_of(k): _value_of(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Call(ast.Name("dict"), [], keywords) if all(own.arg for own in keywords):
            return {own.arg: _value_of(own.value) for own in keywords}
        case ast.Name() | ast.Attribute():
            return _class_named(ast.unparse(node))
    raise ValueError(f"{ast.unparse(node):.200} is code, and only data is read")


def _class_named(text: str) -> type:
    """One of torch's activations or optimisers, by its name in any case."""
    import torch
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
    from stable_baselines3.common.torch_layers import FlattenExtractor

    known = [getattr(torch.nn, name) for name in torch.nn.modules.activation.__all__]
    known += [own for own in vars(torch.optim).values() if isinstance(own, type)]
    known += [torch.nn.Identity, RMSpropTFLike, FlattenExtractor]
    *modules, name = text.split(".")
    for cls in known:
        is_its_path = set(modules) <= {"torch", "th", "nn", "optim", *cls.__module__.split(".")}
        if is_its_path and cls.__name__.lower() == name.lower().replace("_", ""):
            return cls
    raise ValueError(f"{text:.200} is not one of torch's activations or optimisers, like nn.ReLU")
