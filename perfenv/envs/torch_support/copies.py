"""Copies of modules that torch itself will not copy or pickle, and of their changing state."""

import copy
from typing import Any

import torch
from torch.nn.utils import parametrizations, parametrize


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy. torch refuses one of a computed attribute, such as `weight_norm` leaves."""
    detached = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, detached)


def strip_parametrized_classes(module: torch.nn.Module) -> None:
    """Give each parametrized layer its first class again, which can be pickled."""
    for layer in filter(parametrize.is_parametrized, module.modules()):
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        # `weight_norm` adds a local function, which only renames the keys of old checkpoints.
        for key, hook in list(layer._load_state_dict_pre_hooks.items()):
            if getattr(hook, "hook", hook).__module__ == parametrizations.__name__:
                del layer._load_state_dict_pre_hooks[key]


def restore_parametrized_classes(module: torch.nn.Module) -> None:
    for layer in filter(parametrize.is_parametrized, module.modules()):
        parametrize._inject_new_class(layer)
        for name in layer.get_submodule("parametrizations")._modules:
            parametrize._inject_property(layer, name)


class Snapshot:
    """A module's buffers, and the attributes of the layers that are not torch's own."""

    def __init__(self, module: torch.nn.Module) -> None:
        layers = [x for x in module.modules() if not isinstance(x, torch.jit.ScriptModule)]
        own = [x for x in layers if not type(x).__module__.startswith("torch.nn.")]
        tables: list[dict[str, Any]] = [*map(vars, own), *(x._buffers for x in layers)]
        self._tables = [(table, dict(table)) for table in tables if table]

    def restore(self) -> None:
        for table, saved in self._tables:
            table.clear()
            for name, value in saved.items():
                table[name] = value.clone() if isinstance(value, torch.Tensor) else value
