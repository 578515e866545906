"""NumPy's pairwise sum for kernels, whose own `sum` adds in turn and so rounds differently."""

import numpy as np

from perfenv.compiled import helper

# NumPy halves a range until it is no longer than a block, and adds a block in eight lanes.
_BLOCK, _LANES = 128, 8
_MAX_DEPTH = 64


def summation_space() -> np.ndarray:
    """For each range that has been halved, its left half's sum and its right half's length."""
    return np.zeros((_MAX_DEPTH, 2))


@helper
def pairwise_sum(values: np.ndarray, halves: np.ndarray) -> float:
    """`values.sum()`, bit for bit. `halves` is a `summation_space`."""
    start, length, depth = 0, len(values), 0
    while True:
        while length > _BLOCK:
            left = length // 2 - length // 2 % _LANES
            halves[depth, 1], length, depth = length - left, left, depth + 1
        total = _block_sum(values, start, length)
        start += length
        while depth and halves[depth - 1, 1] == 0:
            depth -= 1
            total += halves[depth, 0]
        if depth == 0:
            return total
        length = int(halves[depth - 1, 1])
        halves[depth - 1, 0], halves[depth - 1, 1] = total, 0


@helper
def _block_sum(values: np.ndarray, start: int, length: int) -> float:
    end = start + length - length % _LANES
    total = 0.0
    for half in range(start, start + _LANES, 4):
        a = b = c = d = 0.0
        for i in range(half, end, _LANES):
            a, b, c, d = a + values[i], b + values[i + 1], c + values[i + 2], d + values[i + 3]
        total += (a + b) + (c + d)
    for i in range(end, start + length):
        total += values[i]
    return total
