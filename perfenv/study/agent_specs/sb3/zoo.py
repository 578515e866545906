"""The hyperparameter files of RL Baselines3 Zoo (Raffin, 2020), read as data."""

import difflib
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from perfenv.core.arguments import unknown
from perfenv.core.errors import UnsuitableError

_LARGEST_FILE = 2**18
# In pieces of JSON. Aliases of aliases can make a few lines stand for billions.
_LARGEST_ENTRY = 10_000
# The study's budget replaces the first, and the second only shapes Zoo's own logs.
_WITHOUT_EFFECT = ("n_timesteps", "monitor_kwargs")
_ON_THE_ENV = "wrap the study's env instead, so that every agent meets the same one"
_REMEDIES = {
    "env_wrapper": _ON_THE_ENV,
    "vec_env_wrapper": _ON_THE_ENV,
    "frame_stack": _ON_THE_ENV,
    "env_kwargs": "give them as the env's `fields`",
    "callback": "give the callback itself, as the setting `callback`",
    "replay_buffer_class": "give the class itself, as the setting `replay_buffer_class`",
}


def entry_for(path: Path, names: Iterable[str], allowed: list[str]) -> dict[str, Any]:
    """The entry under the first of an env's `names` that the file has, or else under `default`."""
    entries, names = _read(path), list(names)
    keys = list(dict.fromkeys([*names, *(name.rpartition("/")[2] for name in names), "default"]))
    if (key := next((key for key in keys if key in entries), None)) is None:
        near = difflib.get_close_matches(keys[-2], map(str, entries), n=1)
        raise UnsuitableError(
            f"{path} has no entry {' or '.join(map(repr, keys))}"
            + (f". The nearest is {near[0]!r}" if near else "")
        )
    try:
        return checked(entries[key], allowed)
    except ValueError as error:
        raise ValueError(f"in the entry {key!r} of {path}, {error}") from None


def checked(entry: object, allowed: list[str]) -> dict[str, Any]:
    """The settings of an entry that have an effect. The algorithm takes those `allowed`."""
    if not isinstance(entry, Mapping):
        raise ValueError("the settings must be lines such as `n_steps: 256`")
    settings = {key: value for key, value in entry.items() if key not in _WITHOUT_EFFECT}
    try:
        pieces = json.JSONEncoder(default=str).iterencode(settings)
        is_small = next(itertools.islice(pieces, _LARGEST_ENTRY, None), None) is None
    except (ValueError, TypeError, RecursionError):  # it holds itself, or a date is a key
        is_small = False
    if not is_small:
        raise ValueError("the settings must be a few plain values")
    if settings.get("frame_stack") == 1:
        del settings["frame_stack"]
    if refused := [key for key in settings if key in _REMEDIES and settings[key]]:
        raise ValueError(
            "; ".join(f"{key} cannot be honoured: {_REMEDIES[key]}" for key in refused)
        )
    settings = {key: value for key, value in settings.items() if key not in _REMEDIES}
    for key in settings:
        if key not in allowed:
            raise unknown("setting", key, allowed)
    return settings


def _read(path: Path) -> Mapping[str, object]:
    import yaml

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"{path} is too large for hyperparams: over {_LARGEST_FILE:,} bytes")
        with path.open("rb") as file:
            entries = yaml.safe_load(file)
    except OSError as error:
        raise ValueError(f"hyperparams: cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} must be plain YAML, saved as UTF-8: {cause}") from None
    if not isinstance(entries, Mapping):
        raise ValueError(f"{path} must be YAML with an entry for each env's id, or for `default`")
    return entries
