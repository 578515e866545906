"""The slope of the loss through the samples, where θ shifts them all alike."""

import math
from collections.abc import Callable

import numpy as np

from agents.base.oracle import Body, Oracle
from perfenv.compiled import Struct
from perfenv.compiled.functions import in_place_of
from perfenv.core.differences import DIFFERENCE_STEP, MANY_IN_PYTHON

_BLOCK = 32  # samples that are shifted at once: few enough to stay in the cache
_FEW = 20  # coordinates: for so few, a difference along each is cheap


def shifted_differences(
    oracle: Oracle, theta: np.ndarray, samples: np.ndarray, jacobian: np.ndarray
) -> np.ndarray:
    """Jᵀ mean ∇_zℓ: along J's columns, or along a sample's numbers if those are fewer."""

    def rises(shifts: np.ndarray) -> np.ndarray:
        shifts, moved = np.ascontiguousarray(shifts), np.zeros((_BLOCK, *samples.shape[1:]))
        return oracle.answer(_rises, theta, samples, shifts=shifts, moved=moved)[: len(shifts)]

    steps = DIFFERENCE_STEP * oracle.region.scales
    shifts = oracle.of_real_parts(jacobian.T * steps[:, np.newaxis])
    reach = abs(shifts).max(axis=0)  # so that no number moves farther than θ would move it
    moving = np.flatnonzero(reach)
    if len(theta) <= max(_FEW, len(moving)):
        return rises(shifts) / (2 * steps)
    along_numbers = reach * (moving[:, np.newaxis] == np.arange(len(reach)))
    return shifts[:, moving] / reach[moving] @ rises(along_numbers) / (2 * steps)


def warn_if_slow(oracle: Oracle, numbers: int) -> None:
    """Warn once, if a sample of so many `numbers` would take hundreds of calls in Python."""
    shifts = min(numbers, oracle.region.size)
    if shifts > MANY_IN_PYTHON and not getattr(oracle.problem, "compiled", False):
        oracle.warn_once(
            f"For the slope through the samples, finite differences call `loss` up to "
            f"{2 * shifts:,} times for each sample, which is slow in Python. Set `compiled = True`"
            ", or give the problem an `exposure` and use Guided (guided)."
        )


def _shift_in_numpy(samples: np.ndarray, sign: int, shift: np.ndarray, out: np.ndarray) -> None:
    out[: len(samples)] = samples + sign * shift.reshape(samples.shape[1:])


@in_place_of(_shift_in_numpy)
def _shift(samples: np.ndarray, sign: int, shift: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(samples)):
        for j in range(len(shift)):
            out.flat[t * len(shift) + j] = samples.flat[t * len(shift) + j] + sign * shift[j]


def _rises(loss: Callable) -> Body:
    """For each shift, the mean loss of the samples plus it, less that of the samples minus it."""

    def rises(question: Struct) -> float:
        samples, shifts, moved = question.samples, question.shifts, question.moved
        totals = np.zeros((len(shifts), 2))
        for first in range(0, len(samples), _BLOCK):
            block = samples[first : first + _BLOCK]
            for i in range(len(shifts)):
                for side in range(2):
                    _shift(block, 1 - 2 * side, shifts[i], moved)
                    total = totals[i, side]
                    for t in range(len(block)):
                        total += loss(question.fields, question.theta, moved[t])
                    totals[i, side] = total
        for i in range(len(shifts)):
            question.answer[i] = totals[i, 0] / len(samples) - totals[i, 1] / len(samples)
        return math.isfinite(totals.sum())

    return rises
