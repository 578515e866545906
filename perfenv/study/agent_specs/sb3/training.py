"""Training a model for an exact budget, quickly, and without side effects."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perfenv.core.generators import global_generators
from perfenv.study.agent_specs.sb3.decisions import BudgetSpentError, Decisions
from perfenv.study.agent_specs.sb3.shortcuts import direct_predict, numpy_forward


def train(
    model: Any,
    samples: int,
    after_sample: Callable[[], object],
    *,
    callback: Any = None,
    anneal: bool = False,
) -> None:
    """Give a model from `build` exactly `samples`. SB3 would round up to a whole rollout.

    Args:
        callback: As SB3's `learn` takes it. If it stops the training, the policy is deployed as
            it stands for the rest of the budget.
        anneal: Make a Gaussian policy explore less and less.
    """
    from perfenv.study.agent_specs.sb3.callbacks import AnnealExploration

    env: Decisions = model.env.unwrapped.envs[0].env  # within SB3's Monitor
    budget, policy = env.budget, model.policy

    def go_on(*_: object) -> bool:
        if env.episodic:  # holds differ in length, so SB3's schedules must go by samples
            model.num_timesteps = samples - budget.left
        return budget.left > 0

    callbacks = callback_list([go_on, callback])
    if anneal and hasattr(policy, "log_std"):
        callbacks.append(AnnealExploration())
    shortcuts = {"forward": numpy_forward(policy), "predict": direct_predict(policy)}
    shortcuts = {name: own for name, own in shortcuts.items() if own and name not in vars(policy)}
    vars(policy).update(shortcuts)
    budget.left, budget.after_sample = samples, after_sample
    try:
        with contextlib.suppress(BudgetSpentError):
            steps = samples if env.episodic else math.ceil(samples / env.repeat)
            model.learn(steps, callback=callbacks)
            if budget.left:
                _deploy(model)
    finally:
        budget.left, budget.after_sample = math.inf, None
        for name in shortcuts:
            del vars(policy)[name]


def callback_list(callback: Any) -> list[Any]:
    """SB3's callbacks, from None, one of them, a function, or a list of those."""
    from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

    if isinstance(callback, list | tuple):
        return [one for part in callback for one in callback_list(part)]
    if callback is None or isinstance(callback, BaseCallback):
        return [] if callback is None else [callback]
    if isinstance(callback, type) or not callable(callback):
        raise ValueError(
            "callback must be an instance of SB3's BaseCallback, a function of (locals, globals) "
            f"or a list of those; got {callback!r}"
        )
    return [ConvertCallback(callback)]


def _deploy(model: Any) -> None:
    """Act, and learn nothing, until the budget is spent."""
    if (statistics := model.get_vec_normalize_env()) is not None:
        statistics.training = False
    observations, memory, starts = model.env.reset(), None, np.ones(model.n_envs, bool)
    while True:
        actions, memory = model.predict(observations, memory, starts, deterministic=True)
        observations, _, starts, _ = model.env.step(actions)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Run SB3 on one thread, and put back the global generators that it seeds and draws from."""
    import torch
    from torch.distributions import Distribution

    threads, validates = torch.get_num_threads(), Distribution._validate_args
    torch.set_num_threads(1)
    Distribution.set_default_validate_args(False)  # it is slow, and the env checks actions
    try:
        with global_generators():
            yield
    finally:
        torch.set_num_threads(threads)
        Distribution.set_default_validate_args(validates)
