"""A problem's first steps in plain Python, where mistakes still give readable errors."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from perfenv.core.autograd import seems_to_want_tensors
from perfenv.core.contracts import Sample
from perfenv.core.members import Declared, declared, loss_of
from perfenv.core.problem import Problem, shaped_start, start
from perfenv.core.samples import Layout

# A number may be whole by chance for a while, as max(0, x) is. An array shows its type at once.
_STEPS_FOR_NUMBERS = 12


class Trial(NamedTuple):
    """What the steps showed."""

    state: Any
    state_layout: Layout | None
    """None for a state that is not made of arrays and numbers of fixed shapes."""
    sample: Sample
    layout: Layout
    space: spaces.Space


def try_steps(problem: Problem, rng: np.random.Generator) -> Trial:
    name, members, theta = type(problem).__name__, declared(problem), shaped_start(problem)
    observe = members.observe or (lambda state, theta, rng: state)
    state = copy.deepcopy(problem.initial_state(rng))
    state_layout = _layout_of_state(None, state)
    samples = [copy.deepcopy(observe(state, theta, rng))]
    plain = isinstance(state, np.ndarray) and isinstance(samples[0], np.ndarray)
    for _ in range(1 if plain else _STEPS_FOR_NUMBERS):
        state = problem.transition(state, theta.copy(), rng)
        if state is None:
            raise ValueError(f"{name}.transition returned None: end it with `return state`")
        state_layout = state_layout and _layout_of_state(state_layout, state)
        samples.append(copy.deepcopy(observe(state, theta, rng)))
    try:
        layout = _layout_of_sample(problem, members, samples[0])
        for sample in samples:
            layout = layout.covering(sample)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    layout, space = _with_space(layout, members.observation_space)
    given = (
        layout.sample(layout.flatten(samples[-1])) if layout.structured else np.array(samples[-1])
    )
    try:
        loss = loss_of(problem)(theta, given)
    except (TypeError, AttributeError) as error:
        if problem.autograd or not seems_to_want_tensors(error):
            raise
        raise TypeError(
            f"{name}.loss was given NumPy, and failed: {error}. If it is written in torch, add "
            "`autograd = True` to the class"
        ) from error
    if np.ndim(loss) != 0 or loss is None:
        raise ValueError(f"{name}.loss must return one number, got {loss!r}")
    return Trial(state, state_layout, given, layout, space)


def sample_layout(problem: Problem) -> Layout:
    return try_steps(problem, np.random.default_rng(0)).layout


def _layout_of_state(known: Layout | None, state: object) -> Layout | None:
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        layout = Layout.of(state) if known is None else known.covering(state)
        if all(isinstance(p, np.ndarray | np.generic | int | float) for p in layout.parts(state)):
            return layout
    return None


def _layout_of_sample(problem: Problem, members: Declared, sample: Sample) -> Layout:
    advice = (
        "a sample must be an array of numbers, such as np.array([x]), or a tuple or dict of arrays "
        "and numbers. Return one from `transition`, or from `observe(state)`"
    )
    try:
        layout = Layout.of(sample)
    except ValueError as error:
        raise ValueError(f"{error}: {advice}") from None
    if not layout.shape or 0 in layout.shape:
        raise ValueError(f"{advice}, not {sample!r}")
    if isinstance(sample, tuple) and _is_meant_as_an_array(problem, members, sample):
        return Layout.of(np.array(sample))
    return layout


def _is_meant_as_an_array(problem: Problem, members: Declared, sample: tuple[Any, ...]) -> bool:
    """Whether a tuple of like parts is one that the problem computes with, as in -sample."""
    if not all(isinstance(part, np.ndarray | np.generic | int | float) for part in sample):
        return False
    if len({np.shape(part) for part in sample}) > 1:
        return False
    if members.observation_space is not None:
        return members.observation_space.shape is not None

    def outcome(method: Callable[..., Any], given: Sample) -> np.ndarray | None:
        with contextlib.suppress(Exception):
            return np.array(method(start(problem), given), dtype=float)
        return None

    for method in filter(None, (loss_of(problem), members.loss_gradient)):
        as_array, as_tuple = outcome(method, np.array(sample)), outcome(method, sample)
        if as_array is not None and (as_tuple is None or as_tuple.shape != as_array.shape):
            return True
    return False


def _with_space(layout: Layout, given: spaces.Space | None) -> tuple[Layout, spaces.Space]:
    """The declared space and its types, or else the space that holds any such sample."""
    if given is None:
        if not layout.structured and layout.dtype.kind != "b":
            layout = Layout(layout.shape, np.dtype(float if layout.dtype.kind == "f" else np.int64))
        return layout, layout.space()
    mismatch = ValueError(
        f"observation_space must have the samples' shape, as {layout.space()} has; got {given}"
    )
    try:
        parts = layout.parts(_nested(given))
    except ValueError:
        raise mismatch from None
    if [getattr(part, "shape", None) for part in parts] != [leaf.shape for leaf in layout.leaves]:
        raise mismatch
    return layout.with_leaves(map(Layout.of_space, parts)), copy.deepcopy(given)


def _nested(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part) for key, part in space.items()}
    return tuple(map(_nested, space)) if isinstance(space, spaces.Tuple) else space
