"""Whether a compiled problem means what its Python means, on the same stream of draws."""

import contextlib
import copy
import itertools
import time
import traceback
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from perfenv.compiled.reach import METHODS
from perfenv.core.errors import CompileError
from perfenv.core.generators import global_generators
from perfenv.core.members import declared
from perfenv.core.problem import Problem
from perfenv.core.samples import Layout
from perfenv.envs.chain import Chain
from perfenv.envs.populations import CompiledPopulation, Population
from perfenv.measure.places import Places

_STEPS_AT_A_POINT, _POINTS = 25, 8
# A problem written for the compiler may be very slow in Python.
_SECONDS = 4
# Sums in another order differ by far less than this share of their size, and real faults by more.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
# What cancelling the largest number in a step can leave behind, as a share of that tolerance.
_CANCELLED = 1e-4
_REMEDY = (
    "Compiled whole numbers wrap at 2**63, and tuple fields are arrays: rewrite the line, or set "
    "`compiled = False`."
)


class _PartedError(Exception):
    pass


def disagreement(problem: Problem, seed: int = 0, seconds: float = _SECONDS) -> str | None:
    """The method and the step at which the engines part, or None if they do not."""
    if not problem.compiled:
        return None
    with global_generators(), np.errstate(all="ignore"):
        chain = Chain(problem)
        if not isinstance(chain.population, CompiledPopulation):
            return None
        pair, deadline = _Pair(chain, chain.population, seed), time.process_time() + seconds
        for step, theta in enumerate(_thetas(chain, np.random.default_rng(seed)), 1):
            try:
                pair.step(theta)
            except _PartedError as parting:
                method, difference = parting.args
                return (
                    f"`{method}` differs between the engines at step {step}, under "
                    f"theta={np.round(theta, 4).tolist()}: {difference}. {_REMEDY}"
                )
            if time.process_time() > deadline:
                break
    return None


def _thetas(chain: Chain, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The start, then points inside and corners by turns, each for a while."""
    places = Places(chain.problem)
    pairs = zip(places.inside(rng, _POINTS), itertools.cycle(places.corners(rng)))
    for theta in (places.start, *itertools.chain.from_iterable(pairs)):
        yield from [theta] * _STEPS_AT_A_POINT


class _Pair:
    def __init__(self, chain: Chain, compiled: CompiledPopulation, seed: int) -> None:
        self._chain, self._compiled = chain, compiled
        self._python = Population(chain.problem, chain.layout, chain.theta, chain.sample.copy())
        self._gradient = declared(chain.problem).loss_gradient
        self._gradient_kernel = None
        if self._gradient is not None:
            with contextlib.suppress(CompileError):  # it is raised again for an agent that needs it
                self._gradient_kernel = compiled.compiled.alone("loss_gradient")
        self._largest = 0.0
        self._restart(np.random.default_rng(seed))

    def _restart(self, rng: np.random.Generator) -> None:
        self._chain.restart(rng)
        self._rng = copy.deepcopy(rng)
        self._python.draw_from(self._rng)
        self._python.adopt(self._compiled.state)

    def step(self, theta: np.ndarray) -> None:
        chain, compiled, python = self._chain, self._compiled, self._python
        chain.deploy(theta)
        before = copy.deepcopy(compiled.state), chain.rng.bit_generator.state
        loss, expected = _outcome(compiled.step), _outcome(python.step)
        if not any(isinstance(own, float) and np.isfinite(own) for own in (loss, expected)):
            self._restart(chain.rng)  # both fail here, which other checks report
            return
        if isinstance(loss, Exception):
            raise _PartedError(self._culprit(*before), f"compiled, it raises {loss!r}")
        if isinstance(expected, Exception):
            raise _PartedError(_method_in(expected), f"in Python, it raises {expected!r}")
        exact = self._compare("transition", compiled.state_layout, python.state, compiled.state)
        samples = (chain.layout.sample(row) for row in (python.sample, chain.sample))
        self._compare("observe", chain.layout, *samples)
        if self._rng.bit_generator.state != chain.rng.bit_generator.state:
            raise _PartedError("transition", "it takes other draws from `rng`")
        self._compare("loss", Layout.of(loss), expected, loss)
        if self._gradient is not None and self._gradient_kernel is not None:
            self._gradient_kernel.call(compiled.struct.address, 0.0)
            gradient = self._gradient(chain.theta, chain.layout.sample(chain.sample))
            self._compare("loss_gradient", Layout.of(theta), gradient, compiled.struct.gradient)
        if not exact:  # a chaotic chain would make much of a rounding
            python.adopt(compiled.state)

    def _compare(self, method: str, layout: Layout, expected: object, got: object) -> bool:
        """Whether they are equal. Raises unless they differ only by rounding."""
        exact = True
        for own, other in zip(layout.parts(expected), layout.parts(got), strict=True):
            python, compiled = np.asarray(own, dtype=float), np.asarray(other, dtype=float)
            size = abs(np.where(np.isfinite(python), python, 0))
            self._largest = max(self._largest, size.max(initial=0))
            if np.array_equal(python, compiled, equal_nan=True):
                continue
            exact = False
            leaves = self._compiled.state_layout.leaves + self._chain.layout.leaves
            digits = min((x.dtype.itemsize for x in leaves if x.dtype.kind == "f"), default=8)
            slack = _TOLERANCE[digits] * (size + _CANCELLED * self._largest)
            if (
                python.shape != compiled.shape
                or not (
                    np.isclose(python, compiled, 0, 0, True) | (abs(python - compiled) <= slack)
                ).all()
            ):
                shown = (np.array2string(x, threshold=8, precision=10) for x in (python, compiled))
                raise _PartedError(method, "Python gives {}, and compiled code {}".format(*shown))
        return exact

    def _culprit(self, state: object, draws: Mapping[str, object]) -> str:
        """The method that raises in compiled code, which keeps no traceback."""
        self._compiled.adopt(state)
        self._chain.rng.bit_generator.state = draws
        for name in self._compiled.compiled.names:
            try:
                if (kernel := self._compiled.compiled.alone(name)) is not None:
                    kernel.call(self._compiled.struct.address, 0.0)
            except Exception:
                return name
        return "transition"


def _outcome(step: Callable[[], float]) -> float | Exception:
    try:
        return step()
    except Exception as error:
        return error


def _method_in(error: Exception) -> str:
    called = (frame.name for frame in traceback.extract_tb(error.__traceback__))
    return next((name for name in called if name in METHODS), "transition")
