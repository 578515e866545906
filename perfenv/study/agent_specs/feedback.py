"""An agent of one θ that searches policies instead, through `perfenv.Feedback`."""

import dataclasses
import functools

import gymnasium as gym

from perfenv import engine
from perfenv.envs.feedback import Feedback
from perfenv.study.agent_specs.model import ModelSpec
from perfenv.study.manifest import Json
from perfenv.study.recording import Recorder
from perfenv.study.variants import EnvVariant

SUFFIX = "-feedback"
_OF_THE_POLICY = ("hidden", "swing")


class FeedbackSpec(ModelSpec):
    """The settings `hidden` and `swing` shape the policy, and the rest are the agent's."""

    kind = "policy"

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        policies = self._as_seen(env)

        def report(result: engine.Result) -> None:
            recorder.feedback(policies, result.theta, result.mean_loss[-1], result.deployments[-1])

        recorder.stalled = self._searcher.run(policies, samples, seeds, recorder, report)

    def check(self, variant: EnvVariant, samples: int) -> None:
        searched = dataclasses.replace(variant, make=lambda: self._as_seen(variant.make()))
        self._searcher.check(searched, samples)

    @functools.cached_property
    def description(self) -> Json:
        return super().description | {"feedback": True}

    @property
    def _searcher(self) -> ModelSpec:
        settings = {key: value for key, value in self.settings.items() if key not in _OF_THE_POLICY}
        search = self.search and {k: v for k, v in self.search.items() if k not in _OF_THE_POLICY}
        return ModelSpec(self.label, self.maker, settings, search)

    def _as_seen(self, env: gym.Env) -> Feedback:
        return Feedback(
            env, **{key: self.settings[key] for key in _OF_THE_POLICY if key in self.settings}
        )
