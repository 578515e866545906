"""Running a module's own code in float64, with true gradients, whatever types it asks for."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_WIDER = dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64)
_WIDER[torch.complex64] = torch.complex128
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


class Float64Mode(TorchFunctionMode):
    """Widens what each torch function takes and gives: `x.float()`, `torch.zeros(3)`, constants."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args, kwargs = _widened(args), {key: _widened(x) for key, x in (kwargs or {}).items()}
        if func in _CASTS:
            func = torch.Tensor.double
        elif func is functional.embedding or func is functional.embedding_bag:
            args, kwargs = _differentiable_lookup(func, args, kwargs)
        return _widened(func(*args, **kwargs))


def needs_mode(module: torch.nn.Module) -> bool:
    """The mode doubles the cost of a call, and torch's own layers follow their weights' type."""
    return any(
        not type(layer).__module__.startswith("torch.nn.modules.")
        or isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag)
        or layer._forward_hooks
        or layer._forward_pre_hooks
        for layer in module.modules()
    )


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
    if type(value) in (tuple, list):
        return type(value)(map(_widened, value))
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return torch.DoubleTensor if value is torch.FloatTensor else value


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
