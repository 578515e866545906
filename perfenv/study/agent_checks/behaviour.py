"""The checks of an agent that need no progress of it. Each yields what it finds wrong."""

import inspect
import math
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import agents
from agents.base.hints import start_of
from perfenv import engine
from perfenv.core.contracts import Learner, theta_of
from perfenv.core.exposure import Exposure
from perfenv.measure.budget import Budget
from perfenv.measure.checks.behaviour import show
from perfenv.problems.bowl import Bowl
from perfenv.study.agent_checks.trial import NothingLearntError, Outcome, SkippedError, Trial, moves

# A run has shown an agent's ways once it has these samples, deployments and moves of θ.
LEAST_SAMPLES, _LEAST_DEPLOYMENTS, _LEAST_MOVES = 1000, 20, 3
# The most for a run, and for one that waits for a slow learner or looks for a late fault.
MOST_SAMPLES, FURTHEST = 20_000, 1_000_000
_THETA_EVERY = 13  # samples
# Primes, so that most saves fall within a hold.
_BETWEEN_SAVES = 1, 37, 211, 1009, 3001, 5003

EDITS = {
    "theta0": "it changes the `theta0` that it was given. Keep a copy: np.array(theta0, float)",
    "bounds": "it changes the bounds of the space that it was given. Copy `low` and `high` first",
    "tell": "`tell` changes the sample that it was given. Copy it first",
    "tell_many": "`tell_many` changes the rewards or samples that it was given. Copy them first",
}


def keep_to_region(trial: Trial, bowls: list[Bowl], samples: int) -> None:
    """Raise if `bowls` draw it out of their region, or without any if the trial's env does."""
    # An object may start far from any bound.
    until = (lambda result: False) if trial.spec.is_object else has_shown_enough
    every, outcomes = _THETA_EVERY * math.ceil(samples / MOST_SAMPLES), []
    for own in [trial.on(bowl) for bowl in bowls] or [trial]:
        outcomes.append(outcome := own.run(samples, watched=True, until=until, every=every))
        refuses = isinstance(outcome.error, ValueError | NotImplementedError)
        if refuses and outcome.agent is None and "constraint" in str(outcome.error):
            raise SkippedError(f"it refuses them: {outcome.error}")
        outcome.sound()
    for outcome in outcomes:
        trial.require_learning(outcome)


def edited_arguments(trial: Trial, samples: int) -> Iterator[str]:
    """The keys in `EDITS` of those that it changes."""
    lent: dict[str, Any] = {}
    before: dict[str, bytes] = {}

    def build(env: Any, seed: int) -> _Lender:
        start, space = start_of(env), env.action_space
        declared = getattr(getattr(env.unwrapped, "problem", None), "theta0", None)
        lent.update(theta0=[start, declared], bounds=[space.low, space.high])
        before.update({name: pickle.dumps(own) for name, own in lent.items()})
        spec = trial.spec
        return _Lender(trial.agent(env) if spec.is_object else spec.make(env, seed, start))

    outcome = trial.but(build=build).run(samples)
    edited = {name for name, own in lent.items() if pickle.dumps(own) != before[name]}
    edited |= getattr(outcome.agent, "edited", set())
    yield from (name for name in EDITS if name in edited)
    if not edited:
        outcome.sound()
        trial.require_learning(outcome)


class _Lender:
    """Passes each step on to an agent, by turns to `tell` and `tell_many`, and sees any edit."""

    def __init__(self, agent: Any) -> None:
        self._agent, self.ask = agent, agent.ask
        self._takes_many = hasattr(agent, "hold") and hasattr(agent, "tell_many")
        self._told, self.edited = 0, set[str]()

    @property
    def theta(self) -> np.ndarray | None:
        return theta_of(self._agent)

    def tell(self, reward: float, sample: Any) -> None:
        self._told += 1
        name, given = "tell", [reward, sample]
        if self._takes_many and self._told % 3 == 0 and isinstance(sample, np.ndarray):
            name, given = "tell_many", [np.array([reward]), sample[None]]
        before = pickle.dumps(given)
        getattr(self._agent, name)(*given)
        if pickle.dumps(given) != before:
            self.edited.add(name)


def seeding(trial: Trial, samples: int) -> Iterator[str]:
    def path(own: Trial) -> Outcome:
        (outcome := own.run(samples, until=has_shown_enough)).sound()
        return outcome

    def ignores_seed(own: Trial) -> bool:
        return same(path(own), path(own.but(agent_seed=own.agent_seed + 1)))

    spec = trial.spec
    bare = trial if spec.is_object else trial.but(build=spec.make)
    if not same(first := path(bare), path(bare)):
        yield (
            "one seed gave two different runs. Draw only from np.random.default_rng(seed), and "
            "keep nothing that it learns in the class or in a global"
        )
    elif trial.variant.problem and not same(first, path(bare.but(global_seed=1))):
        yield (
            "it draws from a global generator, such as np.random's, so its seed does not repeat a "
            "run. Draw only from np.random.default_rng(seed)"
        )
    elif not spec.is_object and ignores_seed(bare) and not ignores_seed(trial):
        yield (
            "it draws the same numbers under every seed. Make its generator from the argument "
            "`seed`: np.random.default_rng(seed)"
        )
    else:
        trial.require_learning(first)


def resuming(trial: Trial, samples: int) -> Iterator[str]:
    lengths = [*_BETWEEN_SAVES, *[samples // 3] * 3 * (samples > sum(_BETWEEN_SAVES))]
    with tempfile.TemporaryDirectory() as folder:
        resumed = list(_legs(trial, lengths, Path(folder) / "agent.npz"))
    unbroken, again = (list(_legs(trial, lengths[: len(resumed)], None)) for _ in range(2))
    if not all(map(same, map(Outcome, unbroken), map(Outcome, again))):
        raise SkippedError("it needs seeding to pass")
    saved_at = 0
    for leg, theirs in zip(resumed, unbroken, strict=True):
        if not same(Outcome(leg), Outcome(theirs)):
            yield (
                f"saved and loaded after {saved_at:,} samples, it went another way: to θ = "
                f"{show(leg.theta)}, where unbroken it is at {show(theirs.theta)}. Keep all that "
                "it learns, and its generator, in what is saved"
            )
            return
        saved_at += leg.samples[-1]
    if not moves(np.concatenate([leg.thetas for leg in resumed])):
        raise NothingLearntError(saved_at)


def _legs(trial: Trial, lengths: list[int], file: Path | None) -> Iterator[engine.Result]:
    """One run in several legs. With a `file`, the agent is saved and loaded between them."""
    with trial.opened() as env:
        agent, objective = trial.agent(env), trial.variant.known_objective
        for index, samples in enumerate(lengths):
            seed = None if index else trial.env_seed
            budget = Budget(trial.seconds / 4)
            yield engine.run(agent, env, samples, seed=seed, objective=objective)
            if file is not None:
                if index and not budget.seconds:
                    return
                agent = _reloaded(agent, trial, env, file)


def _reloaded(agent: Any, trial: Trial, env: gym.Env, file: Path) -> Learner:
    if isinstance(agent, agents.Agent):
        try:
            agent.save(file)
        except TypeError as error:
            raise SkippedError(f"it cannot be saved: {error}") from None
        # A file holds no functions, and those that the agent was given need not be the env's.
        given = {name: trial.spec.settings.get(name) for name in ("loss", "loss_gradient")}
        if isinstance(own := getattr(agent, "_exposure", None), Exposure):
            given |= {"exposure": own.function, "exposure_jacobian": own.given_jacobian}
        return agents.load(file, env, **given)
    try:
        for method in (agent.save, agent.load):
            inspect.signature(method).bind(file)
    except (AttributeError, TypeError):
        raise SkippedError("it has no `save(path)` and `load(path)`") from None
    agent.save(str(file))
    loaded = (fresh := trial.agent(env)).load(str(file))
    return loaded if isinstance(loaded, Learner) else fresh


def same(first: Outcome, second: Outcome) -> bool:
    """Bit for bit, as far as both got."""
    if first.result is None or second.result is None:
        return first.result is second.result
    count = min(len(first.result.samples), len(second.result.samples))
    return all(
        getattr(first.result, name)[:count].tobytes()
        == getattr(second.result, name)[:count].tobytes()
        for name in ("thetas", "mean_loss")
    )


def has_shown_enough(result: engine.Result) -> bool:
    return (
        result.samples[-1] >= LEAST_SAMPLES
        and result.deployments[-1] >= _LEAST_DEPLOYMENTS
        and moves(result.thetas) >= _LEAST_MOVES
    )
