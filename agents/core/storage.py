"""Agents as files: a NumPy archive of arrays and one JSON header, with no pickle.

The header holds the format version and every attribute by name. Renaming or adding an attribute
of a `Stored` class therefore changes the format: raise `FORMAT` and migrate in `read`.
"""

import json
import os
import zipfile
from typing import Any, ClassVar

import numpy as np

from perfenv.compiled import Struct
from perfenv.core.files import replacing

FORMAT = 1


class Stored:
    """An object that a file can hold, attribute by attribute."""

    _classes: ClassVar[dict[str, type["Stored"]]] = {}
    _unstored: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Stored._classes[_name(cls)] = cls


def write(value: Stored, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, "agent": _encode(value, arrays)})
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].tobytes())
            version, agent = int(header["format"]), header["agent"]
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise ValueError(
                f"path must be a whole file written by Agent.save, but {path} is cut off, damaged "
                f"or something else ({error})"
            ) from None
    if version > FORMAT:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {FORMAT}: "
            "upgrade perfenv"
        )
    return _decode(agent, arrays)


def _name(cls: type) -> str:
    ours = cls.__module__.startswith("agents.")  # so that our files may move
    return cls.__name__ if ours else f"{cls.__module__}.{cls.__qualname__}"


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    def each(members: dict[str, Any]) -> dict[str, Any]:
        return {name: _encode(member, arrays) for name, member in members.items()}

    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return value.item()
        case np.ndarray() if not value.dtype.hasobject:
            arrays[key := f"array{len(arrays)}"] = value
            return {"array": key}
        case np.random.Generator():
            return {"generator": value.bit_generator.state}
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": [_encode(item, arrays) for item in value]}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": each(value)}
        case Struct():
            return {"struct": each(value.members())}
        case Stored():
            kept = {name: item for name, item in vars(value).items() if name not in value._unstored}
            return {"class": _name(type(value)), "attributes": each(kept)}
    raise TypeError(f"an agent's file holds numbers, text and arrays, and cannot hold {value!r}")


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    def each(members: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(member, arrays) for name, member in members.items()}

    match value:
        case list():
            return [_decode(item, arrays) for item in value]
        case {"array": key}:
            return arrays[key].copy(order="K")
        case {"generator": state}:
            rng = np.random.default_rng(0)
            rng.bit_generator.state = state
            return rng
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"dict": members}:
            return each(members)
        case {"struct": members}:
            return Struct(**each(members))
        case {"class": name, "attributes": attributes}:
            if name not in Stored._classes:
                raise ValueError(f"the file holds a {name}: import that class before loading")
            stored = object.__new__(Stored._classes[name])
            vars(stored).update(each(attributes))
            return stored
    return value
