"""Counting what a policy spends, and recording its checkpoints."""

from collections.abc import Callable
from typing import Any, cast

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import reward_number
from perfenv.core.deployments import Deployments
from perfenv.core.episodes import LossPaid
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.wrappers import Step
from perfenv.study.recording import Recorder
from perfenv.study.scoring import Wrap


class Meter:
    """The totals of a run, over all its copies of the env. The run must step those in `envs`."""

    def __init__(self, envs: list[gym.Env], recorder: Recorder) -> None:
        self.recorder, self.samples = recorder, 0
        self.envs = [_Metered(env, self) for env in envs]

    def record_if_due(self, policy_now: Callable[[], Any], wrap: Wrap | None = None) -> None:
        """The policy has `predict`, a `network` and its `normalising`.

        `wrap` repeats what is between it and `envs`.
        """
        if self.samples != (recorder := self.recorder).due:
            return
        policy, envs = policy_now(), self.envs
        paid = LossPaid(
            sum(env.paid.total for env in envs),
            sum(env.paid.episodes for env in envs),
            sum(env.paid.in_whole_episodes for env in envs),
        )
        moments = map(np.ravel, policy.normalising.moments.values())
        recorder.add(
            np.concatenate([policy.network.parameters_to_vector(), *moments]),
            lambda index: recorder.scorer.simulate(index, policy, envs[0], wrap),
            is_theta=False,
            mean_loss=paid.mean(recorder.variant.objective, self.samples),
            deployments=sum(env.deployments.count for env in envs),
            has_terminated=any(env.has_terminated for env in envs),
        )


class _Metered(gym.Wrapper):
    """Goes directly round a run's env, so that no other wrapper can alter its counts."""

    def __init__(self, env: gym.Env, meter: Meter) -> None:
        super().__init__(env)
        self._meter, self.paid, self.deployments = meter, LossPaid(), Deployments()
        self.has_terminated = False

    def step(self, action: np.ndarray) -> Step:
        meter = self._meter
        if len(meter.envs) > 1 and meter.recorder.variant.changes:  # timed by the run's samples
            chain = cast(PerformativeEnv, self.unwrapped).chain
            chain.count(meter.samples - chain.taken)
        outcome = _, reward, terminated, truncated, _ = self.env.step(action)
        meter.samples += 1
        self.paid.total -= reward_number(reward)
        if terminated or truncated:
            self.paid.end_episode()
            self.has_terminated |= bool(terminated)
        self.deployments.add(action)
        return outcome
