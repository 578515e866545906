"""Where to look for a fault in a wide θ, of which a random direction sees little."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.contracts import Sample
from perfenv.core.differences import slopes
from perfenv.core.members import exposure_of
from perfenv.measure.budget import BudgetedEnv
from perfenv.measure.checks.gradients import FINE_STEP
from perfenv.measure.theta_sampler import ThetaSampler

# Past this many free coordinates, θ is wide: not all are tried one by one.
FEW_AXES = 16


@dataclass
class WideTheta:
    env: BudgetedEnv
    sampler: ThetaSampler
    near: np.ndarray
    """A θ near θ₀."""

    @functools.cached_property
    def exposed(self) -> np.ndarray:
        """A few axes along which the exposure changes."""
        rows, basis = np.empty((0, len(self.near))), self.sampler.basis
        with contextlib.suppress(Exception):  # its own check shows that
            if exposure := exposure_of(self.env.problem):
                rows = self.env.call(exposure.jacobian, self.near)
        mixes = np.random.default_rng(0).normal(size=(min(len(rows), 4), len(rows)))
        axes = [basis @ row / np.linalg.norm(row) for row in mixes @ rows @ basis if row.any()]
        return np.reshape(axes, (-1, len(self.near)))

    def downhill_from(
        self,
        theta: np.ndarray,
        risk: Callable[[np.ndarray], float],
        gradient: Callable[[np.ndarray], ArrayLike] | None,
    ) -> list[np.ndarray]:
        """Steps of every length down the risk's gradient, or else down its differences."""
        basis, project = self.sampler.basis, self.sampler.project

        def line(slope: np.ndarray) -> list[np.ndarray]:
            step = basis @ slope / (abs(slope).max() or 1)
            return [project(theta - step / 3.0**power) for power in range(14)]

        if gradient:
            with contextlib.suppress(Exception):  # its own check shows that
                return line(np.asarray(gradient(theta)) @ basis)
        origin = np.zeros(basis.shape[1])
        return line(slopes(lambda x: risk(project(theta + basis @ x)), origin, origin + FINE_STEP))

    def gradient_in_a_subspace(
        self,
        loss_on: Callable[[Sample], Callable[[np.ndarray], float]],
        point: np.ndarray,
        others: Iterable[np.ndarray | None],
    ) -> Callable[[np.ndarray, Sample], np.ndarray]:
        """The part of ∇ℓ along the exposure and towards `others`, where `point` may well err."""
        sampler, ways = self.sampler, [x - point for x in others if x is not None]
        is_free = np.minimum(point - sampler.low, sampler.high - point) > FINE_STEP * sampler.units
        _, values, axes = np.linalg.svd(np.vstack([self.exposed, *ways]) * is_free, False)
        axes = axes[values > 1e-9 * values[0]]
        origin, step = np.zeros(len(axes)), FINE_STEP * sampler.units.min()

        def gradient(theta: np.ndarray, sample: Sample) -> np.ndarray:
            loss = loss_on(sample)
            return slopes(lambda x: loss(theta + x @ axes), origin, origin + step) @ axes

        return gradient

    def largest(self, vector: np.ndarray, what: str) -> str:
        """For a message that shows only the start of so long a vector."""
        index = int(abs(vector).argmax())
        name = self.sampler.polytope.name(index)
        return f" (the largest {what} is {vector[index]:.3g}, in {name})"
