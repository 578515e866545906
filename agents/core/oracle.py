"""ℓ and ∇ℓ averaged over samples, in compiled code where they belong to a compiled problem."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.core.region import Region
from perfenv.compiled import Kernel, Struct, fields_of, helper, problem_kernel
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.differences import DIFFERENCE_STEP, either_side

_either_side = helper(either_side)

Body = Callable[[Struct], float]


class Oracle:
    """What an agent may know of the problem: its loss and perhaps the gradient. Never the risk."""

    def __init__(self, region: Region, loss: Loss | None, loss_gradient: LossGradient | None):
        for name, function in (("loss", loss), ("loss_gradient", loss_gradient)):
            if function is not None and not callable(function):
                raise ValueError(f"{name} must be a function of (theta, sample), got {function!r}")
        self._region, self._loss, self._gradient = region, loss, loss_gradient
        self._bound: dict[Any, tuple[Kernel | None, Body, Struct]] = {}

    @property
    def functions(self) -> tuple[Loss | None, LossGradient | None]:
        return self._loss, self._gradient

    def loss(self, theta: np.ndarray, samples: np.ndarray) -> float:
        return float(self.answer("loss", theta, samples)[0])

    def gradient(self, theta: np.ndarray, samples: np.ndarray) -> np.ndarray:
        return self.answer("gradient", theta, samples)

    def answer(self, what: str, theta: np.ndarray, samples: np.ndarray) -> np.ndarray:
        key = what, samples.dtype, samples.shape[1:]
        if key not in self._bound:
            self._bound[key] = self.bind(
                what, theta.copy(), samples[:1].copy(), np.zeros(len(theta))
            )
        compiled, body, question = self._bound[key]
        question.theta[:] = theta
        if len(question.samples) == len(samples):
            question.samples[:] = samples
        else:
            question.samples = samples.copy()
        if not (compiled.call(question.address, 0.0) if compiled else body(question)):
            raise ValueError(f"the loss or its gradient is not finite at theta={theta}")
        return question.answer.copy()

    def bind(
        self, what: str, theta: np.ndarray, samples: np.ndarray, answer: np.ndarray
    ) -> tuple[Kernel | None, Body, Struct]:
        """A routine that reads `theta` and `samples` and fills `answer`, with its kernel if any."""
        function: Any
        factory: Callable[..., Body]
        if what == "loss":
            factory, name, function = _mean_loss, "loss", self._loss
        elif self._gradient is None:
            factory, name, function = _mean_differences, "loss", self._loss
        else:
            factory, name, function = _mean_gradient, "loss_gradient", self._gradient
        problem = getattr(function, "__self__", None)
        own = (
            getattr(problem, "compiled", False) is True and getattr(problem, name, None) == function
        )
        question = Struct(
            fields=fields_of(problem) if own else Struct(),
            theta=theta,
            samples=samples,
            answer=answer,
            low=self._region.low,
            high=self._region.high,
        )
        shape = self._region.shape

        def in_python(fields: Struct, theta: np.ndarray, sample: np.ndarray) -> Any:
            value = function(theta.reshape(shape).copy(), sample.copy())
            return np.ravel(value) if name == "loss_gradient" else value

        compiled = problem_kernel(problem, factory, (name,), question) if own else None
        if compiled:  # it checks no indices, so let Python see these shapes first
            in_python(question.fields, theta, samples[0])
        return compiled, factory(in_python), question

    def __reduce__(self) -> tuple[Any, ...]:
        return Oracle, (self._region, self._loss, self._gradient)


def _mean_loss(loss: Callable) -> Body:
    def mean_loss(question: Struct) -> float:
        total = 0.0
        for t in range(len(question.samples)):
            total += loss(question.fields, question.theta, question.samples[t])
        question.answer[0] = total / len(question.samples)
        return math.isfinite(total)

    return mean_loss


def _mean_gradient(loss_gradient: Callable) -> Body:
    def mean_gradient(question: Struct) -> float:
        answer, count = question.answer, len(question.samples)
        for i in range(len(answer)):
            answer[i] = 0.0
        for t in range(count):
            gradient = loss_gradient(question.fields, question.theta, question.samples[t])
            if len(gradient) != len(answer):
                raise ValueError("loss_gradient must return one entry for each entry of theta")
            for i in range(len(answer)):
                answer[i] += gradient[i] / count
        return _all_finite(answer)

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
            question.answer[i] = rise / (above - below) / len(samples)
        return _all_finite(question.answer)

    return mean_differences


@helper
def _all_finite(values: np.ndarray) -> bool:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return math.isfinite(total)
