"""Calling and differentiating the methods of a problem that says `autograd = True`."""

import collections
import contextlib
import copy
import dataclasses
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from perfenv.core.constraints import Polytope
from perfenv.core.precision import LenientMode

_REFUSALS = (RuntimeError, TypeError, IndexError)
_OF_NUMPY = re.compile(r"numpy\(\)|numpy\.ndarray|\baxis=|'axis'")
_STEP, _NEARBY, _TOLERANCE, _TRIES = 1e-6, 1e-3, 1e-3, 3
_KEEP_THE_GRADIENT = (
    "Compute it from theta in torch, with no `detach`, `no_grad`, `item`, `float`, `torch.tensor`, "
    "`math` or NumPy on the way, and give `torch.autograd.grad` create_graph=True"
)


@dataclasses.dataclass
class _History:
    is_lenient: bool = False
    """Whether torch has refused the method's types. `LenientMode` is too slow to be the rule."""
    derivatives: int = 0


_HISTORIES: dict[int, dict[str, _History]] = {}


def value(problem: Any, name: str, method: Callable[..., Any], theta: Any, *sample: Any) -> Any:
    """What a method returns: as a tensor if θ is one, and otherwise in NumPy."""
    if isinstance(theta, torch.Tensor):
        return _call(problem, name, method, theta.double(), sample)
    with _recording():  # the method may take gradients of its own
        result = _call(problem, name, method, _tensor(theta), sample, owns_theta=True)
    return result.item() if name == "loss" and not result.ndim else result.detach().numpy().copy()


def derivative(problem: Any, name: str, theta: Any, *sample: Any) -> np.ndarray:
    """The gradient of the loss, or the Jacobian of the exposure.

    torch says nothing if part of a gradient is lost. So the first, second, fourth, eighth and so on
    are compared with a difference, as is any that is lost altogether.
    """
    theta = np.array(theta.detach() if isinstance(theta, torch.Tensor) else theta, float, ndmin=1)
    history, method = _history(problem, name), getattr(problem, name)

    def function(point: torch.Tensor) -> torch.Tensor:
        return method(point, *sample).reshape(-1)

    with _recording():
        values, rows = _jacobian(function, theta)
        if name == "loss" and len(values) != 1:
            raise ValueError(f"{type(problem).__name__}.loss must return one number, got {values}")
        if rows is None or (history.derivatives + 1).bit_count() == 1:
            allowed = problem._allowed_thetas()
            with LenientMode():  # float32 would swamp a difference
                if rows is None and _varies_untracked(function, theta, allowed):
                    raise _lost(problem, name, "changes with theta, but torch has no gradient")
                if _is_mistaken(function, theta, allowed):
                    raise _lost(problem, name, "changes with theta otherwise than torch finds")
    history.derivatives += 1
    rows = np.zeros((len(values), *theta.shape)) if rows is None else rows
    return rows[0] if name == "loss" else rows


def _call(
    problem: Any,
    name: str,
    method: Callable[..., Any],
    theta: torch.Tensor,
    sample: tuple[Any, ...],
    *,
    owns_theta: bool = False,
) -> torch.Tensor:
    history = _history(problem, name)
    with _float64_by_default():
        if not history.is_lenient:
            with contextlib.suppress(*_REFUSALS):
                result = _joined(name, method(theta.clone(), *_tensors(sample, torch.float64)))
                if result.dtype == torch.float64:
                    return result
        theta = theta.requires_grad_() if owns_theta else theta
        try:
            with LenientMode():
                result = _joined(name, method(theta.clone(), *_tensors(sample, torch.bool)))
        except (RuntimeError, TypeError) as error:
            if not _OF_NUMPY.search(str(error)):
                raise
            symptom = "mixes tensors with NumPy (`torch.as_tensor` converts an array)"
            raise _lost(problem, name, symptom) from error
    history.is_lenient = True
    return result.double()


def _joined(name: str, result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, tuple | list) and result:
        return torch.cat([_joined(name, part).reshape(-1) for part in result])
    if np.asarray(result).dtype.kind not in "biuf":
        raise ValueError(f"{name} must return a tensor, got {result!r:.80}")
    return _tensor(result)


def _tensor(numbers: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(numbers, float, order="C"))


def _tensors(sample: Any, bools: torch.dtype) -> Any:
    """A copy with the same structure. Whole numbers stay whole, as classes and indices must."""
    if isinstance(sample, np.ndarray | np.generic | int | float | list):
        array = np.asarray(sample)
        if array.dtype.kind in "iu":
            return torch.from_numpy(np.array(array, np.int64, order="C"))
        return _tensor(array).to(bools) if array.dtype.kind == "b" else _tensor(array)
    if isinstance(sample, tuple):
        return getattr(type(sample), "_make", tuple)([_tensors(part, bools) for part in sample])
    if isinstance(sample, Mapping):
        return {key: _tensors(part, bools) for key, part in sample.items()}
    if dataclasses.is_dataclass(sample):
        sample = copy.copy(sample)
        for field in dataclasses.fields(sample):
            object.__setattr__(sample, field.name, _tensors(getattr(sample, field.name), bools))
    return sample


Function = Callable[[torch.Tensor], torch.Tensor]


def _jacobian(function: Function, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and their rows unless torch sees no path from θ to them."""
    point = _tensor(theta).requires_grad_()
    values, rows = function(point), None

    def pull_back(weights: torch.Tensor | None, **how: bool) -> torch.Tensor | None:
        return torch.autograd.grad(values, point, weights, allow_unused=True, **how)[0]

    if values.requires_grad and len(values) == 1:
        rows = pull_back(None)
    elif values.requires_grad:
        basis = torch.eye(len(values), dtype=values.dtype)
        try:
            rows = pull_back(basis, is_grads_batched=True, retain_graph=True)
        except RuntimeError:  # torch cannot batch every operation
            each = [pull_back(row, retain_graph=True) for row in basis]
            rows = None if each[0] is None else torch.stack(each)  # type: ignore[arg-type]
    found = None if rows is None else rows.to_dense().numpy().reshape(-1, *theta.shape).copy()
    return values.detach().numpy(), found


def _points_near(
    theta: np.ndarray, allowed: Polytope, reach: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random points that are allowed, and with each a small step that is allowed both ways."""
    low, high = allowed.low.reshape(theta.shape), allowed.high.reshape(theta.shape)
    rng, scale = np.random.default_rng(0), np.minimum(np.maximum(abs(theta), 1), high - low)
    margin = _STEP * scale
    for _ in range(_TRIES):
        centre = np.clip(theta, low + margin, high - margin)
        move = reach * scale * rng.uniform(-1, 1, theta.shape)
        fits = (low + margin <= centre + move) & (centre + move <= high - margin)
        point = np.clip(centre + np.where(fits, move, -move), low + margin, high - margin)
        step = margin * rng.uniform(-1, 1, theta.shape)
        if len(allowed.matrix):
            end = allowed.project(point.ravel())
            step = (allowed.project(end + 2 * step.ravel()) - end).reshape(theta.shape) / 2
            point = end.reshape(theta.shape) + step
        yield point, step


def _varies_untracked(function: Function, theta: np.ndarray, allowed: Polytope) -> bool:
    """A constant does not, nor does a branch that is flat where the others have gradients."""
    here = _jacobian(function, theta)[0]
    for point, _ in _points_near(theta, allowed, reach=1.0):
        with contextlib.suppress(Exception):  # it may be undefined where nobody deploys
            there, rows = _jacobian(function, point)
            if rows is None and np.isfinite([here, there]).all() and (there != here).any():
                return True
    return False


def _is_mistaken(function: Function, theta: np.ndarray, allowed: Polytope) -> bool:
    """Whether differences contradict torch at several points. θ itself may be on a kink."""
    contradictions = 0
    for point, step in _points_near(theta, allowed, reach=_NEARBY):
        # A point where it fails or is not finite says nothing.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            values, rows = _jacobian(function, point)
            above, below = (
                function(_tensor(x).requires_grad_()).detach().numpy()
                for x in (point + step, point - step)
            )
            terms = np.zeros((1, 1)) if rows is None else (rows * step).reshape(len(values), -1)
            error = abs((above - below) / 2 - terms.sum(axis=1))
            bend = abs(above - 2 * values + below)
            rounding = 1e-13 * (abs(values).max() + 1e-2)  # a tiny value may be 1 − 0.999…
            tolerance = _TOLERANCE * np.linalg.norm(terms, axis=1) + bend + rounding
            if (error > tolerance).any():
                contradictions += 1
            elif np.isfinite(error).all():
                return False
    return contradictions > 1


def _lost(problem: Any, name: str, symptom: str) -> ValueError:
    return ValueError(
        f"{type(problem).__name__}.{name} {symptom}, so its gradient is lost. {_KEEP_THE_GRADIENT}"
    )


def _history(problem: Any, name: str) -> _History:
    """It is kept apart from the problem, whose copies and digest must not depend on its use."""
    if id(problem) not in _HISTORIES:
        _HISTORIES[id(problem)] = collections.defaultdict(_History)
        weakref.finalize(problem, _HISTORIES.pop, id(problem), None)
    return _HISTORIES[id(problem)][name]


def _recording() -> contextlib.AbstractContextManager[Any]:
    """Within it torch records gradients, whatever the caller has turned off."""
    if torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return contextlib.nullcontext() if torch.is_grad_enabled() else torch.enable_grad()


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    """Otherwise `torch.tensor(0.1)` and `0.1 * counts` would be rounded to float32."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        if before != torch.float64:  # it may be float64 only for another thread's call
            torch.set_default_dtype(before)
