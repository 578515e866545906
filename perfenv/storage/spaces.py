"""Gymnasium spaces as JSON, with all that `gymnasium.spaces.flatten` reads of them."""

from typing import Any

import numpy as np
from gymnasium import spaces

# For each simple space, its constructor's arguments, and the attributes that hold them.
_ARGUMENTS = {
    "Box": {"low": "low", "high": "high", "dtype": "dtype"},
    "Discrete": {"n": "n", "start": "start"},
    "MultiBinary": {"n": "shape"},
    "MultiDiscrete": {"nvec": "nvec", "start": "start"},
    "Text": {"max_length": "max_length", "min_length": "min_length", "charset": "character_list"},
}


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    """Describe a space whose samples have a fixed size.

    Raises:
        TypeError: If it is of a kind that Gymnasium does not define, or JSON cannot hold a key.
    """
    if isinstance(space, spaces.Dict):
        keys = [*map(_key, space)]
        return {"kind": "Dict", "keys": keys, "parts": [*map(space_to_json, space.values())]}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"kind": kind, "parts": [*map(space_to_json, space.spaces)]}
    for kind, arguments in _ARGUMENTS.items():
        if isinstance(space, getattr(spaces, kind)):
            return {"kind": kind} | {key: _plain(getattr(space, x)) for key, x in arguments.items()}
    raise TypeError(f"only Gymnasium's own kinds of space can be saved, got {space}: use pickle")


def space_from_json(stored: dict[str, Any]) -> spaces.Space:
    """The space that `space_to_json` described."""
    kind, parts = stored["kind"], [*map(space_from_json, stored.get("parts", ()))]
    if kind == "Dict":
        return spaces.Dict(list(zip(map(_key, stored["keys"]), parts, strict=True)))
    if kind in ("Tuple", "OneOf"):
        return getattr(spaces, kind)(parts)
    if kind == "Box":
        low, high = (np.array(stored[side], stored["dtype"]) for side in ("low", "high"))
        return spaces.Box(low, high, dtype=stored["dtype"])
    arguments = {key: stored[key] for key in _ARGUMENTS[kind]}
    return getattr(spaces, kind)(**arguments)


def _key(key: Any) -> Any:
    """JSON turns a tuple into a list, which cannot have been a key."""
    if isinstance(key, tuple | list):
        return tuple(map(_key, key))
    if not isinstance(key, str | int | float | np.integer | np.floating | None):
        raise TypeError(
            f"only text, numbers and tuples of them can be saved as keys, got {key!r}: use pickle"
        )
    return key


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, np.dtype) else np.asarray(value).tolist()
