"""`autograd = True`: a class's methods in torch, made into ordinary ones with derivatives.

It is done once, to the class, so that no caller need know. torch is imported at the first call.
"""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from perfenv.core.user_code import home_of, is_ours, names_in

DERIVATIVES = {"loss": "loss_gradient", "exposure": "exposure_jacobian"}


def add_derivatives(cls: Any, base: type) -> None:
    """Let each method in torch take NumPy, and give it a derivative unless it has its own.

    Args:
        cls: A new subclass of `base`.
        base: `Problem`.
    """
    if cls.autograd is True and "compiled" not in vars(cls) and cls.compiled:
        cls.compiled = False  # a base's promise was about other methods
    for name, derivative in DERIVATIVES.items():
        method, given = getattr(cls, name, None), getattr(cls, derivative, None)
        # A derivative from further up than the method is that of another method.
        is_own = given is not None and _depth(cls, derivative) <= _depth(cls, name)
        if cls.autograd is not True or not is_method(cls, name):
            # A subclass may keep a `loss_gradient`, as when it adds a constant to the loss.
            is_stale = given is not None and not is_own
            if is_stale and (name == "exposure" or given is loss_gradient):
                setattr(cls, derivative, None)
        elif hasattr(inspect.getattr_static(cls, name), "__get__"):
            author: Any = cls.__mro__[_depth(cls, name)]
            is_plain = issubclass(author, base) and not author.autograd
            if is_plain and (is_ours(author.__module__) or (is_own and derivative in vars(author))):
                continue  # inherited from a problem in NumPy
            if not _is_adapted(method):
                setattr(cls, name, _adapted(inspect.getattr_static(cls, name), name))
            if not is_own:
                setattr(cls, derivative, _SUPPLIED[derivative])


def is_method(cls: type, name: str) -> bool:
    """Whether it is no field, and takes θ alone or, for the loss, θ and a sample."""
    fields = *inspect.get_annotations(cls), *getattr(cls, "__dataclass_fields__", ())
    if name in fields or not callable(getattr(cls, name, None)):
        return False
    method = inspect.getattr_static(cls, name)
    try:
        bound = method.__get__(object(), cls) if hasattr(method, "__get__") else method
        inspect.signature(bound).bind(*range(2 if name == "loss" else 1))
    except (TypeError, ValueError):
        return False
    return True


def seems_to_want_tensors(error: Exception) -> bool:
    """Whether a method that was given NumPy failed as one that is written in torch would."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if isinstance(error, AttributeError):
        is_numpy = isinstance(error.obj, np.ndarray | np.generic | int | float)
        return is_numpy and hasattr(torch.Tensor, error.name or "")
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, TypeError) and (
        "Tensor" in str(error)
        or "torch" in names_in(frames[-1].f_code)
        or frames[-1].f_globals.get("__name__", "").startswith("torch.")
    )


def loss_gradient(self: Any, theta: Any, sample: Any) -> np.ndarray:
    """∇ℓ(θ; Z) by torch, in θ's shape."""
    return _tensors().derivative(self, "loss", theta, sample)


def exposure_jacobian(self: Any, theta: Any) -> np.ndarray:
    """By torch: for each number of the exposure, a row in θ's shape."""
    return _tensors().derivative(self, "exposure", theta)


_SUPPLIED = {"loss_gradient": loss_gradient, "exposure_jacobian": exposure_jacobian}


def _adapted(method: Any, name: str) -> Callable[..., Any]:
    signature = inspect.signature(method.__get__(object()))

    @functools.wraps(method)
    def adapted(self: Any, *given: Any, **named: Any) -> Any:
        if named:
            bound = signature.bind(*given, **named)
            given, named = bound.args, bound.kwargs
        function = functools.partial(method.__get__(self), **named)
        return _tensors().value(self, name, function, *given)

    adapted.__name__ = name  # by which a bound method is pickled
    if not inspect.isfunction(method):  # a staticmethod or a partialmethod, say
        itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [itself, *signature.parameters.values()]
        adapted.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return adapted


def _is_adapted(method: object) -> bool:
    return home_of(method)[0] == __name__


def _depth(cls: type, name: str) -> int:
    """How far up the bases it is defined."""
    return next((i for i, base in enumerate(cls.__mro__) if name in vars(base)), len(cls.__mro__))


@functools.cache
def _tensors() -> Any:
    from perfenv.core import tensors

    return tensors
