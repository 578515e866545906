"""Stock networks, called with less of torch's overhead, which is most of the cost of acting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def numpy_forward(policy: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    """`policy.forward` in NumPy, on the same weights and the same noise. None unless it is stock.

    PPO and A2C call `forward` only to act, on one sample, where torch's overhead is much of
    their running time. Their updates are untouched.
    """
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.torch_layers import FlattenExtractor

    stock = (
        type(policy) is ActorCriticPolicy and policy.features_extractor_class is FlattenExtractor
    )
    if not stock or policy.activation_fn is not torch.nn.Tanh or policy.use_sde:
        return None
    if policy.device.type != "cpu" or len(policy.action_space.shape) != 1:
        return None

    def network(hidden: Any, head: Any) -> Callable[[np.ndarray], np.ndarray]:
        *layers, last = [
            (x.weight.detach().numpy().T, x.bias.detach().numpy()) for x in [*hidden[::2], head]
        ]

        def evaluate(x: np.ndarray) -> np.ndarray:
            for weight, bias in layers:
                x = np.tanh(x @ weight + bias)
            return x @ last[0] + last[1]

        return evaluate

    actor = network(policy.mlp_extractor.policy_net, policy.action_net)
    critic = network(policy.mlp_extractor.value_net, policy.value_net)
    log_std = policy.log_std.detach().numpy()

    def forward(observations: Any) -> tuple[Any, ...]:
        x, noise = observations.numpy(), torch.randn(len(observations), len(log_std)).numpy()
        log_density = -(noise * noise / 2 + log_std + math.log(math.tau) / 2).sum(axis=1)
        return tuple(
            map(torch.from_numpy, (actor(x) + np.exp(log_std) * noise, critic(x), log_density))
        )

    return forward


def direct_predict(policy: Any) -> Callable[..., tuple[np.ndarray, Any]] | None:
    """`policy.predict`, to the last bit, for a batch. None unless the policy is stock.

    SB3 puts every layer into evaluation mode at each call, and builds a distribution even to take
    its mean. Scoring makes thousands of such calls, and SAC and TD3 one for each sample.
    """
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.torch_layers import FlattenExtractor
    from stable_baselines3.sac.policies import SACPolicy
    from stable_baselines3.td3.policies import TD3Policy

    if type(policy) is ActorCriticPolicy and not policy.squash_output:
        layers = [*policy.mlp_extractor.policy_net, policy.action_net]
    elif type(policy) is SACPolicy:
        layers = [*policy.actor.latent_pi, policy.actor.mu, torch.nn.Tanh()]
    elif type(policy) is TD3Policy:
        layers = [*policy.actor.mu]
    else:
        return None
    plain = {type(layer) for layer in layers} <= {torch.nn.Linear, torch.nn.Tanh, torch.nn.ReLU}
    if not plain or policy.features_extractor_class is not FlattenExtractor:
        return None
    if policy.device.type != "cpu" or not policy.action_space.shape:
        return None
    usual, steps = policy.predict, [layer.forward for layer in layers]
    space = policy.action_space

    def predict(
        observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        if np.ndim(observation) != 2:
            return usual(observation, state, episode_start, deterministic)
        x = torch.as_tensor(observation, dtype=torch.float32)
        with torch.no_grad():
            if deterministic:
                for step in steps:
                    x = step(x)
            else:
                x = policy._predict(x, deterministic=False)
        actions = x.numpy().reshape(-1, *space.shape)
        if policy.squash_output:
            return policy.unscale_action(actions), state
        return actions.clip(space.low, space.high), state

    return predict
