"""A round of mirrored probes (Brockhoff et al., 2010), for `DFOPlus` and `SPSA` on N copies.

Half the probes are θ + δu, and half θ − δu for the same u. Each pair gives a slope, and the round
makes one step from them all. One or two copies are spared for the `candidates` test.
"""

import math

import numpy as np

from agents.parts.boundary import place
from agents.parts.candidates import PROBE, CandidateTest, on_trial
from agents.parts.monitor import (
    TEST_INTERVAL,
    Monitor,
    clipped,
    end_reading,
    end_trial,
    note_level,
    propose_average,
    restart_if_misled,
)
from agents.parts.winsorising import BLOCKS
from perfenv.compiled import Struct
from perfenv.compiled.projection import CompiledPolytope

_FULL_STEPS = 32  # pairs whose steps may be summed. Many more, all from one θ, would overshoot


def spared(test: CandidateTest, copies: int) -> list[np.ndarray]:
    """The θs on trial, or whatever fills the odd copy. They come last in a round."""
    return [on_trial(test), test.incumbent][: copies % 2 or 2 * (test.holding != PROBE)]


def mirrored(
    edge: Struct, theta: np.ndarray, radius: float, direction: np.ndarray
) -> list[np.ndarray]:
    """The projections of θ ± radius·direction."""
    upper, lower = np.empty((2, len(theta)))
    place(edge, theta, radius, direction, upper)
    place(edge, theta, -radius, direction, lower)
    return [upper, lower]


def weight_of_each(pairs: int) -> float:
    """The share of its step that each pair keeps: beyond a few dozen, the sum grows as √pairs."""
    return math.sqrt(_FULL_STEPS / max(pairs, _FULL_STEPS))


def read_holds(
    monitor: Monitor, losses: np.ndarray, forgetting: float, skipped: int, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """`add_loss` and `end_reading` for a row of losses to a hold.

    Returns a row of bulk and tail for each, and its blocks; or None if they caused a restart.
    """
    length = losses.shape[1]
    count = min(length, BLOCKS)
    edges = -(-np.arange(count + 1) * length // count)
    within = forgetting ** (np.repeat(edges[1:], np.diff(edges)) - np.arange(1, length + 1))
    totals = np.add.reduceat(within, edges[:-1])
    blocks = np.add.reduceat(losses * within, edges[:-1], axis=1) / totals
    monitor.weights[:count] = totals * forgetting ** (length - edges[1:])
    readings = np.empty((len(losses), 2))
    for row, reading in zip(blocks, readings, strict=True):
        monitor.blocks[:count], monitor.block = row, count
        reading[:] = end_reading(monitor, length, skipped)
        row[:] = monitor.blocks[:count]
        if restart_if_misled(monitor, theta):
            return None
    return readings, blocks


def differences(monitor: Monitor, readings: np.ndarray, pairs: int) -> np.ndarray:
    """Half of each pair's difference in loss, clipped."""
    halves = np.empty(pairs)
    for i, (upper, lower) in enumerate(readings[: 2 * pairs].reshape(pairs, 2, 2)):
        note_level(monitor, upper[0])
        note_level(monitor, lower[0])
        halves[i] = clipped(monitor, *(upper - lower) / 2)
    return halves


def end_trials(monitor: Monitor, readings: np.ndarray, theta: np.ndarray) -> None:
    """Judge the holds of the copies that were spared."""
    for bulk, tail in readings:
        if monitor.test.holding != PROBE:
            end_trial(monitor, bulk + tail, theta)


def propose_if_due(monitor: Monitor, region: CompiledPolytope, steps: int, new: int) -> None:
    """As often as on one env, where the count of `steps` would have risen by `new`."""
    if monitor.test.holding == PROBE and steps % TEST_INTERVAL < new:
        propose_average(monitor, region)
