"""Stable-Baselines3 algorithms, trained afresh in each run."""

import copy
import dataclasses
import math
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np

from perfenv.core.contracts import Sample
from perfenv.envs.pilot import Pilot
from perfenv.envs.policy import Policy
from perfenv.envs.scaling import Scaling
from perfenv.envs.wrappers import PolicyWrapper, Step, default_episode_length
from perfenv.study.agent_specs.base import AgentSpec, SearchSpace
from perfenv.study.agent_specs.sb3 import families, models, training
from perfenv.study.agent_specs.sb3.meter import Meter
from perfenv.study.agent_specs.sb3.search_spaces import search_space
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import Json
from perfenv.study.recording import Recorder
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

_OUR_SETTINGS = (*models.OUR_SETTINGS, "blind", "callback", "action_repeat")
# ARS holds each candidate for an episode, so this is in effect the length of its probes.
_LAGS_AN_EPISODE_OF_ARS = 10


@dataclasses.dataclass
class AlgorithmSpec(AgentSpec[str | type]):
    """An algorithm, by name or as a class."""

    _pilots: dict[str, Pilot] = dataclasses.field(default_factory=dict, compare=False)
    """Run once for each env, when the study is checked, and sent with its runs."""

    _search_space: SearchSpace = dataclasses.field(default_factory=dict, compare=False)

    def on(self, variant: EnvVariant, samples: int) -> Self:
        self.check(variant, samples)
        with variant.opened(seed=0) as env:
            untuned = models.arguments(self.maker, env, **self._options(variant, samples))
        decisions = max(1, samples // untuned["action_repeat"])
        space = search_space(self.maker, untuned, decisions, self.settings)
        return dataclasses.replace(self, _search_space=space)

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        meter = Meter(env, recorder)
        with training.isolated():
            model = self._build(meter, recorder.variant, samples, seeds[1])
            assert model.env is not None
            model.env.seed(seeds[0])  # the chain that every other agent starts from
            policy = Policy(model)
            first = model.policy.parameters_to_vector()
            training.train(
                model,
                samples,
                lambda: meter.record_if_due(policy),
                callback=self._own("callback"),
                anneal=self._is_blind(recorder.variant),
            )
        if (model.policy.parameters_to_vector() == first).all():
            recorder.stalled = "the budget ended before its first update"

    def check(self, variant: EnvVariant, samples: int) -> None:
        theirs = set(families.parameters(self.maker)) - {"env", "seed", "_init_setup_model"}
        self._check_names([*sorted(theirs), *_OUR_SETTINGS])
        training.callback_list(self._own("callback"))
        with variant.opened(seed=0) as env, training.isolated():
            try:
                self._build(env, variant, samples, seed=0)
            except AssertionError as error:  # how SB3 refuses a setting
                raise ValueError(error) from None

    def seconds_per_sample(self, variant: EnvVariant) -> float:
        seconds = families.SECONDS_PER_SAMPLE
        return seconds.get(families.family(self.maker) or "SAC", seconds["PPO"])

    def own_search_space(self) -> SearchSpace:
        return self._search_space

    def resolved(self, variant: EnvVariant, samples: int) -> Json:
        with variant.opened(seed=0) as env:
            arguments = models.arguments(self.maker, env, **self._options(variant, samples))
        return self.description | {"sb3": describe(arguments)}

    def _build(self, env: gym.Env, variant: EnvVariant, samples: int, seed: int) -> "BaseAlgorithm":
        pilot, options = self._pilot(variant), self._options(variant, samples)
        scaling = Scaling.of_actions(env).fitted(pilot, blind=self.settings.get("blind", False))
        if not pilot.sample_spread.any():  # an input of 0 would leave the hidden layers dead
            scaling = dataclasses.replace(scaling, sample_offset=pilot.sample_mean - 1)
        if pilot.episodes or families.is_recurrent(self.maker):
            length = samples + 1  # a cut would split a return, or clear a memory that scoring keeps
        elif families.family(self.maker) == "ARS":
            length = math.ceil(_LAGS_AN_EPISODE_OF_ARS / pilot.mixing_rate)
        else:  # in whole decisions
            repeat = models.arguments(self.maker, env, **options)["action_repeat"]
            length = repeat * default_episode_length(min(repeat * pilot.mixing_rate, 1))
        if pilot.episodes:
            env = _FiniteHorizon(env)
        elif variant.problem is None:
            # A restart cuts short a hold and a return, on which a blind policy depends.
            plain = variant.episode_steps > 0 and not options["blind"]
            env = _Continuing(env, show_restarts=plain or families.is_recurrent(self.maker))
        wrapped = PolicyWrapper(env, length, scaling=scaling)
        return models.build(self.maker, wrapped, seed=seed, **options)

    def _options(self, variant: EnvVariant, samples: int) -> dict[str, Any]:
        pilot = self._pilot(variant)
        return {name: self._own(name) for name in self.settings if name != "callback"} | {
            "samples": samples,
            "mixing_rate": pilot.mixing_rate,
            "blind": self._is_blind(variant),
            "episodes": pilot.episodes,
            "shows_state": pilot.sample_responds,
        }

    def _own(self, name: str) -> Any:
        """A copy of a setting, since runs must not share its state."""
        try:
            return copy.deepcopy(self.settings.get(name))
        except TypeError as error:
            raise ValueError(f"each run needs a copy of the setting {name}: {error}") from None

    def _is_blind(self, variant: EnvVariant) -> bool:
        return self.settings.get("blind", False) or not self._pilot(variant).sample_spread.any()

    def _pilot(self, variant: EnvVariant) -> Pilot:
        """It has `episodes` just where SB3 is to seek their returns."""
        if variant.title not in self._pilots:
            with variant.opened(seed=0) as env:
                actions = Scaling.of_actions(env)
            pilot = actions.pilot(variant.build)
            if variant.objective == "return":
                episodes = (*pilot.episodes, max(variant.episode_steps, 1))
            else:  # in a bandit, a step is a whole return
                episodes = (1,) if set(pilot.episodes) == {1} and not pilot.has_lag else ()
            self._pilots[variant.title] = dataclasses.replace(pilot, episodes=episodes)
        return self._pilots[variant.title]


class _FiniteHorizon(gym.Wrapper):
    """A return ends at a time limit too, where SB3 would bootstrap as if it went on."""

    def step(self, action: np.ndarray) -> Step:
        sample, reward, terminated, truncated, info = self.env.step(action)
        return sample, reward, terminated or truncated, False, info


class _Continuing(gym.Wrapper):
    """Goes on through the env's endings, as the mean reward of a step does.

    With `show_restarts` each is a truncation, at which SB3 bootstraps and clears a memory.
    """

    def __init__(self, env: gym.Env, show_restarts: bool) -> None:
        super().__init__(env)
        self._show_restarts = show_restarts
        self._restart: tuple[Sample, dict[str, Any]] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        restart, self._restart = self._restart, None
        return restart if restart and seed is None else self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Step:
        sample, reward, terminated, truncated, info = self.env.step(action)
        self._restart = self.env.reset() if terminated or truncated else None
        if self._restart is None:
            return sample, reward, False, False, info
        return self._restart[0], reward, False, self._show_restarts, info
