"""Agents that learn one θ, through `ask` and `tell`."""

import contextlib
import copy
import functools
import inspect
import multiprocessing
import pickle
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np

import agents
from agents.base.agent import takes_constraints
from agents.base.hints import hints_of, start_of
from agents.base.holding import HoldingAgent
from agents.base.online import OnlineAgent
from perfenv import engine
from perfenv.core.contracts import Learner
from perfenv.core.errors import InPythonWarning, SlowDifferencesWarning
from perfenv.core.generators import global_generators
from perfenv.core.reseeding import copy_with_generators, reseed
from perfenv.core.user_code import is_ours
from perfenv.measure.long_run import LongRun
from perfenv.study.agent_specs.base import AgentSpec, SearchSpace
from perfenv.study.allowed import Allowed
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import Json, Kind
from perfenv.study.recording import Recorder
from perfenv.study.scoring import Scorer
from perfenv.study.variants import EnvVariant

_SEED_NAMES = ("seed", "random_state", "rng")
_SHORT_RUN = 200
_WARNED_OF: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()


class ModelSpec(AgentSpec[Any]):
    """A class or a function called as `maker(space, theta0, seed=...)`, or an object to copy.

    A class may also offer `for_env(env, seed=...)`, `defaults_for(env)` and a `search_space`. An
    agent may have `theta`, its recommendation, and `status`, which says what it is waiting for.
    """

    kind: ClassVar[Kind] = "model"
    _env_settings: ClassVar[tuple[str, ...]] = ()
    """Those that are not for the agent."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        env = self.learning_env(env)
        allowed, agent, start = Allowed(env), self.build(env, seeds[1]), start_of(env)
        first = copy.copy(getattr(agent, "theta", None))

        def at_checkpoint(result: engine.Result) -> None:
            allowed.require_recommended(result.theta)
            recorder.add(
                result.theta,
                functools.partial(self._score, recorder.scorer, env, result.theta),
                is_theta=self.kind == "model",
                mean_loss=result.mean_loss[-1],
                deployments=result.deployments[-1],
                has_terminated=result.objective == "return",
            )

        objective = recorder.variant.known_objective
        with _warning_once(recorder.variant):  # only a run shows that a loss is costly
            result = engine.run(
                agent, env, samples, seed=seeds[0], callback=at_checkpoint, objective=objective
            )
        if result.deployments[-1] > 1:  # a baseline that holds one θ has no start but that θ
            recorder.start_distance = _distance(first, start)
        if _always_at(result.thetas, start) or _always_at(result.thetas, first):
            recorder.stalled = _why_stalled(agent, result.deployments[-1])

    def learning_env(self, env: gym.Env) -> gym.Env:
        """The env as the agent meets it."""
        return env

    def check(self, variant: EnvVariant, samples: int) -> None:
        self.check_signature()
        is_agent = isinstance(self.maker, agents.Agent) or self._derives_from(agents.Agent)
        of_episodes = variant.objective == "return" and variant.episode_steps > 1
        if is_agent and of_episodes and self.maker.needs != "reward":
            raise self.maker.cannot_seek_returns()
        if self.is_object:
            if not is_agent:
                self._require_reseedable(variant)
        elif is_agent:
            # Any other error in a user's constructor may depend on the seed: `agent_checks` sees.
            with variant.opened(seed=0) as env, _warning_once(variant):
                try:
                    self._make(self.learning_env(env), seed=0)
                except Exception as error:
                    if self.is_built_in or isinstance(error, ValueError):
                        raise
                    if isinstance(error, TypeError):  # as for a misspelt setting in `**shared`
                        raise ValueError(str(error)) from error

    def check_signature(self) -> None:
        """Refuse settings that the maker lacks, and a maker that a study could not call."""
        if not any(own.kind is own.VAR_KEYWORD for own in self._parameters.values()):
            names = [name for name in self._parameters if name not in ("space", "theta0", "seed")]
            self._check_names([*names, *self._env_settings])
        if not (self.is_object or hasattr(self.maker, "for_env")):
            try:
                inspect.signature(self.maker).bind(None, None, seed=0, **self.agent_settings)
            except TypeError as error:
                raise ValueError(f"it must take (space, theta0, seed=...), but: {error}") from None

    def seconds_per_sample(self, variant: EnvVariant) -> float:
        if variant.problem is None or not variant.problem.compiled:
            return 1.5e-5
        if self._derives_from(OnlineAgent):
            return 2e-7
        return 1.5e-6 if self._derives_from(HoldingAgent) else 1e-5

    def defaults(self) -> dict[str, object]:
        return {
            name: own.default
            for name, own in self._parameters.items()
            if own.default is not own.empty and own.default is not None
        }

    def resolved(self, variant: EnvVariant, samples: int) -> Json:
        if self.is_object or not hasattr(self.maker, "defaults_for"):
            return self.description
        with variant.opened(seed=0) as env:
            settings = self.defaults() | self.maker.defaults_for(env) | self.settings
        return describe({"agent": self.maker, "settings": settings})

    def own_search_space(self) -> SearchSpace:
        return {} if self.is_object else getattr(self.maker, "search_space", {})

    def why_untunable(self) -> str:
        if self.is_object:
            return "it is a ready-made object. To tune it, give its class"
        if self.is_built_in or self.own_search_space() or self.search is not None:
            return super().why_untunable()
        defaults = [
            own for own in self.defaults().items() if own[0] not in (*self.settings, "seed")
        ]
        numbers = [own for kind in (float, int) for own in defaults if type(own[1]) is kind]
        name, value = next((own for own in numbers if cast(float, own[1]) > 0), ("NAME", None))
        low, high = "LOW", "HIGH"
        if isinstance(value, int):
            low, high = str(max(value // 10, 1)), str(value * 10)
        elif isinstance(value, float):
            low, high = (str(float(f"{value * factor:.3g}")) for factor in (0.1, 10))
        return (
            "it names no settings to search. Give it the attribute "
            f'`search_space = {{"{name}": ({low}, {high})}}`, or '
            f"give its entry `search = {{ {name} = [{low}, {high}] }}`"
        )

    @property
    def is_built_in(self) -> bool:
        return self._derives_from(agents.Agent) and is_ours(self.maker.__module__)

    @property
    def takes_constraints(self) -> bool:
        if self._derives_from(agents.Agent):
            return takes_constraints(self.maker)
        return "constraints" in self._parameters

    @property
    def is_object(self) -> bool:
        return isinstance(self.maker, Learner) and not isinstance(self.maker, type)

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return {} if self.is_object else inspect.signature(self.maker).parameters

    @property
    def agent_settings(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.items() if k not in self._env_settings}

    def _derives_from(self, base: type) -> bool:
        return isinstance(self.maker, type) and issubclass(self.maker, base)

    def _score(self, scorer: Scorer, env: gym.Env, theta: np.ndarray, index: int) -> LongRun:
        return scorer.model(theta, index)

    def _require_reseedable(self, variant: EnvVariant) -> None:
        """An object made from a seed may have drawn all its random numbers in advance."""
        cls = type(self.maker)
        if not any(name.endswith(_SEED_NAMES) for name in inspect.signature(cls).parameters):
            return
        try:
            with warnings.catch_warnings(action="ignore", category=InPythonWarning):
                paths = [self._short_run(variant, seed) for seed in (0, 1)]
        except Exception:  # for the runs to report
            return
        if paths[0] == paths[1] and paths[0][0] > 1:
            raise ValueError(
                "this object searches in the same way however it is reseeded, so its luck would "
                f"count once for every seed: give its class, {cls.__name__}, or a function of "
                "(space, theta0, seed) that makes it"
            )

    def _short_run(self, variant: EnvVariant, seed: int) -> tuple[int, bytes]:
        with variant.opened(seed=0) as env, global_generators(seed):
            env = self.learning_env(env)
            agent, objective = self.build(env, seed), variant.known_objective
            result = engine.run(agent, env, _SHORT_RUN, seed=0, objective=objective)
        return result.deployments[-1], result.thetas.tobytes() + result.mean_loss.tobytes()

    def build(self, env: gym.Env, seed: int) -> Learner:
        """An agent with a random stream of its own, even if its maker ignores the seed."""
        if self.is_object:
            return _reseeded(self.maker, seed)
        agent = self.make(env, seed)
        if self.is_built_in:
            return agent
        given = (env, env.action_space)
        streams = _streams(agent, given)
        ignores_seed = streams and streams == _streams(self.make(env, seed + 1), given)
        return _reseeded(agent, seed, given) if ignores_seed else agent

    def make(self, env: gym.Env, seed: int, start: np.ndarray | None = None) -> Learner:
        """As its maker gives it. `start` stands in for a new array of the env's."""
        with warnings.catch_warnings(action="ignore", category=SlowDifferencesWarning):
            return self._make(env, seed, start)  # `check` has warned

    def _make(self, env: gym.Env, seed: int, start: np.ndarray | None = None) -> Learner:
        settings = self.agent_settings
        if hasattr(self.maker, "for_env"):
            return self.maker.for_env(env, seed=seed, **settings)
        constraints = hints_of(env, with_loss=False).constraints
        if self.takes_constraints and constraints is not None:
            settings = {"constraints": constraints} | settings
        start = start_of(env) if start is None else start
        return self.maker(env.action_space, start, seed=seed, **settings)


@contextlib.contextmanager
def _warning_once(variant: EnvVariant) -> Iterator[None]:
    """Of slow differences, however many of a study's agents take them on this env."""
    show = warnings.showwarning
    scope = multiprocessing.parent_process() or variant  # a worker gets a new copy with each run

    def show_if_new(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, SlowDifferencesWarning):
            if (key := (id(scope), str(message))) in _WARNED_OF:
                return
            _WARNED_OF[key] = scope
        show(message, category, *place)

    with warnings.catch_warnings():
        warnings.showwarning = show_if_new  # type: ignore[assignment]
        yield


def _reseeded(agent: Learner, seed: int, shared: tuple[object, ...] = ()) -> Learner:
    if isinstance(agent, agents.Agent):
        return agent.reseeded(seed)
    twin, generators = copy_with_generators(agent, shared)
    reseed(generators, seed)
    for name in _seeds(twin):  # from which it may make a generator later
        vars(twin)[name] = seed
    return twin


def _streams(agent: Learner, shared: tuple[object, ...]) -> list[bytes]:
    """The state of each generator that it holds, and each seed."""
    try:
        sources = [*copy_with_generators(agent, shared)[1], *_seeds(agent).values()]
        return list(map(pickle.dumps, sources))
    except Exception:  # it holds a lock, a pointer or the like
        return []


def _seeds(agent: Learner) -> dict[str, int]:
    return {
        name: value
        for name, value in getattr(agent, "__dict__", {}).items()
        if name.endswith(_SEED_NAMES) and type(value) in (int, np.int64)
    }


def _distance(theta: np.ndarray | None, start: np.ndarray) -> float:
    """Euclidean. It is 0 for an agent that recommends nothing yet, and for rounding to float32."""
    if theta is None or np.size(theta) != start.size:
        return 0.0
    distance = float(np.linalg.norm(np.ravel(theta) - start.ravel()))
    return distance if distance > 1e-6 * np.linalg.norm(start) + 1e-12 else 0.0


def _always_at(thetas: np.ndarray, start: np.ndarray | None) -> bool:
    """An average of equal θ may differ from them by rounding."""
    if start is None or np.size(start) != thetas[0].size:
        return False
    return np.allclose(thetas.reshape(len(thetas), -1), np.ravel(start), rtol=1e-12, atol=0)


def _why_stalled(agent: Learner, deployments: int) -> str:
    if isinstance(status := getattr(agent, "status", None), str) and status:
        return status
    if deployments == 1:
        return "it deployed nothing else"
    return f"{deployments:,} deployments did not change its recommendation"
