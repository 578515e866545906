"""Stable-Baselines3 algorithms, trained afresh in each run."""

import copy
import inspect
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from agents import sb3
from perfenv.core.members import declared
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.policy import Policy
from perfenv.envs.wrappers import PolicyWrapper
from perfenv.study.agent_specs.base import AgentSpec, SearchSpace
from perfenv.study.fingerprint import describe
from perfenv.study.former_names import accepts_former_names
from perfenv.study.manifest import Json
from perfenv.study.recording import Meter, Recorder
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


@accepts_former_names
class SB3Spec(AgentSpec[str | type]):
    """An algorithm, by name or as a class."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        meter = Meter(env)
        with sb3.isolated():
            model = self._build(meter, samples, seeds[1])
            assert model.env is not None
            model.env.seed(seeds[0])  # the chain that every other agent starts from
            policy = Policy(model)
            first = model.policy.parameters_to_vector()
            sb3.train(
                model,
                samples,
                lambda: recorder.policy_if_due(policy, meter),
                callback=copy.deepcopy(self.settings.get("callback")),
                anneal=policy.scaling.blind,
            )
        if (model.policy.parameters_to_vector() == first).all():
            recorder.stalled = "the budget ended before its first update"

    def check(self, variant: EnvVariant, samples: int) -> None:
        own = inspect.signature(sb3.algorithm_class(self.maker)).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
            theirs = [name for name in own if name not in ("env", "seed", "_init_setup_model")]
            self._check_names([*theirs, *sb3.SEARCH_SPACE, "blind", "callback", "action_repeat"])
        with variant.opened(seed=0) as env, sb3.isolated():
            try:
                self._build(env, samples, seed=0)
            except AssertionError as error:  # how SB3 refuses a setting
                raise ValueError(error) from None

    def seconds_per_sample(self, variant: EnvVariant) -> float:
        return sb3.SECONDS_PER_SAMPLE.get(sb3.family(self.maker) or "", 5e-3)

    def own_search_space(self) -> SearchSpace:
        return sb3.SEARCH_SPACE

    def resolved(self, variant: EnvVariant, samples: int) -> Json:
        with variant.opened(seed=0) as env:
            arguments = sb3.arguments(self.maker, env, **self._options(env, samples))
        return self.description | {"sb3": describe(arguments)}

    def _options(self, env: gym.Env, samples: int) -> dict[str, Any]:
        inner = env.unwrapped
        rate = declared(inner.problem if isinstance(inner, PerformativeEnv) else None).mixing_rate
        settings = {name: value for name, value in self.settings.items() if name != "callback"}
        return {"samples": samples, "mixing_rate": rate, **copy.deepcopy(settings)}

    def _build(self, env: gym.Env, samples: int, seed: int) -> "BaseAlgorithm":
        wrapped = PolicyWrapper(env, blind=self.settings.get("blind", False))
        options = self._options(env, samples)
        repeat = sb3.arguments(self.maker, wrapped, **options)["action_repeat"]
        # No hold is cut short, and a return is cut in one decision of a thousand.
        wrapped.episode_length *= repeat
        return sb3.build(self.maker, wrapped, seed=seed, **options)
