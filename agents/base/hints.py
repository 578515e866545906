"""What `Agent.for_env` reads from an env. The risk and the optimum are never among it."""

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base.oracle import InForce
from agents.base.region import Region
from perfenv.core.arguments import reward_number
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient
from perfenv.core.defensive_copy import can_copy
from perfenv.core.episodes import Objective
from perfenv.core.exposure import OfTheta
from perfenv.core.members import declared
from perfenv.core.problem import Problem, has_exposure, member
from perfenv.core.user_code import is_ours
from perfenv.core.vector_envs import Vector
from perfenv.core.wrappers import BOOKKEEPING, CHANGE_REWARDS, has_layer, keeps_actions, layers

_TRIAL_STEPS = 8


@dataclass(frozen=True)
class EnvHints:
    """Each is None unless the env has a problem, and no wrapper has changed what it means."""

    theta0: ArrayLike | None = None
    mixing_rate: float | None = None
    constraints: Constraints = None
    objective: Objective | None = None
    independent_episodes: bool = False
    loss: Loss | None = None
    loss_gradient: LossGradient | None = None
    period_days: float | None = None
    exposure: OfTheta | None = None
    exposure_jacobian: OfTheta | None = None


def hints_of(env: gym.Env, *, with_loss: bool = True) -> EnvHints:
    """What `env` tells an agent. `with_loss=False` saves the trial of its wrappers."""
    bare = env.unwrapped
    problem = getattr(bare, "problem", None)
    if not keeps_actions(env):
        return EnvHints()
    members = declared(problem)
    hints = EnvHints(
        getattr(problem, "theta0", None),
        members.mixing_rate,
        members.constraints,
        period_days=member(problem, "period_days"),
    )
    if has_exposure(problem):
        methods = {name: _method(bare, name) for name in ("exposure", "exposure_jacobian")}
        hints = dataclasses.replace(hints, **methods)
    if is_ours(type(problem).__module__) and hasattr(problem, "independent_episodes"):  # Feedback's
        names = ("objective", "independent_episodes")
        hints = dataclasses.replace(hints, **{name: getattr(problem, name) for name in names})
    same_samples = env.observation_space == bare.observation_space
    if not (with_loss and same_samples) or has_layer(env, gym.ObservationWrapper):
        return hints
    loss, gradient = (_method(bare, name) for name in ("loss", "loss_gradient"))
    # Some agents compare the reward with ℓ, so the two must be in the same units.
    if has_layer(env, CHANGE_REWARDS) or (loss and _wrappers_change_the_loss(env, hints)):
        loss = None
    return dataclasses.replace(hints, loss=loss, loss_gradient=gradient)


def hints_of_copies(vector: Vector) -> EnvHints:
    """Those of the first copy, with the mixing rate of the slowest. None has a loss."""
    if vector.members:
        spaces = [env.action_space for env in vector.members]
        each = [hints_of(env, with_loss=False) for env in vector.members]
    else:  # in other processes, where only its method `action` shows an ActionWrapper
        offered = [] if vector.has_layer_with("action") else vector.values_of("offered")
        spaces = [space for space, *_ in offered]
        each = [EnvHints(*members) for _, *members in offered]
    transformed = any(isinstance(layer, gym.vector.VectorActionWrapper) for layer in vector.layers)
    if not each or transformed or spaces[0] != vector.action_space:
        return EnvHints()
    rates = [hints.mixing_rate or 0.0 for hints in each]
    return dataclasses.replace(each[0], mixing_rate=min(rates) or None)


def may_terminate(env: gym.Env) -> bool:
    """False only for our own envs, under wrappers that cannot end an episode but by truncation."""
    bare = env.unwrapped
    if not is_ours(type(bare).__module__) or has_layer(env, gym.Wrapper, but=BOOKKEEPING):
        return True
    inner = getattr(bare, "env", None)  # that of a `Feedback`
    return inner is not None and may_terminate(inner)


def _method(bare: Any, name: str) -> Any:
    problem = getattr(bare, "problem", None)
    method = getattr(problem, name, None)
    timeline = getattr(getattr(bare, "chain", None), "timeline", ())
    changing = isinstance(problem, Problem) and len(timeline) > 1
    return InForce(bare.chain, name) if changing and method is not None else method


def _wrappers_change_the_loss(env: gym.Env, hints: EnvHints) -> bool:
    """Whether a few steps of a copy show it: a wrapper need not say what it changes."""
    if not has_layer(env, gym.Wrapper, but=BOOKKEEPING) or hints.theta0 is None:
        return False
    problem = getattr(env.unwrapped, "problem", None)  # frozen, so it can be shared
    try:
        twin = copy.deepcopy(env, _stand_ins_for_handles(env) | {id(problem): problem})
    except Exception:  # so nothing shows that the loss is unchanged
        return True
    theta = start_of(env)
    twin.reset(seed=0)
    for _ in range(_TRIAL_STEPS):
        _, reward, terminated, truncated, info = twin.step(theta.copy())
        if "loss" in info and not math.isclose(-reward_number(reward), info["loss"], rel_tol=1e-6):
            return True
        if terminated or truncated:
            twin.reset()
    return False


def _stand_ins_for_handles(env: gym.Env) -> dict[int, Any]:
    """By id, for what a wrapper holds that cannot be copied, such as a monitor's open file."""
    from unittest.mock import MagicMock  # slow to import

    own = {id(layer): layer for layer in layers(env)}
    held = (value for wrapper in list(own.values())[:-1] for value in vars(wrapper).values())
    return {id(value): MagicMock() for value in held if not can_copy(value, own)}


def start_of(env: gym.Env) -> np.ndarray:
    """Where every agent starts on `env`."""
    hints = hints_of(env, with_loss=False)
    region = Region(env.action_space, hints.theta0, hints.constraints)
    return region.action(region.start)
