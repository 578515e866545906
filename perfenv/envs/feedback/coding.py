"""Between a policy's flat arrays and the samples and actions of Gymnasium's spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from perfenv.core.contracts import Sample


def features_of(space: spaces.Space, sample: Sample) -> np.ndarray:
    """A sample as one row of numbers. A Discrete part is one-hot."""
    if isinstance(space, spaces.Box):
        return np.ravel(sample)
    try:
        if isinstance(space, spaces.Discrete) and sample < space.start:
            raise IndexError  # `flatten` would count from the end
        flat: Any = spaces.flatten(space, sample)
    except (LookupError, TypeError):
        raise ValueError(f"sample must be in {space}, got {sample!r:.80}") from None
    return np.ravel(flat)


def action_of(space: spaces.Space, outputs: np.ndarray) -> Any:
    """θ in the shape and precision of a Box, or the Discrete action with the highest score."""
    if isinstance(space, spaces.Discrete):
        return np.int64(space.start) + outputs.argmax()
    return outputs.astype(space.dtype).reshape(space.shape)


def rows_of(space: spaces.Space, observation: Sample) -> list[Sample] | None:
    """The samples in a vector env's batch, or None if `observation` is one sample."""
    part_space, part = space, observation
    try:
        while isinstance(part_space, spaces.Dict | spaces.Tuple):
            key: Any = next(iter(part_space.keys())) if isinstance(part_space, spaces.Dict) else 0
            part_space, part = part_space[key], part[key]
        if part_space.shape is None:  # text, or a OneOf
            is_batch = part not in part_space
        else:  # by size, as the oldest pickles hold a flat space
            shape, size = np.shape(part), math.prod(part_space.shape)
            is_batch = shape not in ((), part_space.shape) and math.prod(shape[1:]) == size
        return [_row(space, observation, i) for i in range(len(part))] if is_batch else None
    except (LookupError, TypeError):
        raise ValueError(
            f"observation must be a sample of {space} or a batch of them, got {observation!r:.80}"
        ) from None


def _row(space: spaces.Space, batch: Any, index: int) -> Sample:
    """Gymnasium's `iterate` needs the batch's own space, which is slow to build at every step."""
    if isinstance(space, spaces.Dict):
        return {key: _row(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(part, batch[i], index) for i, part in enumerate(space.spaces))
    return batch[index]
