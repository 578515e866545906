"""Checks that a problem behaves as an env. Each yields what to change."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.differences import are_slow, warn_of_differences
from perfenv.core.generators import global_generators, global_states
from perfenv.core.members import Truth, declared, exposure_of
from perfenv.core.problem import Problem, box, shaped_start, start
from perfenv.core.user_code import users_line
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.stepping import hold
from perfenv.measure.budget import Budget, BudgetedEnv, OverBudgetError
from perfenv.measure.theta_sampler import ThetaSampler

_POINTS_INSIDE, _FEWEST_POINTS = 64, 32
_LONGEST_SHOWN = 16
_STEPS_AT_A_POINT, _FEWEST_STEPS = 300, 20
_OTHERS_SEED = 2_718_281_828  # far from any seed that a problem might set


def explain(error: Exception) -> str:
    """The error, with the last line of the user's own code that it passed through."""
    line = users_line(error)
    where = f" in {line.name}, line {line.lineno}" if line else ""
    return f"{type(error).__name__}{where}: {error}"


def show(value: ArrayLike) -> str:
    numbers = [f"{number:.6g}" for number in np.ravel(value)]
    if len(numbers) > _LONGEST_SHOWN:
        numbers[_LONGEST_SHOWN // 4 :] = [f"... {len(numbers)} in all"]
    return f"[{', '.join(numbers)}]" if np.ndim(value) else numbers[0]


def mismatch(name: str, theta: np.ndarray, fault: str) -> str:
    return f"at theta={show(theta)} it {fault}. Correct `{name}`, or remove it: it is optional."


def first_step(problem: Problem, seed: int) -> list[str]:
    env = PerformativeEnv(problem)
    env.reset(seed=seed)
    env.step(shaped_start(problem))
    hold(env, start(problem), 1)
    return []


def seeding(problem: Problem, seed: int, budget: Budget | None = None) -> Iterator[str]:
    steps = _steps_each(BudgetedEnv(problem, budget), 60)
    (run, left), (again, left_again) = (_trace(problem, seed, steps, noise) for noise in (0, 1))
    if left != left_again or (run != again and run == _trace(problem, seed, steps, 0)[0]):
        yield (
            "the problem draws from a global generator (np.random, random or torch's) that the "
            "seed does not decide. Draw from the `rng` argument, as in rng.normal(). If a "
            "simulator cannot, reseed it in each method that calls it: "
            "np.random.seed(rng.integers(2**32))."
        )
    elif run != again:
        yield (
            "the same seed gave two different runs. Draw only from the `rng` argument, and keep "
            "all that changes in the state."
        )
    elif any(map(any, left)) and left == _trace(problem, seed + 1, steps, 0)[1]:
        yield (
            "the problem reseeds a global generator in the same way under every seed, so all runs "
            "share their noise. Reseed it from `rng`: np.random.seed(rng.integers(2**32))."
        )


def _trace(
    problem: Problem, seed: int, steps: int, noise: int
) -> tuple[list[bytes], list[list[int | None]]]:
    """A run during which others use the global generators too, as a second env or an agent may.

    Returns each step's outcome, and the state in which it left each generator that it moved.
    """
    env, outcomes, left = PerformativeEnv(problem), [], []
    for step in range(steps):
        with global_generators(_OTHERS_SEED + 2 * step + noise):
            before, reward = global_states(), 0.0
            if step:
                reward = env.step(shaped_start(problem))[1]
            else:
                env.reset(seed=seed)
            states = zip(before, global_states(), strict=False)
            left.append([None if old == new else new for old, new in states])
        outcomes.append(np.append(env.chain.sample, reward).tobytes())
    return outcomes, left


def finite_values(problem: Problem, seed: int, budget: Budget | None = None) -> Iterator[str]:
    env, sampler = BudgetedEnv(problem, budget), ThetaSampler(problem)
    rng = np.random.default_rng(seed)
    # In turns, so that a few are as varied as all.
    pairs = itertools.zip_longest(sampler.corners(rng), sampler.inside(rng, _POINTS_INSIDE))
    others = (x for pair in pairs for x in pair if x is not None)  # a corner may be slow to find
    thetas = itertools.chain([sampler.start, sampler.centre], others)
    count = 2 + sampler.corner_count + _POINTS_INSIDE
    count = min(count, max(int(count / env.shortening), _FEWEST_POINTS))
    steps, tried = _steps_each(env, 1.5 * count), 0
    with contextlib.suppress(OverBudgetError):
        for theta in itertools.islice(thetas, count):
            env.reset(seed)
            if fault := _fault_at(env.env, theta, steps):
                yield fault
                return
            tried += 1
    if tried < count or steps < _STEPS_AT_A_POINT:
        raise OverBudgetError(
            f"more than {steps} of {_STEPS_AT_A_POINT} steps at {tried} of {count} θs"
        )


def env_contract(problem: Problem, seed: int) -> Iterator[str]:
    from gymnasium.utils.env_checker import check_env

    try:
        check_env(PerformativeEnv(problem), skip_render_check=True)
    except AssertionError as error:
        yield f"Gymnasium's checker says what to change: {error}"


def slow_differences(problem: Problem) -> list[str]:
    """The warnings that agents would give, where a derivative is not declared."""
    exposure, sides = exposure_of(problem), box(problem)
    with warnings.catch_warnings(record=True, action="always") as caught:
        if declared(problem).loss_gradient is None and are_slow(*sides, compiled=problem.compiled):
            warn_of_differences("loss", *sides)
        if exposure is not None:
            exposure.warn_if_slow()
    return [str(own.message) for own in caught or ()]


def _steps_each(env: BudgetedEnv, holds: float) -> int:
    return int(np.clip(env.steps_left / holds, _FEWEST_STEPS, _STEPS_AT_A_POINT))


def _fault_at(env: PerformativeEnv, theta: np.ndarray, steps: int) -> str | None:
    place, truth, layout = f"at theta={show(theta)}", Truth(env.problem), env.chain.layout
    try:
        losses, samples = hold(env, theta, steps)
        values: dict[str, ArrayLike] = {"transition": samples, "loss": losses}
        env.step(theta.reshape(env.action_space.shape))  # which alone works out the metrics
        if loss_gradient := declared(env.problem).loss_gradient:
            values["loss_gradient"] = loss_gradient(theta, layout.sample(samples[-1]))
        for name, method in (("risk", truth.risk), ("risk_gradient", truth.risk_gradient)):
            values |= {name: method(theta)} if method else {}
    except Exception as error:
        return f"{place}, {explain(error)}. Fix it, or narrow `bounds`."
    for name, value in values.items():
        if not np.isfinite(value).all():
            return f"`{name}` gives NaN or infinity {place}. Guard it, or narrow `bounds`."
    extremes = map(layout.observation, (samples.min(axis=0), samples.max(axis=0)))
    if not all(extreme in env.observation_space for extreme in extremes):
        return f"a sample {place} is outside `observation_space`. Widen it, or leave it out."
    return None
