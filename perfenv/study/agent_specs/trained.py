"""Stable-Baselines3 models that the user has trained, which are only deployed and scored.

A model's numbers mean something only in the units that it was trained in. Where those cannot be
read from the model, it is refused, because a guess would give a wrong score.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from agents import sb3
from perfenv.core.contracts import Sample
from perfenv.envs.copies import layers
from perfenv.envs.normalising import Normalising
from perfenv.envs.policy import Policy, normalising_of, scaling_of
from perfenv.envs.scaling import Scaling
from perfenv.envs.stepping import step_through_endings
from perfenv.envs.wrappers import Step
from perfenv.study.agent_specs.base import AgentSpec
from perfenv.study.former_names import accepts_former_names
from perfenv.study.recording import Deployable, Meter, Recorder
from perfenv.study.scoring import Wrap
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy

_CHANGE_UNITS = (gym.ActionWrapper, gym.ObservationWrapper)
_REMEDY = (
    "Give the wrappers that it was trained with, as in {'name': model, 'settings': {'wrapper': "
    "lambda env: RescaleAction(env, -1, 1)}}, or enter it as perfenv.Policy(model, wrapper.scaling)"
)


class Trained(NamedTuple):
    network: "BasePolicy"
    scaling: Scaling | None
    normalising: Normalising = Normalising()
    vouched: bool = True
    """Whether the user gave the scaling, or else it was found in the model."""
    wrapper_kinds: tuple[type, ...] = ()
    """Those of `_CHANGE_UNITS` that its training env has, if it still holds that."""

    @classmethod
    def of(cls, source: "Policy | BaseAlgorithm", settings: dict[str, Any]) -> Self:
        given = Normalising.of(settings["statistics"]) if "statistics" in settings else None
        if isinstance(source, Policy):
            return cls(source.network, source.scaling, given or source.normalising)
        env, scaling = source.env, None if "wrapper" in settings else scaling_of(source)
        kinds = tuple(kind for kind in _CHANGE_UNITS if env and any(env.env_is_wrapped(kind)))
        return cls(source.policy, scaling, given or normalising_of(source), False, kinds)


@accepts_former_names
class TrainedSpec(AgentSpec[Trained]):
    """Its settings are `wrapper`, a function from an env to the one it knows, and `statistics`."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        meter, wrap = Meter(env), None
        if "wrapper" in self.settings:
            wrap = functools.partial(_TrueReward, wrapper=self.settings["wrapper"])
        with sb3.isolated():
            seen = meter if wrap is None else wrap(meter)
            policy, sample = self._policy(seen), seen.reset(seed=seeds[0])[0]
            for step in range(1, samples + 1):
                action = policy.predict(sample, deterministic=True)[0]
                sample = step_through_endings(seen, action)[0]
                if meter.samples != step:
                    raise ValueError("`wrapper` must take one sample at each step")
                recorder.policy_if_due(policy, meter, wrap)

    def check(self, variant: EnvVariant, samples: int) -> None:
        self._check_names(["wrapper", "statistics"])
        if not callable(wrapper := self.settings.get("wrapper", lambda env: env)):
            raise ValueError(f"wrapper must be a function from an env to an env, got {wrapper!r}")
        with variant.opened(seed=0) as env:
            seen = wrapper(env)
            seen.step(self._policy(seen).predict(seen.reset(seed=0)[0], deterministic=True)[0])

    def _policy(self, env: gym.Env) -> Deployable:
        network, scaling, normalising, vouched, kinds = Trained(*self.maker)
        for kind in kinds:
            if not any(isinstance(layer, kind) for layer in layers(env)):
                raise ValueError(
                    f"its training env has an {kind.__name__} that this lacks. {_REMEDY}"
                )
        if scaling is not None:
            box = Scaling.of_actions(env) if not vouched else scaling
            if not np.array_equal([box.low, box.high], [scaling.low, scaling.high]):
                raise ValueError(
                    f"it was trained on a box from {scaling.low} to {scaling.high}. {_REMEDY}"
                )
            return Policy(network, scaling, normalising)
        if (network.action_space, network.observation_space) != (
            env.action_space,
            env.observation_space,
        ):
            raise ValueError(
                f"cannot tell its units: it maps {network.observation_space} to "
                f"{network.action_space}, which are not this env's spaces. {_REMEDY}"
            )
        return _Unscaled(network, normalising)


@dataclasses.dataclass(frozen=True)
class _Unscaled:
    network: "BasePolicy"
    normalising: Normalising

    def predict(self, observation: Sample, *, deterministic: bool) -> tuple[np.ndarray, None]:
        seen = self.normalising(observation)
        return self.network.predict(seen, deterministic=deterministic)[0], None


class _TrueReward(gym.Wrapper):
    """The user's wrappers for actions and samples, with the env's own reward and `info`."""

    def __init__(self, env: gym.Env, wrapper: Wrap) -> None:
        self._meter = Meter(env)
        super().__init__(wrapper(self._meter))

    def step(self, action: np.ndarray) -> Step:
        sample, _, terminated, truncated, _ = self.env.step(action)
        return sample, self._meter.last[0], terminated, truncated, self._meter.last[1]
