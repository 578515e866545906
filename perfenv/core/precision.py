"""Running users' torch code in float64, with true gradients, whatever types it asks for."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_WIDER = dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64)
_WIDER[torch.complex64] = torch.complex128
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
_IN_PLACE = re.compile(r".*[^_]_|__setitem__")


class Float64Mode(TorchFunctionMode):
    """Widens what each torch function takes and gives: `x.float()`, `torch.zeros(3)`, constants.

    Args:
        stand_ins: Tensors to use in place of those with these ids.
    """

    def __init__(self, stand_ins: dict[int, torch.Tensor] | None = None) -> None:
        super().__init__()
        self._stand_ins = stand_ins or {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args = self._widened(args)
        kwargs = {key: self._widened(x) for key, x in (kwargs or {}).items()}
        if func in _CASTS:
            func = torch.Tensor.double
        return self._widened(self._call(func, args, kwargs))

    def _call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is functional.embedding or func is functional.embedding_bag:
            args, kwargs = _differentiable_lookup(func, args, kwargs)
        return func(*args, **kwargs)

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = self._stand_ins.get(id(value), value)
            return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
        if type(value) in (tuple, list):
            return type(value)(map(self._widened, value))
        if isinstance(value, torch.dtype):
            return _WIDER.get(value, value)
        return torch.DoubleTensor if value is torch.FloatTensor else value


class LenientMode(Float64Mode):
    """Also gives a function its labels in whichever type it needs."""

    def _call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return super()._call(func, args, kwargs)
        except RuntimeError:
            if _IN_PLACE.fullmatch(getattr(func, "__name__", "")):
                raise  # a converted copy would take the change
            for dtype in (torch.float64, torch.int64):
                with contextlib.suppress(RuntimeError, ValueError, IndexError):
                    named = {key: _label_as(dtype, x) for key, x in kwargs.items()}
                    return func(*(_label_as(dtype, x) for x in args), **named)
            raise


def _label_as(dtype: torch.dtype, value: Any) -> Any:
    is_label = isinstance(value, torch.Tensor) and value.dtype in (torch.bool, torch.int64)
    return value.to(dtype) if is_label else value


def needs_mode(module: torch.nn.Module) -> bool:
    """The mode doubles the cost of a call, and torch's own layers follow their weights' type."""
    return any(
        not type(layer).__module__.startswith("torch.nn.modules.")
        or isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag)
        or layer._forward_hooks
        or layer._forward_pre_hooks
        for layer in module.modules()
    )


def _differentiable_lookup(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same output, without the options under which torch's gradient is not the derivative."""
    indices, table = args
    if kwargs["max_norm"] is not None:
        table = table.renorm(kwargs["norm_type"], 0, kwargs["max_norm"])
    plain = {"max_norm": None, "scale_grad_by_freq": False, "sparse": False}
    if func is functional.embedding:  # a bag leaves its padding out of the output too
        plain["padding_idx"] = None
    return (indices, table), kwargs | plain
