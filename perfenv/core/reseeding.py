"""Giving other people's objects a random stream of our choosing."""

import copy
import random
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_DEPTH, _MOST_PARTS = 4, 200


def reseed(values: Iterable[object], seed: int) -> None:
    """Seed in place each of `values` that is a random generator, with a stream of its own."""
    streams = np.random.SeedSequence(seed)
    for generator in {id(value): value for value in values if is_generator(value)}.values():
        _set_stream(generator, streams.spawn(1)[0])


def copy_with_generators(value: T, shared: Iterable[object] = ()) -> tuple[T, list[Any]]:
    """A deep copy, and the random generators that it holds at any depth, but for in `shared`."""
    copies: dict[int, Any] = {id(part): part for part in shared}
    twin = copy.deepcopy(value, copies)
    return twin, list(filter(is_generator, copies.values()))


def generators_within(value: object, depth: int = _DEPTH) -> Iterator[object]:
    """Those among its attributes, and theirs, and in small containers. Nothing is copied."""
    if is_generator(value):
        yield value
        return
    parts: Collection[object] = ()
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    elif not isinstance(value, type | ModuleType):
        parts = getattr(value, "__dict__", {}).values()
    for part in parts if depth and len(parts) <= _MOST_PARTS else ():
        yield from generators_within(part, depth - 1)


def is_generator(value: object) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    return isinstance(value, kinds) or _is_torchs(value)


def _is_torchs(value: object) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch._C", "Generator")


def _set_stream(generator: Any, stream: np.random.SeedSequence) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(stream).state
    elif _is_torchs(generator):
        generator.manual_seed(int(stream.generate_state(1)[0]))
    else:
        generator.seed(int(stream.generate_state(1)[0]))
