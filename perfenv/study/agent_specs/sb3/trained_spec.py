"""Stable-Baselines3 models that the user has trained, which are only deployed and scored.

A model's numbers mean something only in the units that it was trained in. Where those cannot be
read from the model, it is refused, because a guess would give a wrong score.
"""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation
from numpy.typing import ArrayLike

from perfenv.core.arguments import MAX_COUNT
from perfenv.core.contracts import Sample
from perfenv.core.episodes import Objective
from perfenv.core.wrappers import CHANGE_UNITS, has_layer, layers
from perfenv.envs.normalising import Normalising
from perfenv.envs.policy import Memory, Policy, normalising_of, scaling_of
from perfenv.envs.scaling import Scaling
from perfenv.envs.training_env import unknown_vec_wrappers, wrapper_kinds
from perfenv.envs.wrappers import Episodes, Step
from perfenv.study.agent_specs.base import AgentSpec
from perfenv.study.agent_specs.sb3.meter import Meter
from perfenv.study.agent_specs.sb3.stacks import are_alike, rewrapped, trace, training_wrappers
from perfenv.study.agent_specs.sb3.training import isolated
from perfenv.study.recording import Recorder
from perfenv.study.scoring import Wrap
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy

_REMEDY = (
    "Give the wrappers that it was trained with, such as f = lambda env: RescaleAction(env, -1, "
    "1), as in evaluate(model, env, wrapper=f) or a study's {'name': model, 'settings': "
    "{'wrapper': f}}. Or give perfenv.Policy(model, wrapper.scaling)"
)


class Trained(NamedTuple):
    """A network, with the maps to and from its units."""

    network: "BasePolicy"
    scaling: Scaling | None
    normalising: Normalising
    scaling_given: bool
    """Whether the user gave the scaling, or else it was found in the model."""
    wrapper_kinds: tuple[type, ...]
    """Those that its training env needs, if it still holds that."""


@dataclasses.dataclass
class TrainedSpec(AgentSpec[Trained]):
    """Its settings are `wrapper`, a function from an env to the one it knows, and `statistics`."""

    live: list[gym.Wrapper] | None = None
    """Those of its training env, if they can be seen. Only `check` needs them."""
    replaces_vec_wrappers: bool = False
    """Whether `wrapper` must also do the work of some wrappers of a VecEnv."""

    @classmethod
    def of(cls, label: str, source: "Policy | BaseAlgorithm", settings: dict[str, Any]) -> Self:
        settings = dict(settings)  # without `statistics`: a live VecNormalize holds envs
        given = Normalising.of(settings.pop("statistics")) if "statistics" in settings else None
        if isinstance(source, Policy):
            trained = Trained(source.network, source.scaling, given or source.normalising, True, ())
            if source.model is source.network:
                return cls(label, trained, settings)
            model = cast("BaseAlgorithm", source.model)
            trained = trained._replace(wrapper_kinds=wrapper_kinds(model))
            return cls(label, trained, settings, live=training_wrappers(model, scaled=True))
        wrapped, unknown = "wrapper" in settings, unknown_vec_wrappers(source)
        if unknown and not wrapped:
            raise ValueError(
                f"the model was trained under {unknown[0]}, which cannot be repeated here: give "
                "`wrapper`, a function that does the same to one Gymnasium env"
            )
        scaling = None if wrapped else scaling_of(source)
        normalising = given or normalising_of(source)
        by_hand = wrapped and source.get_vec_normalize_env() and not normalising.moments
        return cls(
            label,
            Trained(source.policy, scaling, normalising, False, wrapper_kinds(source)),
            settings,
            live=training_wrappers(source, scaled=scaling is not None),
            replaces_vec_wrappers=bool(unknown or by_hand),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"live": None}  # they may hold what cannot be sent to a worker

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        meter, wrap = Meter([env], recorder), None
        if "wrapper" in self.settings:
            wrap = functools.partial(
                AsTrained, wrapper=self.settings["wrapper"], objective=recorder.variant.objective
            )
        with isolated():
            seen = meter.envs[0] if wrap is None else wrap(meter.envs[0])
            policy, sample = self._policy(seen), seen.reset(seed=seeds[0])[0]
            memory, ended = None, True
            for step in range(1, samples + 1):
                action, memory = policy.predict(
                    sample, state=memory, episode_start=np.array([ended]), deterministic=True
                )
                sample, _, terminated, truncated, _ = seen.step(action)
                if ended := bool(terminated or truncated):
                    sample = seen.reset()[0]
                if meter.samples != step:
                    raise ValueError("`wrapper` must take one sample at each step")
                meter.record_if_due(lambda: policy, wrap)

    def check(self, variant: EnvVariant, samples: int) -> None:
        self._check_names(["wrapper", "statistics"])
        if not callable(wrapper := self.settings.get("wrapper", lambda env: env)):
            raise ValueError(f"wrapper must be a function from an env to an env, got {wrapper!r}")
        with variant.opened(seed=0) as env:
            seen = wrapper(env)
            normalisers = (x for x in layers(seen) if isinstance(x, NormalizeObservation))
            if live := next((x for x in normalisers if x.update_running_mean), None):
                raise ValueError(
                    f"{'the env' if live in layers(env) else '`wrapper`'} has a "
                    "NormalizeObservation whose statistics keep moving, so the model would "
                    "not see what it saw in training: give it the trained `obs_rms`, and set "
                    "`update_running_mean` to False"
                )
            policy, sample = self._policy(seen), seen.reset(seed=0)[0]
            first = np.ones(1, bool)
            seen.step(
                policy.predict(sample, state=None, episode_start=first, deterministic=True)[0]
            )
        if self.maker.wrapper_kinds:
            self._compare_stacks(variant, wrapper)

    def _compare_stacks(self, variant: EnvVariant, wrapper: Wrap) -> None:
        """Both go round the study's own env, whose fields may differ from those of training."""
        with variant.opened(seed=0) as env:
            trained = None if self.live is None else rewrapped(env.unwrapped, self.live)
            if trained is None:
                if "wrapper" in self.settings:
                    return
                raise ValueError(
                    "the wrappers of its training env are in another process or cannot be copied, "
                    f"so they cannot be compared with this env's. {_REMEDY}. If this env has them "
                    "already, give `lambda env: env`"
                )
            name, space = str(trained), trained.action_space
            expected = trace(trained, space)
        for depth in itertools.count():
            with variant.opened(seed=0) as env:
                stack = list(layers(wrapper(env)))
                if are_alike(expected, trace(stack[depth], space)):
                    return
                if not self.replaces_vec_wrappers or depth + 1 == len(stack):
                    raise ValueError(
                        f"the wrappers of its training env, {name}, give other actions or samples "
                        f"than those here, {stack[0]}. {_REMEDY}"
                    )

    def _policy(self, env: gym.Env) -> "Policy | _Unscaled":
        network, scaling, normalising, scaling_given, kinds = self.maker
        wrapped = "wrapper" in self.settings
        for kind in kinds:
            # `wrapper` may do a plain Wrapper's work by other means.
            excused = wrapped and kind not in CHANGE_UNITS
            if not (excused or has_layer(env, kind)):
                raise ValueError(
                    f"its training env has a wrapper that this lacks: {kind.__name__}. {_REMEDY}"
                )
        if scaling is not None:
            box = Scaling.of_actions(env) if not scaling_given else scaling
            if not np.array_equal([box.low, box.high], [scaling.low, scaling.high]):
                raise ValueError(
                    f"it was trained on a box from {scaling.low} to {scaling.high}. {_REMEDY}"
                )
            return Policy(network, scaling, normalising)
        theirs, ours = network.observation_space, env.observation_space
        # A network takes no notice of their bounds, in which frame stacks differ.
        alike = theirs == ours or (
            wrapped and ours.shape is not None and theirs.shape == ours.shape
        )
        if network.action_space != env.action_space or not alike:
            raise ValueError(
                f"cannot tell its units: it maps {network.observation_space} to "
                f"{network.action_space}, which are not this env's spaces. {_REMEDY}"
            )
        if not normalising.fits(theirs):
            raise ValueError(
                f"its VecNormalize is not for the {theirs} that it sees, so it was within another "
                "wrapper: normalise in `wrapper`, and give False as `statistics`"
            )
        return _Unscaled(network, normalising)


@dataclasses.dataclass(frozen=True)
class _Unscaled:
    network: "BasePolicy"
    normalising: Normalising

    def predict(
        self, observation: Sample, *, state: Memory, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, Memory]:
        seen = self.normalising(observation)
        action, state = self.network.predict(seen, state, episode_start, deterministic)
        return action[()], state  # one Discrete action as a number, which an env may hash


class AsTrained(gym.Wrapper):
    """The user's wrappers for actions and samples, with the env's own reward and `info`.

    An ending that they add, such as a time limit, restarts them and not the env, whose long run
    or return is what every agent is scored by.
    """

    def __init__(self, env: gym.Env, wrapper: Wrap, objective: Objective) -> None:
        self._inner, self._objective = _LastStep(env, MAX_COUNT), objective
        super().__init__(wrapper(self._inner))

    def step(self, action: np.ndarray) -> Step:
        sample, _, *endings, _ = self.env.step(action)
        reward, terminated, truncated, info = self._inner.last
        if any(endings) and not (terminated or truncated):
            if self._objective == "return":
                sample = self.env.reset()[0]
            else:
                truncated = True
        return sample, reward, terminated, truncated, info


class _LastStep(Episodes):
    """Lets a reset through only where the env itself has ended, and keeps what a step gave."""

    def step(self, action: ArrayLike) -> Step:
        sample, reward, terminated, truncated, info = super().step(action)
        self.last = reward, terminated, truncated, dict(info)
        return sample, reward, terminated, truncated, info
