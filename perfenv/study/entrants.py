"""Who takes part in a study: an agent that learns a θ, an SB3 learner, or a trained policy."""

import copy
import dataclasses
import functools
import inspect
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

import agents
from agents import sb3
from agents.core.base import start_of
from perfenv import engine
from perfenv.core import loading
from perfenv.core.arguments import unknown
from perfenv.core.extras import require_extra
from perfenv.envs.policy import Policy, scaling_of
from perfenv.envs.scaling import Scaling
from perfenv.envs.stepping import step_through_endings
from perfenv.envs.wrappers import PolicyWrapper
from perfenv.study.arenas import Arena
from perfenv.study.fingerprint import describe
from perfenv.study.recording import Meter, Recorder

POLICY_NAMES = {
    f"{algorithm.lower()}{suffix}": (algorithm, {"blind": True} if suffix else {})
    for algorithm in sb3.SECONDS_PER_SAMPLE
    for suffix in ("", "-blind")
}


@dataclasses.dataclass
class Entrant:
    label: str
    maker: Any
    settings: dict[str, Any]
    search: dict[str, Any] | None = None
    """The ranges to tune over, in place of the maker's own."""
    kind: ClassVar[str] = "policy"

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        """Take exactly `samples` steps, reporting at each checkpoint. Seeds: the env's, its own."""
        raise NotImplementedError

    def check(self, arena: Arena, samples: int) -> None:
        """Raise now what would otherwise spoil every run."""

    def seconds_per_sample(self, arena: Arena) -> float:
        return 2e-4

    def defaults(self) -> dict[str, Any]:
        return {}

    def own_search_space(self) -> dict[str, Any]:
        return {}

    def search_space(self) -> dict[str, Any]:
        """What tuning may vary. A setting that the user fixed stays fixed."""
        space = self.own_search_space() if self.search is None else self.search
        return {name: span for name, span in space.items() if name not in self.settings}

    @functools.cached_property
    def description(self) -> Any:
        return describe({"agent": self.maker, "settings": self.defaults() | self.settings})

    def resolved(self, arena: Arena, samples: int) -> Any:
        """The description, with the settings that depend on the env and the budget."""
        return self.description

    def _check_names(self, allowed: list[str]) -> None:
        for name in [*self.settings, *(self.search or ())]:
            if name not in allowed:
                raise unknown(f"setting of {self.label}", name, allowed)


class ModelEntrant(Entrant):
    """A class or a function called as `maker(space, theta0, seed=...)`, or an object to copy."""

    kind = "model"

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        def report(result: engine.Result) -> None:
            recorder.model(result.theta, result.mean_loss[-1], result.deployments[-1])

        engine.run(self._build(env, seeds[1]), env, samples, seed=seeds[0], callback=report)

    def check(self, arena: Arena, samples: int) -> None:
        parameters = self._parameters()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            self._check_names(
                [name for name in parameters if name not in ("space", "theta0", "seed")]
            )
        if isinstance(self.maker, type) and issubclass(self.maker, agents.Agent):
            self._build(arena.make(), seed=0)
        elif not (self._is_ready_made() or hasattr(self.maker, "for_env")):
            try:
                inspect.signature(self.maker).bind(None, None, seed=0, **self.settings)
            except TypeError as error:
                raise ValueError(f"it must take (space, theta0, seed=...), but: {error}") from None

    def seconds_per_sample(self, arena: Arena) -> float:
        if not getattr(arena.problem, "compiled", False):
            return 1.5e-5
        if hasattr(self.maker, "kernels"):
            return 2e-7
        return 1.5e-6 if hasattr(self.maker, "hold") else 1e-5

    def defaults(self) -> dict[str, Any]:
        parameters = self._parameters().items()
        return {
            name: p.default
            for name, p in parameters
            if p.default is not p.empty and p.default is not None
        }

    def own_search_space(self) -> dict[str, Any]:
        return {} if self._is_ready_made() else getattr(self.maker, "search_space", {})

    def _is_ready_made(self) -> bool:
        return hasattr(self.maker, "ask") and not isinstance(self.maker, type)

    def _parameters(self) -> Any:
        return {} if self._is_ready_made() else inspect.signature(self.maker).parameters

    def _build(self, env: Any, seed: int) -> Any:
        if self._is_ready_made():
            return copy.deepcopy(self.maker)
        if hasattr(self.maker, "for_env"):
            return self.maker.for_env(env, seed=seed, **self.settings)
        theta0 = start_of(env)
        return self.maker(env.action_space, theta0, seed=seed, **self.settings)


class LearnerEntrant(Entrant):
    """An SB3 algorithm, by name or as a class."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        meter = Meter(env)
        with sb3.isolated():
            model = self._build(meter, samples, seeds[1])
            model.get_env().seed(seeds[0])  # the chain that every other agent starts from
            policy = Policy(model)
            sb3.train(model, samples, lambda: recorder.policy_if_due(policy, meter))

    def check(self, arena: Arena, samples: int) -> None:
        own = inspect.signature(sb3.algorithm_class(self.maker)).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
            theirs = [name for name in own if name not in ("env", "seed", "_init_setup_model")]
            self._check_names([*theirs, *sb3.SEARCH_SPACE, "blind"])
        env = arena.make()
        _require_policy_spaces(env)
        with sb3.isolated():
            try:
                self._build(env, samples, seed=0)
            except AssertionError as error:  # how SB3 refuses a setting
                raise ValueError(error) from None

    def seconds_per_sample(self, arena: Arena) -> float:
        return sb3.SECONDS_PER_SAMPLE[sb3.family(self.maker) or "SAC"]

    def own_search_space(self) -> dict[str, Any]:
        return sb3.SEARCH_SPACE

    def resolved(self, arena: Arena, samples: int) -> Any:
        env = arena.make()
        return self.description | {
            "sb3": describe(sb3.arguments(self.maker, env, **self._options(env, samples)))
        }

    def _options(self, env: Any, samples: int) -> dict[str, Any]:
        rate = getattr(getattr(env.unwrapped, "problem", None), "mixing_rate", None)
        settings = {name: value for name, value in self.settings.items() if name != "blind"}
        return {"samples": samples, "mixing_rate": rate, **copy.deepcopy(settings)}

    def _build(self, env: Any, samples: int, seed: int) -> Any:
        wrapped = PolicyWrapper(env, blind=self.settings.get("blind", False))
        return sb3.build(self.maker, wrapped, seed=seed, **self._options(env, samples))


class TrainedEntrant(Entrant):
    """A network and its scaling, deployed as they are. With no scaling, the env decides."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        policy, meter = self._policy(env), Meter(env)
        sample = meter.reset(seed=seeds[0])[0]
        with sb3.isolated():
            for _ in range(samples):
                theta = policy.predict(sample, deterministic=True)[0]
                sample = step_through_endings(meter, theta)[0]
                recorder.policy_if_due(policy, meter)

    def check(self, arena: Arena, samples: int) -> None:
        self._check_names([])
        env = arena.make()
        theta = self._policy(env).predict(env.reset(seed=0)[0], deterministic=True)[0]
        env.step(theta)

    def _policy(self, env: gym.Env) -> Any:
        network, scaling = self.maker
        if scaling is None and network.action_space == env.action_space:
            return network
        blind = network.observation_space.shape != env.observation_space.shape
        if scaling is None and not blind and network.observation_space.shape == (1,):
            raise ValueError(
                "cannot tell whether this model was trained blind: enter it as "
                "perfenv.Policy(model, wrapper.scaling)"
            )
        return Policy(network, scaling or Scaling.measure(env, blind=blind))


def _require_policy_spaces(env: gym.Env) -> None:
    space: Any = env.action_space
    if not np.isfinite([space.low, space.high]).all():
        raise agents.UnsuitableError("a policy needs a finite box of actions: set bounds")
    if not isinstance(env.observation_space, gym.spaces.Box):
        raise agents.UnsuitableError("a policy needs a Box of observations")


def catalogue() -> list[tuple[str, str, Any]]:
    """Each name that a study accepts, with what it needs and its class or a line about it."""
    rows: list[tuple[str, str, Any]] = []
    for name, (cls, implied) in agents.STUDY_NAMES.items():
        fixed = ", ".join(f"{key}={value}" for key, value in implied.items())
        rows.append((name, cls.needs, f"{cls.__name__} with {fixed}." if fixed else cls))
    for name, (algorithm, blind) in POLICY_NAMES.items():
        sees = "a constant" if blind else "the sample"
        rows.append((name, "reward", f"Stable-Baselines3's {algorithm}, seeing {sees}."))
    return rows


def make_entrant(
    source: Any, label: str | None, settings: dict[str, Any], search: Any, base: Path
) -> Entrant:
    if isinstance(source, str) and ":" in source:
        source = loading.load(source, base)
    if isinstance(source, str):
        known: dict[str, Any] = {**agents.STUDY_NAMES, **POLICY_NAMES}
        if source not in known:
            raise unknown("agent", source, known)
        if source in POLICY_NAMES:
            require_extra("stable_baselines3", "sb3", source)
        maker, implied = known[source]
        kind = LearnerEntrant if source in POLICY_NAMES else ModelEntrant
        return kind(label or source, maker, implied | settings, search)

    loading.send_with_runs(source, type(source))
    name = label or getattr(source, "__name__", type(source).__name__)
    if isinstance(source, Policy):
        return TrainedEntrant(
            label or "trained policy", (source.model.policy, source.scaling), settings
        )
    if hasattr(source, "learn") and hasattr(source, "predict"):
        if isinstance(source, type):
            return LearnerEntrant(name, source, settings, search)
        return TrainedEntrant(
            label or f"trained {name}", (source.policy, scaling_of(source)), settings
        )
    if (hasattr(source, "ask") and hasattr(source, "tell")) or inspect.isfunction(source):
        return ModelEntrant(name, source, settings, search)
    raise ValueError(
        "an agent must be a name from `perfenv list`, 'my_file.py:Class', a class or an object "
        f"with ask and tell, or an SB3 class or model; got {source!r}"
    )
