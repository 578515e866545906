"""`--set FIELD=VALUE`, read by the type of the field."""

import ast
import contextlib
import inspect
import os
import re
import tomllib
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from perfenv.envs import loading
from perfenv.envs.registry import registered

_WANTED = {bool: "true or false", int: "a whole number", float: "a number", list: "a list [1, 2]"}
_SEQUENCES = (tuple, list, Sequence, np.ndarray)


def parse_fields(env: str, assignments: list[str] | None) -> dict[str, object]:
    fields = {}
    for assignment in assignments or []:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ValueError(
                f"--set takes FIELD=VALUE, such as mixing_rate=0.2; got {assignment!r}"
            )
        fields[name] = _typed(name, text, _kinds(_maker(env), name))
    return fields


def _typed(name: str, text: str, kinds: set[type]) -> object:
    """With no `kinds` to go by, the value is whatever it looks like."""
    value = _literal(text)
    kind = list if isinstance(value, list | tuple) else type(value)
    if not kinds or kind in kinds or (name == "bounds" and kind is dict):
        return value
    if kind is int and kinds & {float, list}:
        return float(text) if float in kinds else value
    if isinstance(value, float) and (list in kinds or (int in kinds and value.is_integer())):
        return value if list in kinds else int(value)  # a lone number stands for every entry
    if str in kinds:
        return text
    wanted = " or ".join(words for kind, words in _WANTED.items() if kind in kinds)
    raise ValueError(f"--set {name} must be {wanted}, got {text!r}")


def _literal(text: str) -> object:
    """As TOML or Python writes it (0.1, .5, [1, 2], true, False), and anything else is text."""
    python = re.sub(r"(?<=[-(\[, ])inf(?= *[,)\]])", "1e999", text)  # which has no literal for it
    for read in (
        lambda: tomllib.loads(f"value = {text}")["value"],
        lambda: ast.literal_eval(python),
    ):
        with contextlib.suppress(SyntaxError, TypeError, ValueError):
            return read()
    return {"true": True, "false": False}.get(text.lower(), text)


def _maker(env: str) -> Callable[..., object] | None:
    """What the fields go to. None leaves an unknown env to be refused where it is built."""
    if ":" in env and env.rpartition(":")[2].isidentifier():
        return loading.load(env, Path())
    module, _, id = env.rpartition(":")
    if module:
        __import__(module)
    for name in (id, f"perfenv/{id}"):
        if name in gym.registry:
            entry = registered().get(name, gym.registry[name].entry_point)
            return load_env_creator(entry) if isinstance(entry, str) else entry
    return None


def _kinds(maker: Callable[..., object] | None, name: str) -> set[type]:
    """Which of bool, int, float, str, list and None the field takes. Empty if that is unknown."""
    if not callable(maker) or name not in (parameters := inspect.signature(maker).parameters):
        return set()
    with contextlib.suppress(NameError):  # an annotation for type checkers alone
        parameters = inspect.signature(maker, eval_str=True).parameters
    hint, default = parameters[name].annotation, parameters[name].default
    union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    kinds = {_kind(option) for option in (typing.get_args(hint) if union else [hint])}
    if None in kinds:  # so the default is the only guide, and 1 may stand for any number
        kinds = {_kind(type(default))} if default is not None else set()
        kinds |= {float} if kinds == {int} else set()
    return {kind for kind in kinds if kind is not None}


def _kind(hint: object) -> type | None:
    origin = typing.get_origin(hint) or hint
    if origin in _SEQUENCES:
        return list
    if isinstance(origin, type) and issubclass(origin, os.PathLike):
        return str
    return next((kind for kind in (bool, int, float, str, types.NoneType) if origin is kind), None)
