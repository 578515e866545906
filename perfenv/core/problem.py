"""What the author of an environment writes."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import math
import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box

from perfenv.core import arguments, autograd
from perfenv.core.bounds import as_tuples, is_two_pairs, read_bounds
from perfenv.core.constraints import ROUNDING, Polytope
from perfenv.core.contracts import Sample
from perfenv.core.extras import require_extra
from perfenv.core.stray_members import stray_member

_ARRAY = re.compile(r"(<class ')?(numpy\.|np\.|npt\.)?(ndarray|NDArray)('>|\[.*\])?")


class Problem(ABC):
    """A Markov chain controlled by a deployed model θ, and the loss that θ suffers on it.

    Subclass it as a frozen dataclass whose fields are the parameters, and write `initial_state`,
    `transition` and `loss`. Every problem has the fields `theta0` (the model deployed at the
    start, whose shape is θ's: a vector, a table or any array) and `bounds` (the tuple (lows, highs)
    of numbers or of arrays that broadcast to that shape, infinite allowed; or a
    `scipy.optimize.Bounds`; or a list with a pair for each coordinate).

    Optional, where they apply or are known:

    - `observe(state)`, `observe(state, rng)` or `observe(state, theta, rng)`: the sample, if it is
      not the state. A sample is an array, or a tuple or dict of arrays and numbers.
    - `observation_space`: otherwise inferred from a sample.
    - `constraints`: `Simplex()`, a `scipy.optimize.LinearConstraint` on `theta.ravel()`, or a list
      of them.
    - `metrics(theta, sample)`: a dict of numbers to report beside the loss.
    - `loss_gradient(theta, sample)`: otherwise agents take finite differences.
    - `exposure(theta)`: up to 200 numbers, which are what the population can see of θ. It may be
      rough. A field or a value of that name is not one.
    - `exposure_jacobian(theta)`: a row for each of those numbers. Otherwise differences are taken.
    - `risk(theta)`, `risk_gradient(theta)`, `optimum`, `stable_point`, `feedback_risk`: the truth,
      used for scoring and never shown to an agent. The last three are values or properties.
      `feedback_risk` is the long-run loss of the best policy that sees the last sample.
    - `mixing_rate`: the share of the way to its new law that the chain covers in a step.
    - `period_days`: the days that a step stands for, by which agents may choose their defaults.
    - `wording`: a dict of the words in which reports speak of it.
    - `compiled = True`: a promise that Numba can compile `transition`, `observe`, `loss` and
      `loss_gradient`, with the methods and functions that they call.
    - `autograd = True`: `loss` and `exposure` are written in torch and get tensors, and torch
      supplies `loss_gradient` and `exposure_jacobian`. Called with NumPy, they return NumPy.
    """

    compiled: ClassVar[bool] = False
    autograd: ClassVar[bool] = False
    theta0: Any = None
    bounds: Any = (-math.inf, math.inf)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Were Problem a dataclass, its fields would come first in every subclass's signature.
        super().__init_subclass__(**kwargs)
        autograd.add_derivatives(cls, Problem)
        declared = inspect.get_annotations(cls)
        inherited = getattr(cls, "__dataclass_fields__", {})
        shared = [
            name for name in ("theta0", "bounds") if name in vars(cls) or name not in inherited
        ]
        # @dataclass ignores a new default for an inherited field, unless it is annotated again.
        overridden = {
            name: field.type
            for name, field in inherited.items()
            if field.init and name in vars(cls)
        }
        implied = overridden | dict.fromkeys(shared, "Any")
        cls.__annotations__ = declared | {k: v for k, v in implied.items() if k not in declared}
        for name in cls.__annotations__:  # @dataclass refuses an array or a list as a default
            default = vars(cls).get(name)
            if isinstance(default, np.ndarray | list | dict) and "ClassVar" not in str(
                declared.get(name)
            ):
                setattr(
                    cls,
                    name,
                    dataclasses.field(default_factory=functools.partial(copy.deepcopy, default)),
                )

    def __post_init__(self) -> None:
        validate(self)

    @abstractmethod
    def initial_state(self, rng: np.random.Generator) -> Any:
        """Draw the state of the population at `reset`. This method is never compiled.

        Args:
            rng: The only source of randomness to use.

        Returns:
            The state, which may be any Python object.
        """

    @abstractmethod
    def transition(self, state: Any, theta: np.ndarray, rng: np.random.Generator) -> Any:
        """Take one step of the Markov chain.

        Args:
            state: The current state, which may be updated in place and returned.
            theta: The deployed model, in the shape of `theta0`.
            rng: The only source of randomness to use.

        Returns:
            The next state.
        """

    @abstractmethod
    def loss(self, theta: np.ndarray, sample: Sample) -> float:
        """The loss ℓ(θ; Z) of the deployed model on a sample.

        Args:
            theta: The deployed model.
            sample: What `observe` returned after the step, or else the new state.

        Returns:
            One number. The env's reward is minus this.
        """

    def _allowed_thetas(self) -> Polytope:
        """For `tensors`, which this module calls, and which therefore cannot import it."""
        return polytope(self)

    def derive(self, **values: Any) -> None:
        """Set fields of the frozen dataclass, from `__post_init__`.

        Args:
            **values: The new values, by field.
        """
        for name, value in values.items():
            object.__setattr__(self, name, value)


def validate(problem: Problem) -> None:
    """Refuse a problem whose shared fields make no sense."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be an instance of a perfenv.Problem, got {problem!r}")
    if undecorated := _undecorated(type(problem)):
        raise TypeError(f"put @dataclass(frozen=True) above class {undecorated.__name__}")
    if stray := stray_member(problem.__class__):
        raise ValueError(stray)
    _give_fields_their_types(problem)
    _require_usable_autograd(problem)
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
    _require_an_exposure_for_its_jacobian(problem)
    if (mixing_rate := member(problem, "mixing_rate")) is not None:
        arguments.rate("mixing_rate", mixing_rate)
    allowed, theta0 = polytope(problem), start(problem)
    allowed.require(theta0, "theta0")
    if len(outside := np.flatnonzero((theta0 < allowed.low) | (allowed.high < theta0))):
        raise ValueError(
            f"theta0 must hold probabilities, as `constraints` has a Simplex, but "
            f"{allowed.name(outside[0])} is {theta0[outside[0]]:g}"
        )
    _give_bounds_their_form(problem)
    _require_no_other_action_space(problem)


def member(problem: object, name: str) -> Any:
    """An optional member, or None. `getattr` with a default would hide a property's own error."""
    return getattr(problem, name) if hasattr(type(problem), name) else getattr(problem, name, None)


def _require_usable_autograd(problem: Problem) -> None:
    cls = type(problem)
    if not isinstance(cls.autograd, bool) or problem.autograd is not cls.autograd:
        raise TypeError(f"{cls.__name__} must say `autograd = True` or False, with no annotation")
    if problem.autograd and problem.compiled:
        raise ValueError(
            f"{cls.__name__} says both `autograd = True` and `compiled = True`, but Numba cannot "
            "compile torch: remove `compiled`, or write `loss` and `loss_gradient` in NumPy"
        )
    if problem.autograd:
        require_extra("torch", "torch", f"{cls.__name__} says `autograd = True`, which")


def has_exposure(problem: object) -> bool:
    """Whether `exposure` is a method of θ alone. In insurance, say, the word has another use."""
    return autograd.is_method(type(problem), "exposure")


def _require_an_exposure_for_its_jacobian(problem: Problem) -> None:
    name = type(problem).__name__
    if (jacobian := member(problem, "exposure_jacobian")) is None:
        return
    if not has_exposure(problem):
        raise TypeError(
            f"{name} has `exposure_jacobian`, so `exposure` must be a method: write "
            "`def exposure(self, theta)`"
        )
    if not callable(jacobian):
        raise TypeError(f"{name}.exposure_jacobian must be a method of theta, got {jacobian!r:.80}")


def _give_bounds_their_form(problem: Problem) -> None:
    """Where the class's default is (lows, highs), its methods may unpack `self.bounds` as that."""
    default = problem.__dataclass_fields__["bounds"].default  # type: ignore[attr-defined]
    if isinstance(default, tuple) and len(default) == 2 and problem.bounds is not default:
        sides = shaped_box(problem)
        with contextlib.suppress(TypeError, ValueError):
            if all(np.all(a == b) for a, b in zip(problem.bounds, sides, strict=True)):
                return
        problem.derive(bounds=as_tuples(sides))


def _require_no_other_action_space(problem: Problem) -> None:
    if (space := member(problem, "action_space")) is None:
        return
    sides, remedy = shaped_box(problem), "θ is a vector of real numbers, which `bounds` limit"
    if isinstance(space, Box) and space.dtype.kind == "f" and space.shape == sides[0].shape:
        if np.allclose((space.low, space.high), sides, rtol=ROUNDING, atol=0):
            return
        remedy = f"write bounds = {as_tuples((space.low, space.high))}"
    raise ValueError(
        f"{type(problem).__name__}.action_space would be ignored, since the env's comes from "
        f"`bounds` and `constraints`. Remove it: {remedy}"
    )


def _undecorated(problem: type[Problem]) -> type | None:
    """A class that needs @dataclass. Without it, a subclass's new default is silently ignored."""
    if not dataclasses.is_dataclass(problem):
        return problem
    fields = {field.name for field in dataclasses.fields(problem)}
    for cls in problem.__mro__:
        if "__dataclass_fields__" in vars(cls):
            break
        if "__init__" not in vars(cls) and fields & vars(cls).keys():
            return cls
    return None


def _give_fields_their_types(problem: Problem) -> None:
    """2 for a float is 2.0: compiled code, unlike Python, would go on in whole numbers."""
    for field in dataclasses.fields(problem):  # type: ignore[arg-type]
        value, kinds = getattr(problem, field.name, None), _number_kinds(field.type)
        if isinstance(value, tuple | list) and _ARRAY.fullmatch(str(field.type)):
            if not (field.name == "bounds" and is_two_pairs(value)):  # an array is ambiguous
                problem.derive(**{field.name: np.array(value)})
            continue
        if kinds == {"bool"} and isinstance(value, str):
            raise ValueError(f"{field.name} must be True or False, got the text {value!r}")
        if value is not None and kinds in ({"float"}, {"int"}):
            problem.derive(**{field.name: _as_kind(value, whole=kinds == {"int"})})


def _number_kinds(annotation: object) -> set[str]:
    """From its text, as an annotation may be text that names what cannot be imported here."""
    words = set(re.findall(r"\w+", str(annotation)))
    return set() if words & {"str", "Any", "dict"} else words & {"bool", "int", "float"}


def _as_kind(value: object, *, whole: bool) -> object:
    if isinstance(value, tuple | list) and type(value) in (tuple, list):
        return type(value)(_as_kind(item, whole=whole) for item in value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return (math.floor(value) if value % 1 == 0 else value) if whole else float(value)
    return value


def with_fields(problem: Problem, fields: Mapping[str, object]) -> Problem:
    """A copy of `problem` with these fields changed."""
    own = dataclasses.fields(problem)  # type: ignore[arg-type]
    current = {field.name: getattr(problem, field.name) for field in own if field.init}
    return build(type(problem), current | dict(fields))


def build(problem: type[Problem], fields: dict[str, Any]) -> Problem:
    """`problem(**fields)`, with a suggestion for a misspelt field."""
    if dataclasses.is_dataclass(problem):
        known = [field.name for field in dataclasses.fields(problem) if field.init]
        for name in fields:
            if name not in known:
                raise arguments.unknown(f"field of {problem.__name__}", name, known)
    return problem(**fields)


def shaped_start(problem: Problem) -> np.ndarray:
    if problem.theta0 is None:
        raise ValueError(f"{type(problem).__name__} needs a field theta0, such as (1.0, 2.0)")
    return arguments.table("theta0", problem.theta0)


def start(problem: Problem) -> np.ndarray:
    """θ₀ as a flat vector. Only users, their methods and the action space see θ in its shape."""
    return shaped_start(problem).ravel()


def shape_of(problem: object) -> tuple[int, ...]:
    """θ's. It is () for what is not a problem, or has no θ₀."""
    known = isinstance(problem, Problem) and problem.theta0 is not None
    return shaped_start(problem).shape if known else ()  # type: ignore[arg-type]


def shaped_box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    return read_bounds(problem.bounds, shaped_start(problem))


def box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest θ that `bounds` allow, flat."""
    low, high = shaped_box(problem)
    return low.ravel(), high.ravel()


def polytope(problem: Problem) -> Polytope:
    """Every θ that the bounds and the constraints allow."""
    return Polytope.of(*shaped_box(problem), member(problem, "constraints"))


def finite_box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The polytope's box, with each open side closed at a distance of max(1, |θ₀|) from θ₀."""
    theta0, allowed = start(problem), polytope(problem)
    reach = np.maximum(1, abs(theta0))
    return (
        np.where(np.isinf(allowed.low), theta0 - reach, allowed.low),
        np.where(np.isinf(allowed.high), theta0 + reach, allowed.high),
    )


def known_point(problem: object, name: str) -> np.ndarray | None:
    """The problem's `optimum` or `stable_point`, if it has one, flat."""
    if (given := member(problem, name)) is None:
        return None
    point, shape = np.array(given, dtype=float, ndmin=1), shape_of(problem)
    if len(shape) <= 1:
        return point
    if point.shape not in (shape, (math.prod(shape),)):  # SciPy's optimisers give it flat
        raise ValueError(f"{name} must have θ's shape {shape}, got {point.shape}")
    return point.ravel()
