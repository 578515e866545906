"""Whether a user's compiled problem means what its Python means, on the same stream of draws.

No translation is complete, so this comparison starts every run. It has a population and a generator
of its own, and so leaves the run as it was.
"""

import contextlib
import io
import itertools
import math
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from perfenv.compiled.causes import certain_difference, remedy
from perfenv.compiled.idioms import TOO_LARGE
from perfenv.compiled.kernels import Kernel, invoke
from perfenv.compiled.methods import Methods
from perfenv.compiled.populations import CompiledPopulation, Population
from perfenv.compiled.reach import METHODS, Reach
from perfenv.compiled.structs import Struct
from perfenv.core.errors import CompileError
from perfenv.core.generators import global_generators
from perfenv.core.members import declared
from perfenv.core.problem import Problem, finite_box, polytope, start
from perfenv.core.samples import Layout
from perfenv.core.trial import try_steps


class Effort(NamedTuple):
    """Under each θ: `steps` in both engines, `skipped` in compiled code alone, and `steps` again.

    Compiled steps cost little, and they take the comparison to the states that a run settles in.
    """

    thetas: int
    steps: int
    skipped: int
    seconds: float
    """Of CPU. Only a problem that is very slow in Python is cut short."""


SHORT = Effort(thetas=5, steps=1, skipped=256, seconds=0.05)
LONG = Effort(thetas=60, steps=8, skipped=2048, seconds=2.0)
"""For machine code that is new, whose compiling took far longer than this does."""

# By the bytes of the coarsest float in use. Sums in another order differ by far less than this
# share of their size, and real faults by more.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
# What cancelling the largest number in a step can leave behind, as a share of that tolerance.
_CANCELLED = 1e-4
_STEPS_BETWEEN_CLOCKS = 64
_PASSED_LONG: set[tuple[int, ...]] = set()
_CERTAIN: dict[tuple[int, ...], str | None] = {}
"""What reading the typed code found, once for each piece of machine code."""


class _DisagreementError(Exception):
    pass


class Comparison:
    """A problem in both engines. It holds for as long as `methods` is up to date."""

    def __init__(
        self,
        problem: Problem,
        methods: Methods,
        layouts: tuple[Layout, Layout],
        *,
        with_gradient: bool = False,
        seed: int = 0,
    ) -> None:
        self._problem, self.methods, self._theta = problem, methods, start(problem)
        self._state_layout, self._layout = layouts
        rows = np.zeros((2, *self._layout.shape), self._layout.dtype)
        self._python = Population(problem, self._layout, self._theta, rows[0])
        self._compiled = CompiledPopulation(problem, methods, layouts, self._theta, rows[1])
        self.kernel = self._compiled.kernel
        self._loop = Struct(
            step=self.kernel.entry if self.kernel else 0, chain=self._compiled.struct.address
        )
        self._steps = Kernel(_take_steps, self._loop).call
        self._gradient = declared(problem).loss_gradient if with_gradient else None
        self._gradient_kernel = None
        if self._gradient is not None:
            with contextlib.suppress(CompileError):  # it is raised again for an agent that needs it
                self._gradient_kernel = self._compiled.compiled.alone("loss_gradient")
        self._streams = np.random.PCG64(seed), np.random.PCG64(seed)
        self._first_draws = self._streams[0].state
        for population, bits in zip((self._python, self._compiled), self._streams, strict=True):
            population.draw_from(np.random.Generator(bits))
        self._thetas: list[np.ndarray] = []
        self._more_thetas = _thetas(problem, np.random.default_rng(seed))

    def disagreement(self, states: Sequence[Any], effort: Effort | None = None) -> str | None:
        """Where and why the engines differ, or None. `states` are the populations to start from."""
        if self.kernel is None:
            return None
        code = tuple(kernel.entry for kernel in (self.kernel, self._gradient_kernel) if kernel)
        chosen = effort or (SHORT if code in _PASSED_LONG else LONG)
        self._streams[1].state, self._taken = self._first_draws, 0
        try:
            with contextlib.ExitStack() as guards, np.errstate(all="ignore"):
                if chosen is not SHORT:  # code that drew from these would not have passed
                    guards.enter_context(global_generators())
                if "print" in self.methods.reach.names:
                    guards.enter_context(contextlib.redirect_stdout(io.StringIO()))
                self._walk(states, chosen)
        except _DisagreementError as found:
            method, difference, advice = found.args
            shown = np.array2string(self._theta, precision=4, threshold=8, separator=", ")
            return (
                f"`{method}` differs between the engines at step {self._taken}, under "
                f"theta={shown}: {difference}. {advice}"
            )
        if chosen is LONG:
            _PASSED_LONG.add(code)
        if code not in _CERTAIN:
            names = [name for name in METHODS if name != "loss_gradient" or self._gradient_kernel]
            _CERTAIN[code] = certain_difference(self._problem, self.methods, names)
        return _CERTAIN[code]

    def _walk(self, states: Sequence[Any], effort: Effort) -> None:
        deadline = time.thread_time() + effort.seconds
        for index in range(effort.thetas):
            if index == len(self._thetas):
                self._thetas.append(next(self._more_thetas))
            self._theta[:] = self._thetas[index]
            share, turn = divmod(index * len(states), effort.thetas)
            if turn < len(states):
                self._restart(states[share])
            for step in range(2 * effort.steps):
                if step == effort.steps and not self._skip(effort):
                    self._restart(states[share])
                if not self._step():
                    self._restart(states[share])
                if time.thread_time() > deadline:
                    return

    def _restart(self, state: Any) -> None:
        self._python.adopt(state)
        self._streams[0].state = self._streams[1].state
        try:
            self._compiled.adopt(state)
        except (ValueError, OverflowError) as error:
            raise _DisagreementError(
                "transition", f"compiled code cannot hold the state: {error}", _OTHERWISE
            ) from None

    def _skip(self, effort: Effort) -> bool:
        """Step the compiled population alone. False if it fails on the way."""
        deadline = time.thread_time() + effort.seconds / effort.thetas / 2
        for _ in range(effort.skipped // _STEPS_BETWEEN_CLOCKS):
            self._taken += _STEPS_BETWEEN_CLOCKS
            if not _is_finite(_outcome(self._steps, self._loop.address, _STEPS_BETWEEN_CLOCKS)):
                return False
            if time.thread_time() > deadline:
                break
        self._python_follows()
        return True

    def _python_follows(self) -> None:
        """Each number keeps its class, since `~` and `+` tell NumPy's bool from Python's."""
        layout = self._state_layout
        olds = layout.parts(self._python.state)
        parts = zip(layout.leaves, olds, self._compiled.arrays, strict=True)
        state = layout.assemble(
            new.copy() if leaf.shape else new.item() if type(old) in (bool, int, float) else new[0]
            for leaf, old, new in parts
        )
        self._python.take(state)
        self._streams[0].state = self._streams[1].state

    def _step(self) -> bool:
        """Take a step in both. False if both fail in it, as the run itself would then show."""
        python, compiled = self._python, self._compiled
        self._taken += 1
        loss, expected = _outcome(compiled.step), _outcome(python.step)
        if not (_is_finite(loss) or _is_finite(expected)):
            return False
        if isinstance(expected, Exception):
            raise _raised_in_python(expected)
        try:
            state = self._state_layout.parts(python.state)
        except ValueError as error:
            raise _raised_in_python(error) from None
        pairs: list[_Pair] = [("transition", *p) for p in zip(state, compiled.arrays, strict=True)]
        pairs += [("observe", python.sample, compiled.sample), ("loss", expected, loss)]
        if self._gradient is not None and self._gradient_kernel is not None:
            sample = self._layout.sample(compiled.sample)
            gradient = _outcome(self._gradient, self._theta, sample)
            fault = _outcome(self._gradient_kernel.call, compiled.struct.address, 0.0)
            got = fault if isinstance(fault, Exception) else compiled.struct.gradient
            if _is_finite(gradient) or _is_finite(got):
                if isinstance(gradient, Exception):
                    raise _raised_in_python(gradient)
                pairs.append(("loss_gradient", gradient, got))
        unequal = [pair for pair in pairs if not _is_identical(*pair[1:])]
        if unequal:
            self._require_only_rounding(unequal, pairs)
        if self._streams[0].state != self._streams[1].state:
            advice = remedy(self._problem, self.methods, "transition", 0.0)
            raise _DisagreementError("transition", "it takes other draws from `rng`", advice)
        if unequal and unequal[0][0] == "transition":  # a chaotic chain would amplify a rounding
            self._python_follows()
        return True

    def _require_only_rounding(self, unequal: list["_Pair"], pairs: list["_Pair"]) -> None:
        fault = next((got for *_, got in pairs if isinstance(got, Exception)), None)
        for method, expected, got in unequal:
            python = _floats(expected)
            compiled = python[:0] if isinstance(got, Exception) else _floats(got)
            if python.shape == compiled.shape:
                gap, size = abs(python - compiled), abs(python)
                if (gap < _TOLERANCE[8] * size + _TINY).all():  # the usual case, and quick
                    continue
            largest = max(map(_largest, [self._theta, *(own for _, own, _ in pairs)]))
            if python.shape == compiled.shape:
                same = (python == compiled) | (np.isnan(python) & np.isnan(compiled))
                if (same | (gap < self._tolerance() * (size + _CANCELLED * largest))).all():
                    continue
            if fault is not None:  # compiled code keeps no traceback, but it got no further
                advice = _OTHERWISE
                if TOO_LARGE in str(fault):
                    advice = remedy(self._problem, self.methods, method, math.inf)
                raise _DisagreementError(method, f"compiled, it raises {fault!r}", advice)
            shown = (np.array2string(x, threshold=8, precision=10) for x in (python, compiled))
            raise _DisagreementError(
                method,
                "Python gives {}, and compiled code {}".format(*shown),
                remedy(self._problem, self.methods, method, largest),
            )

    def _tolerance(self) -> float:
        arrays = itertools.chain(_arrays_in(self._compiled.struct), self.methods.reach.tables)
        kinds = [array.dtype for array in arrays if isinstance(array, np.ndarray)]
        return _TOLERANCE[min([8, *(kind.itemsize for kind in kinds if kind.kind == "f")])]


_Pair = tuple[str, Any, Any]
"""A method, what it gave in Python, and what it gave compiled."""
_TINY = np.finfo(float).tiny
_OTHERWISE = "Rewrite it so that it does not, or set `compiled = False`."


def disagreement(
    problem: Problem, *, with_gradient: bool, effort: Effort | None = None, seed: int = 0
) -> str | None:
    """The same, for a problem that is in no chain. Raises `CompileError` if it is not compiled."""
    with global_generators():
        rng = np.random.default_rng(seed)
        trial, state = try_steps(problem, rng), problem.initial_state(rng)
    if trial.state_layout is not None:
        methods, layouts = Methods(problem), (trial.state_layout, trial.layout)
        both = Comparison(problem, methods, layouts, with_gradient=with_gradient, seed=seed)
        if both.kernel is not None:
            return both.disagreement([state], effort)
    raise CompileError(f"{type(problem).__name__} does not compile")


def may_compile(problem: Problem, name: str) -> bool:
    """Whether an agent may call the method `name` in compiled code. It warns if the two differ."""
    if Reach(problem).is_ours:
        return True
    try:
        found = disagreement(problem, with_gradient=name == "loss_gradient")
    except CompileError:  # so there is nothing to compare
        return False
    if found is not None:
        warn_of(problem, found)
    return found is None


def warn_of(problem: Problem, found: str) -> None:
    message = f"{type(problem).__name__} runs in Python, which is slower, because {found}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _thetas(problem: Problem, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The start and the extreme corners, among points inside, near the start and in corners."""
    theta0, (low, high), allowed = start(problem), finite_box(problem), polytope(problem)

    def inside() -> np.ndarray:
        share = rng.random(low.size)
        return (1 - share) * low + share * high

    def points() -> Iterator[np.ndarray]:
        yield from (inside(), low, inside(), high, low / 2 + high / 2)
        while True:
            yield theta0 + (inside() - theta0) * 10 ** rng.uniform(-3, 0)
            yield np.where(rng.random(low.size) < 0.5, low, high)
            yield from (inside(), inside())

    yield theta0
    for point in points():
        try:
            yield allowed.project(point)
        except ValueError:  # constraints that are too badly conditioned to project onto
            yield theta0


def _take_steps(loop: Struct, steps: float) -> float:
    loss = 0.0
    for _ in range(int(steps)):
        loss = invoke(loop.step, loop.chain, 0.0)
        if not math.isfinite(loss):
            break
    return loss


def _outcome(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _is_finite(outcome: Any) -> bool:
    if isinstance(outcome, float):
        return math.isfinite(outcome)
    return not isinstance(outcome, Exception) and bool(np.isfinite(_floats(outcome)).all())


def _is_identical(expected: Any, got: Any) -> bool:
    if not isinstance(got, np.ndarray):
        return bool(expected == got)
    if type(expected) in (bool, int, float):
        return got.size == 1 and expected == got.item()
    expected = np.asarray(expected)
    return expected.dtype == got.dtype and expected.tobytes() == got.tobytes()


def _floats(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float).ravel()
    except OverflowError:  # a whole number of over 308 digits
        return np.array([math.inf])


def _largest(values: Any) -> float:
    sizes = abs(_floats(values))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _arrays_in(struct: Struct) -> Iterator[object]:
    for member in vars(struct).values():
        yield from _arrays_in(member) if isinstance(member, Struct) else [member]


def _raised_in_python(error: Exception) -> _DisagreementError:
    called = (frame.name for frame in traceback.extract_tb(error.__traceback__))
    method = next((name for name in called if name in METHODS), "transition")
    return _DisagreementError(
        method, f"in Python, it raises {error!r}", "Compiled code hides that error: mend its cause."
    )
