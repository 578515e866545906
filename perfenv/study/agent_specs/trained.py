"""Stable-Baselines3 models that the user has trained, which are only deployed and scored."""

from typing import TYPE_CHECKING

import gymnasium as gym

from agents import sb3
from perfenv.envs.policy import Policy
from perfenv.envs.scaling import Scaling
from perfenv.envs.stepping import step_through_endings
from perfenv.study.agent_specs.base import AgentSpec
from perfenv.study.former_names import accepts_former_names
from perfenv.study.recording import Meter, Recorder
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.policies import BasePolicy


@accepts_former_names
class TrainedSpec(AgentSpec[tuple["BasePolicy", Scaling | None]]):
    """A network and its scaling, deployed as they are. With no scaling, the env decides."""

    def learn(self, env: gym.Env, samples: int, seeds: tuple[int, int], recorder: Recorder) -> None:
        policy, meter = self._policy(env), Meter(env)
        sample = meter.reset(seed=seeds[0])[0]
        with sb3.isolated():
            for _ in range(samples):
                theta = policy.predict(sample, deterministic=True)[0]
                sample = step_through_endings(meter, theta)[0]
                recorder.policy_if_due(policy, meter)

    def check(self, variant: EnvVariant, samples: int) -> None:
        self._check_names([])
        env = variant.make()
        theta = self._policy(env).predict(env.reset(seed=0)[0], deterministic=True)[0]
        env.step(theta)

    def _policy(self, env: gym.Env) -> "Policy | BasePolicy":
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
