"""Putting an object back as it was."""

import copy
from collections.abc import Iterable
from typing import Any


class Snapshot:
    """The attributes of `owner`, copied but for the objects in `shared`."""

    def __init__(self, owner: object, shared: Iterable[object]) -> None:
        self._owner, self._shared = owner, {id(part): part for part in (owner, *shared)}
        self._containers = {name: x for name, x in vars(owner).items() if type(x) in (list, dict)}
        self._attributes = copy.deepcopy(vars(owner), dict(self._shared))

    def restore(self) -> None:
        """A list or a dict stays the same object, because whoever gave it may still hold it."""
        saved, containers = self._attributes, self._containers
        same: dict[int, Any] = self._shared | {
            id(saved[name]): containers[name] for name in containers
        }
        for name, container in containers.items():
            container.clear()
            fill = container.update if isinstance(container, dict) else container.extend
            fill(copy.deepcopy(saved[name].copy(), same))
        vars(self._owner).clear()
        vars(self._owner).update(copy.deepcopy(saved, same))
