"""Training a model for an exact budget, quickly, and without side effects."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perfenv.core.generators import global_generators


def train(model: Any, samples: int, after_step: Callable[[], object]) -> None:
    """Take exactly `samples` steps. Left alone, SB3 would round up to a whole rollout."""

    def go_on(*_: Any) -> bool:
        after_step()
        return model.num_timesteps < samples

    shortcut = numpy_forward(model.policy)
    if shortcut is not None:
        model.policy.forward = shortcut
    try:
        model.learn(samples, callback=go_on)
    finally:
        vars(model.policy).pop("forward", None)


def numpy_forward(policy: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    """`policy.forward` in NumPy, on the same weights and the same noise. None unless it is stock.

    PPO and A2C call `forward` only to act, on one sample, where torch's overhead is a third of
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


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Run SB3 on one thread, and put back the global generators that it seeds and draws from."""
    import torch
    from torch.distributions import Distribution

    threads, validates = torch.get_num_threads(), Distribution._validate_args
    torch.set_num_threads(1)
    Distribution.set_default_validate_args(False)  # a quarter of PPO's time; the env checks actions
    try:
        with global_generators():
            yield
    finally:
        torch.set_num_threads(threads)
        Distribution.set_default_validate_args(validates)
