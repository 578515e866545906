"""Checks that a problem behaves as an env. Each yields what to change."""

import contextlib
import itertools
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from perfenv.core.problem import Problem, finite_box, start
from perfenv.core.user_code import users_line
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold

_MAX_CORNERS = 256
_STEPS_AT_A_POINT = 300


def _global_generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


@contextlib.contextmanager
def global_generators_restored() -> Iterator[None]:
    python, numpy = _global_generators()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def explain(error: Exception) -> str:
    """The error, with the last line of the user's own code that it passed through."""
    line = users_line(error)
    where = f" in {line.name}, line {line.lineno}" if line else ""
    return f"{type(error).__name__}{where}: {error}"


def first_step(problem: Problem, seed: int) -> list[str]:
    env = PerformativeEnv(problem)
    env.reset(seed=seed)
    env.step(start(problem))
    return []


def seeding(problem: Problem, seed: int) -> Iterator[str]:
    def path() -> bytes:
        env = PerformativeEnv(problem)
        first = env.reset(seed=seed)[0]
        losses, samples = hold(env, start(problem), _STEPS_AT_A_POINT)
        return b"".join(part.tobytes() for part in (first, losses, samples))

    before = pickle.dumps(_global_generators())
    repeats = path() == path()
    if pickle.dumps(_global_generators()) != before:
        yield (
            "the problem uses a global generator (np.random or random). Draw from the `rng` "
            "argument instead, as in rng.normal()."
        )
    elif not repeats:
        yield (
            "the same seed gave two different runs. Draw only from the `rng` argument, and keep "
            "all that changes in the state."
        )


def finite_values(problem: Any, seed: int) -> Iterator[str]:
    env = PerformativeEnv(problem)
    for theta in _corners_and_inside(problem, np.random.default_rng(seed)):
        env.reset(seed=seed)
        place = f"at theta={np.round(theta, 4).tolist()}"
        try:
            losses, samples = hold(env, theta, _STEPS_AT_A_POINT)
            values = {"transition": samples, "loss": losses}
            if hasattr(problem, "loss_gradient"):
                values["loss_gradient"] = problem.loss_gradient(theta, samples[-1])
            values |= {
                name: getattr(problem, name)(theta)
                for name in ("risk", "risk_gradient")
                if hasattr(problem, name)
            }
        except Exception as error:
            yield f"{place}, {explain(error)}. Fix it, or narrow `bounds`."
            return
        for name, value in values.items():
            if not np.isfinite(value).all():
                yield f"`{name}` gives NaN or infinity {place}. Guard it, or narrow `bounds`."
                return
        if not all(
            extreme in env.observation_space for extreme in (samples.min(0), samples.max(0))
        ):
            yield f"a sample {place} is outside `observation_space`. Widen it, or leave it out."
            return


def env_contract(problem: Problem, seed: int) -> Iterator[str]:
    from gymnasium.utils.env_checker import check_env

    try:
        check_env(PerformativeEnv(problem), skip_render_check=True)
    except AssertionError as error:
        yield f"Gymnasium's checker says what to change: {error}"


def _corners_and_inside(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    low, high = finite_box(problem)
    if 2**low.size <= _MAX_CORNERS:
        upper = np.array(list(itertools.product([False, True], repeat=low.size)))
    else:  # both extreme corners, and more and more mixed ones
        upper = rng.random((_MAX_CORNERS, low.size)) < np.linspace(0, 1, _MAX_CORNERS)[:, None]
    inside = rng.uniform(low, high, (64, low.size))
    return np.vstack([start(problem), np.where(upper, high, low), (low + high) / 2, inside])
