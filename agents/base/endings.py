"""How an agent learns of endings and resets that its loop does not tell it: by watching the env.

The only other way to know would be to take steps of our own.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import gymnasium as gym
import numpy as np

from perfenv.core.vector_envs import Vector


class Endings:
    """Notes how each `env.step` ended, until it is closed or dropped."""

    def __init__(self, env: gym.Env | Vector) -> None:
        self.of_copies = isinstance(env, Vector)
        self._flags: Callable[[Sequence[Any]], tuple[Any, Any]] = _flags
        target, name = env, "step"
        if isinstance(env, Vector):
            target, name, self._flags = env.env, env.step_method, env.flags
        self._step = _watch(target, name, self)
        self.latest: tuple[Any, Any] | None = None

    def notice(self, method: str, options: dict[str, Any], outcome: Any) -> None:
        self.latest = self._flags(outcome)

    def take(self) -> tuple[Any, Any] | None:
        """`terminated` and `truncated`, if the env has stepped since they were last taken."""
        latest, self.latest = self.latest, None
        return latest

    def close(self) -> None:
        self._step.watchers.discard(self)
        self._step.leave_if_unwatched()


def _flags(outcome: Sequence[Any]) -> tuple[Any, Any]:
    return bool(outcome[2]), bool(outcome[3])


class Autoresets:
    """Which copies the next step will only reset, whoever steps and resets the vector env.

    Gymnasium does not show that. So this lasts as long as the env, and serves each of its agents.
    """

    _of_envs: ClassVar[weakref.WeakKeyDictionary[object, "Autoresets"]] = (
        weakref.WeakKeyDictionary()
    )

    def __init__(self, due: np.ndarray) -> None:
        self.due = due
        self._skipped: np.ndarray | None = None

    @classmethod
    def of(cls, vector: Vector, due: np.ndarray) -> "Autoresets":
        """`due` is taken on trust, for an env that has not been watched."""
        if (bare := vector.layers[-1]) not in cls._of_envs:
            cls._of_envs[bare] = cls(due.copy())
            for method in ("step", "reset"):
                _watch(bare, method, cls._of_envs[bare])
        cls._of_envs[bare].take()
        return cls._of_envs[bare]

    def notice(self, method: str, options: dict[str, Any], outcome: Any) -> None:
        if method == "step":
            self._skipped, self.due = self.due, np.logical_or(outcome[2], outcome[3])
        else:
            self.due = self.due & np.logical_not(options.get("reset_mask", True))

    def take(self) -> np.ndarray | None:
        """Which copies the last step only reset, if the env has stepped since the last call."""
        skipped, self._skipped = self._skipped, None
        return skipped


class _Watcher(Protocol):
    def notice(self, method: str, options: dict[str, Any], outcome: Any) -> None: ...


def _watch(env: object, name: str, watcher: _Watcher) -> "_WatchedMethod":
    own = vars(env).get(name)
    method = own if isinstance(own, _WatchedMethod) else _WatchedMethod(env, name)
    method.watchers.add(watcher)
    return method


class _WatchedMethod:
    """Stands in for a method of an env, while anything watches it."""

    def __init__(self, env: object, name: str) -> None:
        self._env, self._name, self._was_its_own = env, name, name in vars(env)
        self.__wrapped__: Callable[..., Any] = getattr(env, name)
        self.watchers: weakref.WeakSet[_Watcher] = weakref.WeakSet()
        vars(env)[name] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        options = dict(keywords.get("options") or {})  # `reset` takes its mask out of them
        outcome = self.__wrapped__(*arguments, **keywords)
        for watcher in self.watchers:
            watcher.notice(self._name, options, outcome)
        self.leave_if_unwatched()
        return outcome

    def leave_if_unwatched(self) -> None:
        if not self.watchers and vars(self._env).get(self._name) is self:
            del vars(self._env)[self._name]
            if self._was_its_own:
                vars(self._env)[self._name] = self.__wrapped__

    def __reduce__(self) -> tuple[object, ...]:
        # A copy or a pickle of the env is not watched.
        return functools.partial, (self.__wrapped__,)
