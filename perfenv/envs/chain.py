"""One running population of a problem, stepped in Python or by its kernel."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from perfenv.compiled import Kernel, Struct, fields_of, helper, problem_kernel, read_only
from perfenv.compiled.projection import keeps, rows_of
from perfenv.core.errors import CompileError
from perfenv.core.problem import Problem, box, polytope, start

# How far past a bound, relative to the bounds' size, a float32 policy can round.
_ROUNDING = 2 * float(np.finfo(np.float32).eps)


class Chain:
    """A problem's state, the model deployed on it (`theta`) and its latest `sample`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.theta = start(problem)
        self.low, self.high = box(problem)
        self.rng = np.random.default_rng(0)
        self.state, first = _try_one_step(problem, self.rng)
        self.space = _observation_space(problem, first)
        self.sample = np.array(first, self.space.dtype, order="C")
        self._bind()

    def restart(self, rng: np.random.Generator) -> None:
        self.draw_from(rng)
        self.theta[:] = start(self.problem)
        self.adopt(self.problem.initial_state(rng))

    def adopt(self, state: Any) -> None:
        """Go on from a copy of `state`."""
        if self.kernel is None:
            self.state = copy.deepcopy(state)
        else:
            self.state[...] = state
        self.sample[...] = _observe(self.problem, self.state)

    def draw_from(self, rng: np.random.Generator) -> None:
        self.rng = rng
        if self.kernel is not None:
            self.struct.rng = rng

    def deploy(self, action: Any) -> None:
        """Make `action` the deployed model, or raise and change nothing."""
        try:
            theta = np.asarray(action, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"action must be an array of numbers, got {action!r}") from None
        if theta.shape != self.theta.shape:
            raise ValueError(f"action must have shape {self.theta.shape}, got {theta.shape}")
        self._gate.proposal[:] = theta
        if not self._admit(self._gate.address, 0.0):
            raise self.refusal(theta)

    def allows(self, thetas: np.ndarray) -> np.ndarray:
        """For each row, whether `deploy` would take it."""
        inside = (self._gate.floor <= thetas) & (thetas <= self._gate.ceiling)
        return inside.all(axis=-1) & self.polytope.keeps(thetas)

    def refusal(self, theta: np.ndarray) -> ValueError:
        if ((self._gate.floor <= theta) & (theta <= self._gate.ceiling)).all():
            return self.polytope.refusal(theta, "action")
        return ValueError(
            f"action must be finite and within the bounds {self.low} to {self.high}, got {theta}"
        )

    def step(self) -> float:
        """Advance once under the deployed model, and return the loss."""
        if self.kernel is not None:
            return self.kernel.call(self.struct.address, 0.0)
        self.state = self.problem.transition(self.state, self.theta.copy(), self.rng)
        sample = _observe(self.problem, self.state)
        if np.shape(sample) != self.sample.shape:
            raise ValueError(_RESHAPED)
        self.sample[...] = sample
        if self.sample.dtype.kind != "f" and (self.sample != sample).any():
            raise ValueError(_TRUNCATED)
        return float(self.problem.loss(self.theta.copy(), self.sample.copy()))

    def _bind(self) -> None:
        sizes = np.abs([self.low, self.high])
        slack = _ROUNDING * np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
        self.polytope = polytope(self.problem)
        self._gate = Struct(
            rows=rows_of(self.polytope),
            proposal=self.theta.copy(),
            theta=self.theta,
            low=self.low,
            high=self.high,
            floor=np.nan_to_num(self.low - slack),
            ceiling=np.nan_to_num(self.high + slack),
        )
        self._admit = Kernel(_admit, self._gate).call
        self.kernel: Kernel | None = None
        if not self.problem.compiled:
            return
        if not (isinstance(self.state, np.ndarray) and self.state.dtype.kind in "biuf"):
            raise CompileError(
                f"{type(self.problem).__name__}.initial_state must return a numeric NumPy array "
                "to be compiled. Return one, or set `compiled = False`."
            )
        self.state = np.array(self.state, order="C")
        hidden = hasattr(self.problem, "observe")
        if not hidden and self.state.dtype == self.sample.dtype:
            self.sample = self.state
        self.struct = Struct(
            fields=fields_of(self.problem),
            state=self.state,
            sample=self.sample,
            theta=read_only(self.theta),
            rng=self.rng,
        )
        methods = ("transition", "observe", "loss") if hidden else ("transition", "loss")
        factory = _hidden_step if hidden else _open_step
        self.kernel = problem_kernel(self.problem, factory, methods, self.struct)
        if self.kernel is None:
            self.sample = self.sample.copy()

    def __getstate__(self) -> dict[str, Any]:
        addresses = ("_gate", "_admit", "kernel", "struct")
        return {name: value for name, value in vars(self).items() if name not in addresses}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in ("theta", "low", "high", "sample"):  # unpickled arrays may be read-only
            setattr(self, name, state[name].copy())
        self._bind()


_RESHAPED = "transition and observe must return arrays of the same shape at every step"
_TRUNCATED = "a fraction in a state or sample of whole numbers: make initial_state return floats"


def _admit(gate: Struct) -> float:
    for i in range(len(gate.theta)):
        if not gate.floor[i] <= gate.proposal[i] <= gate.ceiling[i]:
            return 0.0
    if not keeps(gate.rows, gate.proposal):
        return 0.0
    for i in range(len(gate.theta)):
        gate.theta[i] = min(max(gate.proposal[i], gate.low[i]), gate.high[i])
    return 1.0


@helper
def _overwrite(target: np.ndarray, source: np.ndarray) -> None:
    if source.shape != target.shape:
        raise ValueError(_RESHAPED)
    if source.ctypes.data != target.ctypes.data or source.strides != target.strides:
        for i in range(target.size):
            value = source.flat[i]
            target.flat[i] = value
            if abs(1.0 * target.flat[i] - value) > 1e-6 * abs(1.0 * value) + 1e-30:  # not rounding
                raise ValueError(_TRUNCATED)


def _open_step(transition: Callable, loss: Callable) -> Callable[[Struct], float]:
    def step(chain: Struct) -> float:
        _overwrite(chain.state, transition(chain.fields, chain.state, chain.theta, chain.rng))
        _overwrite(chain.sample, chain.state)
        return loss(chain.fields, chain.theta, chain.sample)

    return step


def _hidden_step(
    transition: Callable, observe: Callable, loss: Callable
) -> Callable[[Struct], float]:
    def step(chain: Struct) -> float:
        _overwrite(chain.state, transition(chain.fields, chain.state, chain.theta, chain.rng))
        _overwrite(chain.sample, observe(chain.fields, chain.state))
        return loss(chain.fields, chain.theta, chain.sample)

    return step


def _observe(problem: Any, state: Any) -> Any:
    return problem.observe(state) if hasattr(problem, "observe") else state


def _try_one_step(problem: Problem, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    """A state and a sample from plain Python, where mistakes still give readable errors."""
    name, theta = type(problem).__name__, start(problem)
    state = copy.deepcopy(problem.initial_state(rng))
    before = np.array(_observe(problem, state))
    shape, dtype = before.shape, getattr(state, "dtype", None)
    state = problem.transition(state, theta.copy(), rng)
    if state is None:
        raise ValueError(f"{name}.transition returned None: end it with `return state`")
    sample = np.asarray(_observe(problem, state))
    if sample.ndim == 0 or sample.dtype.kind not in "biuf":
        raise ValueError(
            f"a sample of {name} must be an array of numbers, such as np.array([x]), got "
            f"{sample!r}. Return one from `transition`, or from `observe(state)`."
        )
    if sample.shape != shape:
        raise ValueError(f"{name}: {_RESHAPED}, got {shape} and then {sample.shape}")
    if np.ndim(loss := problem.loss(theta, sample)) != 0 or loss is None:
        raise ValueError(f"{name}.loss must return one number, got {loss!r}")
    # One step may give whole numbers by chance, as max(0, x) does.
    if isinstance(state, np.ndarray) and dtype is not None:
        state = state.astype(np.result_type(state, dtype))
    return state, sample.astype(np.result_type(sample, before))


def _observation_space(problem: Problem, sample: np.ndarray) -> spaces.Space:
    declared = getattr(problem, "observation_space", None)
    if declared is None and sample.dtype == bool:
        return spaces.Box(0, 1, sample.shape, bool)
    if declared is None:
        dtype = np.float64 if sample.dtype.kind == "f" else np.int64
        return spaces.Box(-math.inf, math.inf, sample.shape, dtype)
    if declared.shape != sample.shape:
        raise ValueError(
            f"observation_space must have the samples' shape {sample.shape}, got {declared}"
        )
    return copy.deepcopy(declared)
