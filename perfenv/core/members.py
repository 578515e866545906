"""A problem's optional members, resolved once.

Each method takes θ flat or in its shape, and gives the user's own a copy in its shape. A gradient
comes back flat.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient, Sample
from perfenv.core.defensive_copy import lend, with_copies
from perfenv.core.exposure import Exposure
from perfenv.core.problem import Problem, box, has_exposure, known_point, member, shape_of

MISSHAPEN = "a gradient must have θ's shape"
Observe = Callable[[Any, np.ndarray, np.random.Generator], Sample]


@dataclasses.dataclass(frozen=True)
class Declared:
    """A problem's optional members, each None where it has none. Its methods get copies."""

    observe: Observe | None
    observation_space: Space | None
    loss_gradient: LossGradient | None
    mixing_rate: float | None
    constraints: Constraints
    metrics: Callable[[np.ndarray, Sample], dict[str, float]] | None


def declared(problem: object) -> Declared:
    """What `problem` offers to an env and to agents. It holds none of the truth."""
    found: dict[str, Any] = {f.name: member(problem, f.name) for f in dataclasses.fields(Declared)}
    guards: dict[str, Callable[..., object]] = {
        "observe": _observing,
        "loss_gradient": _differentiating,
        "metrics": _measuring,
    }
    for name, guard in guards.items():
        if (method := found[name]) is not None:
            if not callable(method):
                raise TypeError(f"{type(problem).__name__}.{name} must be a method, got {method!r}")
            found[name] = guard(method, shape_of(problem))
    return Declared(**found)


def loss_of(problem: Problem) -> Loss:
    """The problem's loss, given copies."""
    return _in_shape(problem.loss, shape_of(problem))


def exposure_of(problem: Problem) -> Exposure | None:
    """The problem's `exposure`, with its Jacobian."""
    if not has_exposure(problem):
        return None
    function, jacobian = member(problem, "exposure"), member(problem, "exposure_jacobian")
    return Exposure(function, jacobian, shape_of(problem), *box(problem))


def observe_parameters(observe: Callable[..., object], position: int = 1) -> dict[str, str]:
    """The names by which `observe` takes "theta" and "rng", for those that it does take."""
    names = [
        parameter.name
        for parameter in list(inspect.signature(observe).parameters.values())[position:]
        if parameter.name in ("theta", "rng")
        or (parameter.default is parameter.empty and "VAR" not in parameter.kind.name)
    ]
    roles = {name: name for name in names if name in ("theta", "rng")}
    others = [name for name in names if name not in roles]
    missing = [role for role in ("rng", "theta") if role not in roles]
    return roles | dict(zip(missing, reversed(others), strict=False))


def flat_gradient(gradient: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Raises `ValueError` for a table of another shape than θ's, such as its transpose."""
    if len(shape) > 1 and np.ndim(gradient) > 1 and np.shape(gradient) != shape:
        raise ValueError(f"{MISSHAPEN} {shape}, got {np.shape(gradient)}")
    return np.ravel(gradient)


def _in_shape(method: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    guarded = with_copies(method)
    if len(shape) <= 1:
        return guarded
    return lambda theta, *sample: guarded(np.reshape(theta, shape), *sample)


def _differentiating(method: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    guarded = _in_shape(method, shape)
    return guarded if len(shape) <= 1 else lambda *given: flat_gradient(guarded(*given), shape)


def _observing(observe: Callable[..., Sample], shape: tuple[int, ...]) -> Observe:
    names = observe_parameters(observe)

    def guarded(state: Any, theta: np.ndarray, rng: np.random.Generator) -> Sample:
        given: dict[str, object] = {names["rng"]: rng} if "rng" in names else {}
        if "theta" in names:
            given[names["theta"]] = theta.reshape(shape).copy()
        return observe(lend(state), **given)

    return guarded


def _measuring(
    metrics: Callable[..., Any], shape: tuple[int, ...]
) -> Callable[[np.ndarray, Sample], dict[str, float]]:
    guarded = _in_shape(metrics, shape)

    def measure(theta: np.ndarray, sample: Sample) -> dict[str, float]:
        given = guarded(theta, sample)
        if not isinstance(given, Mapping):
            raise ValueError(
                f'metrics must return a dict such as {{"wait": 1.5}}, got {given!r:.80}'
            )
        return {name: _metric(name, value) for name, value in given.items()}

    return measure


def _metric(name: object, value: Any) -> float:
    if name == "loss" or not isinstance(name, str):
        raise ValueError(f'a metric needs a name other than "loss", got {name!r}')
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise ValueError(
            f"the metric {name!r} must be one number, such as a mean, got {value!r:.80}"
        ) from None


class Truth:
    """What a problem knows of its own risk, each None where it does not. Never for an agent.

    The points may be costly, so each is worked out when it is first read.
    """

    def __init__(self, problem: object) -> None:
        self._problem = problem
        self.risk: Callable[[np.ndarray], float] | None = self._method("risk", _in_shape)
        self.risk_gradient: Callable[[np.ndarray], ArrayLike] | None = self._method(
            "risk_gradient", _differentiating
        )

    @functools.cached_property
    def optimum(self) -> np.ndarray | None:
        return known_point(self._problem, "optimum")

    @functools.cached_property
    def stable_point(self) -> np.ndarray | None:
        return known_point(self._problem, "stable_point")

    @functools.cached_property
    def feedback_risk(self) -> float | None:
        risk = member(self._problem, "feedback_risk")
        return None if risk is None else float(risk)

    def _method(self, name: str, guard: Callable[..., Any]) -> Callable[..., Any] | None:
        method = member(self._problem, name)
        return None if method is None else guard(method, shape_of(self._problem))
