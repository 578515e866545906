"""A problem's state and how it is stepped: in Python, or by a kernel. The two agree."""

import copy
from typing import Any

import numpy as np

from perfenv.compiled import steps
from perfenv.compiled.kernels import Kernel
from perfenv.compiled.methods import Methods
from perfenv.compiled.structs import DEBUGGING, Struct
from perfenv.core.errors import CompileError
from perfenv.core.members import declared
from perfenv.core.problem import Problem, shape_of
from perfenv.core.samples import Layout


class Population:
    """Runs any Python. Each step reads `theta`, and writes the row `sample`."""

    kernel: Kernel | None = None
    struct: Struct

    def __init__(self, problem: Problem, layout: Layout, theta: np.ndarray, sample: np.ndarray):
        self._problem, self._layout, self.sample = problem, layout, sample
        self._theta = theta.reshape(shape_of(problem))  # a view
        self._observe = declared(problem).observe
        self._state: Any = None

    @property
    def state(self) -> Any:
        return self._state

    def adopt(self, state: Any) -> None:
        self._state = copy.deepcopy(state)

    def draw_from(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def observe(self) -> None:
        state = self.state
        seen = state if self._observe is None else self._observe(state, self._theta, self._rng)
        self.sample[...] = self._layout.flatten(seen)

    def step(self) -> float:
        state = self._problem.transition(self._state, self._theta.copy(), self._rng)
        # It may be a view, or one of the problem's own arrays, which the next step could edit.
        is_another_array = isinstance(state, np.ndarray) and state is not self._state
        self._state = state.copy() if is_another_array else state
        self.observe()
        return float(self._problem.loss(self._theta.copy(), self._layout.sample(self.sample)))


class DebuggedPopulation(Population):
    """With NUMBA_DISABLE_JIT=1: a kernel for the loops, which calls the methods as they are."""

    def draw_from(self, rng: np.random.Generator) -> None:
        super().draw_from(rng)
        if self.kernel is None:
            self.struct = Struct(unused=0)
            vars(self.struct)["step"] = self.step
            self.kernel = Kernel(_step_in_python, self.struct)


def _step_in_python(struct: Struct) -> float:
    return struct.step()


class CompiledPopulation(Population):
    """Keeps the state in arrays of fixed shapes and types, on which its kernel works in place."""

    def __init__(
        self,
        problem: Problem,
        methods: Methods,
        layouts: tuple[Layout, Layout],
        theta: np.ndarray,
        sample: np.ndarray,
    ) -> None:
        super().__init__(problem, layouts[1], theta, sample)
        self.state_layout = layouts[0]
        shared = self._observe is None and layouts[0] == layouts[1] and not layouts[0].structured
        self.arrays = [sample] if shared else steps.buffers(layouts[0])
        self.compiled = steps.Step(methods, layouts, self.arrays, self._theta, sample)
        self.kernel, self.struct = self.compiled.kernel, self.compiled.struct

    @property
    def state(self) -> Any:
        leaves = zip(self.state_layout.leaves, self.arrays, strict=True)
        return self.state_layout.assemble(a if leaf.shape else a.item() for leaf, a in leaves)

    def adopt(self, state: Any) -> None:
        parts = zip(self.state_layout.leaves, self.state_layout.parts(state), strict=True)
        for array, fitted in zip(
            self.arrays, [leaf.fit(part) for leaf, part in parts], strict=True
        ):
            array[...] = fitted

    def draw_from(self, rng: np.random.Generator) -> None:
        self._rng = self.struct.rng = rng

    def step(self) -> float:
        return self.kernel.call(self.struct.address, 0.0)  # type: ignore[union-attr]


def population_of(
    problem: Problem,
    methods: Methods,
    layouts: tuple[Layout | None, Layout],
    theta: np.ndarray,
    sample: np.ndarray,
) -> Population:
    """`layouts` are the state's, if it has one, and the sample's."""
    state_layout, layout = layouts
    if problem.compiled and DEBUGGING:
        return DebuggedPopulation(problem, layout, theta, sample)
    if problem.compiled and state_layout is not None and methods.obstacle is None:
        with methods.translating():
            compiled = CompiledPopulation(problem, methods, (state_layout, layout), theta, sample)
            if compiled.kernel is not None:
                return compiled
    elif state_layout is None and vars(type(problem)).get("compiled"):
        raise CompileError(
            f"{type(problem).__name__}.initial_state must return a numeric NumPy array, or a "
            "NamedTuple, dataclass or dict of arrays and numbers, whose shapes never change, to be "
            "compiled. Put any list in an array of a fixed length, or set `compiled = False`."
        )
    return Population(problem, layout, theta, sample)
