"""How an agent learns that an episode has ended, in a loop that does not tell it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from perfenv.core.vector_envs import Vector


class Endings:
    """Notes how each `env.step` ended, until it is closed or dropped."""

    def __init__(self, env: gym.Env | Vector) -> None:
        self.of_copies = isinstance(env, Vector)
        self.flags: Callable[[Sequence[Any]], tuple[Any, Any]] = _flags
        target, name = env, "step"
        if isinstance(env, Vector):
            target, name, self.flags = env.env, env.step_method, env.flags
        step = vars(target).get(name)
        self._step = step if isinstance(step, _WatchedStep) else _WatchedStep(target, name)
        self._step.watchers.add(self)
        self.latest: tuple[Any, Any] | None = None

    def take(self) -> tuple[Any, Any] | None:
        """`terminated` and `truncated`, if the env has stepped since they were last taken."""
        latest, self.latest = self.latest, None
        return latest

    def close(self) -> None:
        self._step.watchers.discard(self)
        self._step.leave_if_unwatched()


def _flags(outcome: Sequence[Any]) -> tuple[Any, Any]:
    return bool(outcome[2]), bool(outcome[3])


class _WatchedStep:
    """Stands in for `env.step`. The only other way to know would be to take steps of our own."""

    def __init__(self, env: object, name: str) -> None:
        self._env, self._name, self._was_its_own = env, name, name in vars(env)
        self.__wrapped__: Callable[..., Any] = getattr(env, name)
        self.watchers: weakref.WeakSet[Endings] = weakref.WeakSet()
        vars(env)[name] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outcome = self.__wrapped__(*arguments, **keywords)
        for watcher in self.watchers:
            watcher.latest = watcher.flags(outcome)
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
