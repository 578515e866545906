"""ℓ and ∇ℓ averaged over samples, in compiled code where they belong to a compiled problem."""

import math
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from agents.base.region import Region
from perfenv.compiled import Kernel, Struct, helper
from perfenv.compiled.agreement import may_compile
from perfenv.compiled.functions import in_place_of
from perfenv.compiled.methods import Methods, made_by
from perfenv.compiled.steps import on_rows
from perfenv.compiled.structs import DEBUGGING
from perfenv.core.arguments import brief
from perfenv.core.contracts import Loss, LossGradient, Sample
from perfenv.core.differences import DIFFERENCE_STEP, are_slow, cost_of, either_side, warn_slow
from perfenv.core.members import flat_gradient
from perfenv.core.problem import Problem, shape_of
from perfenv.core.samples import Layout
from perfenv.core.trial import sample_layout

_either_side = helper(either_side)
_SLOW_SECONDS = 0.1  # for the differences of one sample

Body = Callable[[Struct], float]
Factory = Callable[[Callable], Body]


class InForce:
    """A method of whichever problem a chain with `changes` has in force."""

    def __init__(self, chain: Any, name: str) -> None:
        self._chain, self._name = chain, name

    def method(self, *, upcoming: bool = False) -> Callable[..., Any]:
        """For the latest sample, or for the next."""
        return getattr(self._chain.problem if upcoming else self._chain.served, self._name)

    def __call__(self, theta: np.ndarray, *sample: Sample) -> Any:
        return self.method()(theta, *sample)


class Oracle:
    """What an agent may know of the problem: its loss and perhaps the gradient. Never the risk.

    It takes samples as rows. Those of a tuple or dict are put together again by `layout`.
    """

    def __init__(self, region: Region, loss: Loss | None, loss_gradient: LossGradient | None):
        for name, function in (("loss", loss), ("loss_gradient", loss_gradient)):
            if function is not None and not callable(function):
                raise ValueError(f"{name} must be a function of (theta, sample), got {function!r}")
        self.region, self.given_loss, self._gradient = region, loss, loss_gradient
        self._bound: dict[Hashable, tuple[Kernel | None, Body, Struct]] = {}
        self._bound_to: tuple[int, int] | None = None
        self.layout: Layout | None = None
        self._has_warned, self._was_slow = False, False

    @property
    def problem(self) -> Problem | None:
        """The problem whose methods these are, if they are."""
        owner = getattr(_method(self.given_loss or self._gradient), "__self__", None)
        return owner if isinstance(owner, Problem) else None

    def warn_if_slow_for(self, agent: Any) -> None:
        """Warn now, if this agent will take differences along many coordinates."""
        takes_gradient = agent.needs == "gradient" or getattr(agent, "_takes_gradient", False)
        if takes_gradient and self._has_many_differences:
            self.warn_once()

    def warn_once(self, text: str = "") -> None:
        """Of slow differences: by default, those that stand in for ∇ℓ."""
        if not self._has_warned:
            self._has_warned = True
            warn_slow(text or cost_of("loss", self.region.low, self.region.high))

    @property
    def _has_many_differences(self) -> bool:
        compiled = getattr(self.problem, "compiled", False)
        low, high = self.region.low, self.region.high
        return self._gradient is None and are_slow(low, high, compiled=compiled)

    def loss(self, theta: np.ndarray, samples: np.ndarray) -> float:
        """The mean of ℓ(θ, sample) over the samples."""
        return float(self.answer("loss", theta.ravel(), samples)[0])

    def gradient(self, theta: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The mean of ∇ℓ(θ, sample) over the samples, in the shape of `theta`."""
        return self.answer("gradient", theta.ravel(), samples).reshape(theta.shape)

    def shifted(self, samples: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Each sample plus `shift`. Whole-number parts of a tuple or dict, as labels are, stay."""
        return samples + self.of_real_parts(shift).reshape(samples.shape[1:])

    def of_real_parts(self, shift: np.ndarray) -> np.ndarray:
        """With 0 for the whole-number parts."""
        if self.layout is None:
            return shift
        return shift * np.concatenate(
            [np.full(math.prod(leaf.shape), leaf.dtype.kind == "f") for leaf in self.layout.leaves]
        )

    def answer(
        self, what: str | Factory, theta: np.ndarray, samples: np.ndarray, **more: np.ndarray
    ) -> np.ndarray:
        """`what` is "loss", "gradient", or makes a routine of ℓ that reads `more` arrays."""
        # A global or a field may have changed, or the problem in force.
        if self._bound_to != (now := (Methods.revision, id(self.problem))):
            self._bound, self._bound_to = {}, now
        key = what, samples.dtype, samples.shape[1:]
        if key not in self._bound:
            first = theta.copy(), samples[:1].copy(), np.zeros(len(theta))
            self._bound[key] = self.bind(what, *first, upcoming=False, **more)
        compiled, body, question = self._bound[key]
        question.theta[:] = theta
        for name, array in more.items():
            setattr(question, name, array)
        if len(samples) == len(question.samples) == 1:  # one is quicker to copy than to lend
            question.samples[:] = samples
        else:
            is_lent = len(samples) > 1 and samples.flags.carray  # they are only read
            question.samples = samples if is_lent else samples.copy()
        if not (compiled.call(question.address, 0.0) if compiled else body(question)):
            raise ValueError(f"the loss or its gradient is not finite at theta={brief(theta)}")
        return question.answer.copy()

    def bind(
        self,
        what: str | Factory,
        theta: np.ndarray,
        samples: np.ndarray,
        answer: np.ndarray,
        *,
        upcoming: bool = True,
        **more: np.ndarray,
    ) -> tuple[Kernel | None, Body, Struct]:
        """A routine that reads `theta` and `samples` and fills `answer`, with its kernel if any."""
        of_loss: dict[str, Factory] = {"loss": _mean_loss, "gradient": _mean_differences}
        factory = of_loss[what] if isinstance(what, str) else what
        name, function = "loss", _method(self.given_loss, upcoming)
        if what == "gradient" and self._gradient is not None:
            factory, name = _mean_gradient, "loss_gradient"
            function = _method(self._gradient, upcoming)
        elif what == "gradient" and self._has_many_differences:
            self.warn_once()
        problem: Any = getattr(function, "__self__", None)
        own = isinstance(problem, Problem) and getattr(problem, name, None) == function
        layout = self.layout or Layout(samples.shape[1:], samples.dtype)
        if own and self.layout is None and (known := sample_layout(problem)).structured:
            layout = known
        shape = self.region.shape

        def in_python(fields: Struct, theta: np.ndarray, row: np.ndarray) -> Any:
            value = function(theta.reshape(shape).copy(), layout.sample(row))
            return flat_gradient(value, shape) if name == "loss_gradient" else value

        def question(fields: Struct) -> Struct:
            arrays = {"low": self.region.low, "high": self.region.high, **more}
            return Struct(fields=fields, theta=theta, samples=samples, answer=answer, **arrays)

        plain = factory(in_python)
        if factory is _mean_differences:
            plain = self._timed(plain)
        if not (own and problem.compiled) or DEBUGGING:
            struct = question(Struct())
            return Kernel(plain, struct) if own and problem.compiled else None, plain, struct
        if not may_compile(problem, name):
            return None, plain, question(Struct())
        in_python(Struct(), theta, samples[0])  # our own check no indices, so let Python see these
        methods = Methods(problem)
        method, fields = on_rows(methods, name, layout, shape_of(problem))
        body, struct = made_by(factory, method), question(fields)
        return methods.kernel(body, struct, lambda: iter([(name, body)])), plain, struct

    def _timed(self, differences: Body) -> Body:
        """A costly loss makes even a few slow. The first call may only have been warming up."""

        def timed(question: Struct) -> float:
            started = time.thread_time()
            is_finite = differences(question)
            is_slow = time.thread_time() - started > _SLOW_SECONDS * len(question.samples)
            if is_slow and self._was_slow:
                self.warn_once()
            self._was_slow = is_slow
            return is_finite

        return timed

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {"layout": self.layout, "_has_warned": self._has_warned}
        return Oracle, (self.region, self.given_loss, self._gradient), kept


def _method(function: Any, upcoming: bool = False) -> Any:
    return function.method(upcoming=upcoming) if isinstance(function, InForce) else function


def _mean_loss(loss: Callable) -> Body:
    def mean_loss(question: Struct) -> float:
        total = 0.0
        for t in range(len(question.samples)):
            total += loss(question.fields, question.theta, question.samples[t])
        question.answer[0] = total / len(question.samples)
        return math.isfinite(total)

    return mean_loss


@in_place_of(lambda total, gradient, count: np.add(total, gradient / count, out=total))
def _add_share(total: np.ndarray, gradient: np.ndarray, count: int) -> None:
    for i in range(len(total)):
        total[i] += gradient[i] / count


def _mean_gradient(loss_gradient: Callable) -> Body:
    def mean_gradient(question: Struct) -> float:
        answer, count = question.answer, len(question.samples)
        answer.fill(0.0)
        for t in range(count):
            gradient = loss_gradient(question.fields, question.theta, question.samples[t])
            if len(gradient) != len(answer):
                raise ValueError("loss_gradient must return one entry for each entry of theta")
            _add_share(answer, gradient, count)
        return math.isfinite(answer.sum())

    return mean_gradient


def _mean_differences(loss: Callable) -> Body:
    def mean_differences(question: Struct) -> float:
        theta, samples = question.theta, question.samples
        for i in range(len(theta)):
            centre = theta[i]
            step = DIFFERENCE_STEP * max(abs(centre), min(1.0, question.high[i] - question.low[i]))
            above, below = _either_side(centre, step, question.low[i], question.high[i])
            rise = 0.0
            for t in range(len(samples)):
                theta[i] = above
                upper = loss(question.fields, theta, samples[t])
                theta[i] = below
                rise += upper - loss(question.fields, theta, samples[t])
            theta[i] = centre
            question.answer[i] = rise / (above - below) / len(samples) if above > below else 0.0
        return math.isfinite(question.answer.sum())

    return mean_differences
