"""What the author of an environment writes."""

import dataclasses
import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from perfenv.core import arguments
from perfenv.core.constraints import Constraints, Polytope
from perfenv.core.contracts import LossGradient, Sample


class Problem(ABC):
    """A Markov chain controlled by a deployed model θ, and the loss that θ suffers on it.

    Subclass it as a frozen dataclass whose fields are the parameters, and write `initial_state`,
    `transition` and `loss`. Every problem has the fields `theta0` (the model deployed at the
    start) and `bounds` (low and high: numbers or vectors, infinite allowed).

    Optional, where they apply or are known:

    - `observe(state)`: the sample, if part of the state is hidden.
    - `observation_space`: otherwise inferred from a sample.
    - `loss_gradient(theta, sample)`: otherwise agents take finite differences.
    - `risk(theta)`, `risk_gradient(theta)`, `optimum`, `stable_point`, `feedback_risk`: the truth,
      used for scoring and never shown to an agent. The last three are values or properties.
      `feedback_risk` is the long-run loss of the best policy that sees the last sample.
    - `mixing_rate`: the share of the way to its new law that the chain covers in a step.
    - `compiled = True`: a promise that Numba can compile `transition`, `observe`, `loss` and
      `loss_gradient`, which then see only the numeric fields of `self`.
    """

    compiled: ClassVar[bool] = False
    theta0: Any = None
    bounds: Any = (-math.inf, math.inf)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Were Problem a dataclass, its fields would come first in every subclass's signature.
        super().__init_subclass__(**kwargs)
        declared = inspect.get_annotations(cls)
        inherited = getattr(cls, "__dataclass_fields__", {})
        shared = [
            name for name in ("theta0", "bounds") if name in vars(cls) or name not in inherited
        ]
        cls.__annotations__ = declared | {name: "Any" for name in shared if name not in declared}

    def __post_init__(self) -> None:
        validate(self)

    @abstractmethod
    def initial_state(self, rng: np.random.Generator) -> Any:
        """The population at `reset`. This method is never compiled."""

    @abstractmethod
    def transition(self, state: Any, theta: np.ndarray, rng: np.random.Generator) -> Any:
        """The state after one step under `theta`. It may update `state` in place and return it."""

    @abstractmethod
    def loss(self, theta: np.ndarray, sample: Sample) -> float:
        """ℓ(θ; Z) on the new sample."""

    def derive(self, **values: Any) -> None:
        """Set fields of the frozen dataclass, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


def validate(problem: Problem) -> None:
    """Refuse a problem whose shared fields make no sense."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be an instance of a perfenv.Problem, got {problem!r}")
    if not dataclasses.is_dataclass(problem):
        raise TypeError(f"put @dataclass(frozen=True) above class {type(problem).__name__}")
    for name in (
        "theta0",
        "bounds",
        "constraints",
        "mixing_rate",
        "optimum",
        "stable_point",
        "feedback_risk",
    ):
        if inspect.isfunction(getattr(type(problem), name, None)):
            raise TypeError(f"{type(problem).__name__}.{name} must be a value: add @property")
    if (mixing_rate := getattr(problem, "mixing_rate", None)) is not None:
        arguments.rate("mixing_rate", mixing_rate)
    theta0, (low, high) = start(problem), box(problem)
    if not ((low <= theta0) & (theta0 <= high)).all():
        raise ValueError(f"theta0 must lie within bounds {problem.bounds}, got {theta0.tolist()}")
    polytope(problem).require(theta0, "theta0")


def start(problem: Problem) -> np.ndarray:
    if problem.theta0 is None:
        raise ValueError(f"{type(problem).__name__} needs a field theta0, such as (1.0, 2.0)")
    return arguments.vector("theta0", problem.theta0)


def box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest θ allowed, one entry to a coordinate."""
    try:
        lower, upper = problem.bounds
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair (low, high), got {problem.bounds!r}") from None
    size = start(problem).size
    low, high = (arguments.vector("bounds", side, size, finite=False) for side in (lower, upper))
    if not (low <= high).all():
        raise ValueError(
            f"bounds must be (low, high) with low < high, or equal to pin a coordinate, got {problem.bounds!r}"
        )
    return low, high


def polytope(problem: Problem) -> Polytope:
    """Every θ that the bounds and the constraints allow."""
    return Polytope.of(*box(problem), declared(problem).constraints)


@dataclasses.dataclass(frozen=True)
class Declared:
    """A problem's optional members, each None where it has none. `declared` fills this in."""

    observe: Callable[..., Sample] | None = None
    observation_space: Space | None = None
    loss_gradient: LossGradient | None = None
    mixing_rate: float | None = None
    constraints: Constraints = None
    metrics: Callable[[np.ndarray, Sample], Mapping[str, float]] | None = None


def declared(problem: object) -> Declared:
    """What `problem` offers to an env and to agents. It holds none of the truth."""
    names = (field.name for field in dataclasses.fields(Declared))
    return Declared(**{name: getattr(problem, name, None) for name in names})


class Truth:
    """What a problem knows of its own risk, each None where it does not. Never for an agent.

    The points may be costly, so each is worked out when it is first read.
    """

    def __init__(self, problem: object) -> None:
        self._problem = problem
        self.risk: Callable[[np.ndarray], float] | None = getattr(problem, "risk", None)
        self.risk_gradient: Callable[[np.ndarray], ArrayLike] | None = getattr(
            problem, "risk_gradient", None
        )

    @functools.cached_property
    def optimum(self) -> np.ndarray | None:
        return known_point(self._problem, "optimum")

    @functools.cached_property
    def stable_point(self) -> np.ndarray | None:
        return known_point(self._problem, "stable_point")

    @functools.cached_property
    def feedback_risk(self) -> float | None:
        risk = getattr(self._problem, "feedback_risk", None)
        return None if risk is None else float(risk)


def known_point(problem: object, name: str) -> np.ndarray | None:
    """The problem's `optimum` or `stable_point`, if it has one."""
    point = getattr(problem, name, None)
    return None if point is None else np.array(point, dtype=float, ndmin=1)


def finite_box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The box, with each open side closed at a distance of max(1, |θ₀|) from θ₀."""
    theta0, (low, high) = start(problem), box(problem)
    reach = np.maximum(1, abs(theta0))
    return (
        np.where(np.isinf(low), theta0 - reach, low),
        np.where(np.isinf(high), theta0 + reach, high),
    )
