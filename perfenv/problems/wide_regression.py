import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.arguments import whole_number
from perfenv.core.exposure import MAX_EXPOSURE
from perfenv.core.problem import Problem, box
from perfenv.problems.common import as_theta, clip, normalise_shared_fields

_ALONG, _ACROSS = 2.0, math.sqrt(6)  # the lengths of β's parts along μ and across it


@dataclass(frozen=True)
class WideRegression(Problem):
    """Least squares with many weights, of which the population sees only a few combinations.

    The sample is (x, y). B has k orthonormal rows, and the unit vector μ lies in their span.
    B, μ and β are drawn at random, with μ·β = 2 and ‖β‖² = 10. Only B depends on k.

    - Chain: A hidden shift follows the model, s' = s + γ(μ·θ − s). Then x ~ N(0, I) and
      y = β·x + s' + N(0, 1) are drawn afresh.
    - Loss: (y − θ·x)²/2.
    - Exposure: Bθ.
    - Risk: (‖θ − β‖² + (μ·θ)² + 1)/2, least at β − μ. Retraining settles at β, whose excess is 1.

    After Miller, Perdomo and Zrnic (2021).

    Args:
        features: d, the number of weights, at least 2.
        directions: k, the number of combinations that the population sees: at most d and 200.
        population_seed: The seed from which B, μ and β are drawn.
        mixing_rate: γ, the share of the way to μ·θ that the shift covers in a step.
        theta0: The θ deployed at the start.
        bounds: The lowest and the highest θ, each one number or one for each entry. The default
            box holds both points with room to spare, and is there for agents that need one.
    """

    features: int = 1000
    directions: int = 5
    population_seed: int = 0
    mixing_rate: float = 0.1
    theta0: Any = field(default=0.0, repr=False)
    bounds: Any = (-10.0, 10.0)
    basis: np.ndarray = field(init=False, repr=False, compare=False)
    """B."""
    reaction: np.ndarray = field(init=False, repr=False, compare=False)
    """μ."""
    coefficients: np.ndarray = field(init=False, repr=False, compare=False)
    """β."""
    compiled = True

    def __post_init__(self) -> None:
        d = whole_number("features", self.features, 2, 10**6)
        k = whole_number("directions", self.directions, 1, min(d, MAX_EXPOSURE))
        rng = np.random.default_rng(whole_number("population_seed", self.population_seed, 0))
        reaction, across = _orthonormal(rng.standard_normal((2, d)))
        span = _orthonormal(np.vstack([reaction, rng.standard_normal((k - 1, d))]))
        basis = _orthonormal(rng.standard_normal((k, k))) @ span  # so that no row is μ itself
        self.derive(
            basis=basis, reaction=reaction, coefficients=_ALONG * reaction + _ACROSS * across
        )
        normalise_shared_fields(self, d)

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        """The state is (x, y, s)."""
        x, shift = rng.standard_normal(self.features), self.reaction @ self.theta0
        return np.append(x, [self.coefficients @ x + shift + rng.standard_normal(), shift])

    def transition(
        self, state: np.ndarray, theta: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        d = len(theta)
        for i in range(d):
            state[i] = rng.standard_normal()
        state[d + 1] += self.mixing_rate * (self.reaction @ theta - state[d + 1])
        state[d] = self.coefficients @ state[:d] + state[d + 1] + rng.standard_normal()
        return state

    def observe(self, state: np.ndarray) -> np.ndarray:
        return state[:-1]

    def loss(self, theta: np.ndarray, sample: np.ndarray) -> float:
        return (theta @ np.asarray(sample)[:-1] - sample[-1]) ** 2 / 2

    def loss_gradient(self, theta: np.ndarray, sample: np.ndarray) -> np.ndarray:
        x = np.asarray(sample)[:-1]
        return (theta @ x - sample[-1]) * x

    def exposure(self, theta: np.ndarray) -> np.ndarray:
        return self.basis @ theta

    def exposure_jacobian(self, theta: np.ndarray) -> np.ndarray:
        return self.basis.copy()

    def risk(self, theta: ArrayLike) -> float:
        theta = as_theta(self, theta)
        misfit = theta - self.coefficients
        return float(misfit @ misfit + (self.reaction @ theta) ** 2 + 1) / 2

    def risk_gradient(self, theta: ArrayLike) -> np.ndarray:
        theta = as_theta(self, theta)
        return theta - self.coefficients + (self.reaction @ theta) * self.reaction

    @property
    def optimum(self) -> np.ndarray:
        """In any box it is β − sμ, clipped, at the one s that equals its own shift μ·θ."""
        from scipy.optimize import brentq

        low, high = box(self)

        def best(shift: float) -> np.ndarray:
            return np.clip(self.coefficients - shift * self.reaction, low, high)

        reach = abs(self.reaction @ best(0)) + 1
        return best(brentq(lambda s: s - self.reaction @ best(s), -reach, reach, xtol=1e-15))

    @property
    def stable_point(self) -> np.ndarray:
        return clip(self, self.coefficients)


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """What Gram-Schmidt makes of them."""
    columns, triangle = np.linalg.qr(rows.T)
    return np.ascontiguousarray((columns * np.sign(triangle.diagonal())).T)
