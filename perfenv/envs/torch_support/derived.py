"""Tensors that torch derives from a module's weights, and that must follow when θ changes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


def updates_of(module: torch.nn.Module) -> list[Callable[[], object]]:
    """The calls that bring such tensors up to date, in order."""
    updates: list[Callable[[], object]] = []
    for layer in module.modules():
        for hook in _hooks(layer).values():
            if isinstance(hook, SpectralNorm):
                updates.append(partial(_update_hooked_norm, layer, hook))
            updates.append(partial(hook, layer, None))
        if isinstance(layer, parametrize.ParametrizationList):
            norms = [step for step in layer if isinstance(step, parametrizations._SpectralNorm)]
            updates += [partial(_update_parametrized_norm, layer, norm) for norm in norms]
    return updates


def require_theta_is_all(module: torch.nn.Module) -> None:
    """Refuse a module that would not be what its author wrote, once θ is loaded."""
    owners: dict[int, str] = {}
    for name, weight in module.named_parameters():
        if torch.nn.parameter.is_lazy(weight):
            raise ValueError(f"the module's {name} has no shape yet: call the module once first")
        if not weight.requires_grad or not weight.numel():
            continue
        if weight.is_complex():
            raise ValueError(f"the module's {name} is complex, and θ is real: split it in two")
        if (owner := owners.setdefault(weight.data_ptr(), name)) != name:
            raise ValueError(
                f"the module's {name} and {owner} are two parameters on the same memory, which θ "
                "would untie. Keep one, and use it twice in `forward`"
            )
    for path, layer in module.named_modules():
        if isinstance(layer, parametrizations._Orthogonal) and (
            layer.orthogonal_map.name == "householder"
        ):
            raise ValueError(
                f"the module's {path} keeps signs among its weights, so is not orthogonal at "
                'another θ. Pass orthogonal_map="cayley" to `orthogonal`'
            )
        updated = _hooks(layer)
        for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items():
            plain = isinstance(value, torch.Tensor) and name not in updated
            if plain and (not value.is_leaf or _address(value) in owners):
                raise ValueError(
                    f"the module's {f'{path}.{name}'.lstrip('.')} was made from its weights once, "
                    "so would not follow θ. Compute it in `forward`, or set it to None if it only "
                    "records a past call"
                )


def _address(tensor: torch.Tensor) -> int | None:
    return tensor.data_ptr() if tensor.layout == torch.strided else None


def _hooks(layer: torch.nn.Module) -> dict[str, Any]:
    """The hooks of torch's older API, by the attribute that each writes."""
    return {
        hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name: hook
        for hook in layer._forward_pre_hooks.values()
        if isinstance(hook, SpectralNorm | WeightNorm | BasePruningMethod)
    }


def _update_hooked_norm(layer: torch.nn.Module, hook: SpectralNorm) -> None:
    weight, u, v = (getattr(layer, f"{hook.name}_{part}") for part in ("orig", "u", "v"))
    _set_singular_vectors(hook.reshape_weight_to_matrix(weight), u, v)


def _update_parametrized_norm(steps: torch.nn.Module, norm: Any) -> None:
    def update(_: object, inputs: tuple[torch.Tensor]) -> None:
        if inputs[0].ndim > 1:
            _set_singular_vectors(norm._reshape_weight_to_matrix(inputs[0]), norm._u, norm._v)

    # By a hook, as other parametrizations may come before this one.
    with norm.register_forward_pre_hook(update), torch.no_grad():
        steps()


def _set_singular_vectors(matrix: torch.Tensor, u: torch.Tensor, v: torch.Tensor) -> None:
    """Exactly. torch only iterates towards them in training. σ = uᵀWv then has the true slope."""
    left, _, right = torch.linalg.svd(matrix.detach(), full_matrices=False)
    u.copy_(left[:, 0])
    v.copy_(right[0])
