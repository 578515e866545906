"""How the samples' law differs between θs, from chains that share their noise.

Equal paths prove equal laws. Unequal paths prove nothing, as θ may only reorder the draws, so
features of the law are then compared by a permutation test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfenv.measure.budget import BudgetedEnv

# Paths are equal if they differ by this share of what the first change does, or by rounding.
_NEGLIGIBLE, _ROUNDING = 1e-4, 1e-10
_FLIPS, _FALSE_ALARMS = 2000, 0.001
_FEATURES = 4  # of each number in a sample


class Reaction(NamedTuple):
    """To each of some changes of one θ."""

    shifts: np.ndarray
    """By change, replicate and feature: how far the feature's mean moved."""
    scales: np.ndarray
    """Each feature's spread, the reaction included."""


def react(
    env: BudgetedEnv, thetas: Sequence[np.ndarray], settling: int, steps: int, seeds: list[int]
) -> Reaction:
    """From the first θ to each other, over `steps` after `settling`. Each seed is a replicate."""

    def path(theta: np.ndarray, seed: int) -> np.ndarray:
        env.reset(seed)
        env.losses(theta, settling)
        return env.samples(theta, steps)

    paths = np.array([[path(theta, seed) for seed in seeds] for theta in thetas], dtype=float)
    gaps = abs(paths[1:] - paths[0]).max(axis=(1, 2))
    moves = gaps > _NEGLIGIBLE * gaps[0] + _ROUNDING * abs(paths[0]).max(axis=(0, 1))
    size = _FEATURES * paths.shape[-1]
    if not moves.any():
        return Reaction(np.zeros((len(moves), len(seeds), size)), np.zeros(size))
    paths -= paths.mean(axis=(0, 1, 2))
    scales = abs(paths).mean(axis=(0, 1, 2))
    moved = paths[..., (columns := moves.any(axis=0))]
    moved -= np.median(moved, axis=(0, 1, 2))
    usual = np.quantile(abs(moved), 0.75, axis=(0, 1, 2))  # robust, but 0 for a rare event
    scales[columns] = np.where(usual > 1e-6 * scales[columns], usual, scales[columns])
    # Clipping keeps a heavy tail from hiding a shift. Products show a change of correlation alone.
    clipped = moved.clip(-scales[columns], scales[columns])
    weights = np.random.default_rng(0).uniform(-1, 1, len(scales)) * columns
    mix = clipped @ (weights[columns] / scales[columns]) / (np.linalg.norm(weights) or 1)
    means = np.zeros((*paths.shape[:2], _FEATURES, len(scales)))
    means[..., 0, :] = (mix[..., None, :] @ paths)[..., 0, :] / paths.shape[2]
    means[..., 1:, columns] = np.stack([x.mean(axis=2) for x in (moved, abs(moved), clipped)], 2)
    shifts = (means[1:] - means[0]) * moves.any(axis=1)[:, None, None, None]
    return Reaction(shifts.reshape(*shifts.shape[:2], -1), np.tile(scales, _FEATURES))


def evidence(shifts: np.ndarray) -> np.ndarray:
    """How well the replicates, along the last axis but one, agree: a self-normalised t²."""
    return _normalised(shifts).sum(axis=-2) ** 2


def significant(shifts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which features have shifted, given shifts by pair of θs, replicate and feature.

    If the laws are equal, each replicate is as likely to have the other sign. So the evidence must
    beat that of the best feature under random signs (Westfall and Young's max-T).
    """
    varied = _normalised(shifts[..., shifts.any(axis=(0, 1))]).astype(np.float32)
    signs = rng.choice(np.array([-1, 1], np.float32), (len(shifts), _FLIPS, shifts.shape[1]))
    by_chance = [
        sum((own @ pair) ** 2 for own, pair in zip(part, varied, strict=True)).max(1, initial=0)  # type: ignore[union-attr]
        for part in np.split(signs, 40, axis=1)
    ]
    threshold = np.quantile(by_chance, 1 - _FALSE_ALARMS, method="higher")
    return evidence(shifts).sum(axis=0) > 1.0001 * threshold


def _normalised(shifts: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(shifts, axis=-2, keepdims=True)
    return shifts / np.where(lengths > 0, lengths, 1)
