"""Tuning with Optuna: the same number of trials for every agent, on seeds kept apart."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Generator, Iterator

import numpy as np

from perfenv.study.agent_specs import AgentSpec
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import Tuning
from perfenv.study.plan import Plan
from perfenv.study.runs import Run
from perfenv.study.scores import RANKS_LIKE
from perfenv.study.search import domain
from perfenv.study.store import Store
from perfenv.study.variants import EnvVariant


def tunable(plan: Plan) -> list[int]:
    """The positions in `plan.pairings` of those that have something to tune."""
    return [i for i, (_, agent) in enumerate(plan.pairings) if plan.tune and agent.search_space()]


def tune(plan: Plan, store: Store, complete: Callable[[list[Run]], None]) -> dict[int, Tuning]:
    """Replace each agent in `plan` by its best trial, and return what that found and cost.

    The first trial is the agent as given. The sampler is seeded and every trial is stored, so an
    interrupted search replays to the same place.
    """
    cost = plan.tune * plan.tune_seeds * plan.samples
    tuned = {index: Tuning(trials=plan.tune, samples=cost, chosen={}) for index in tunable(plan)}
    searches = [_search(plan, index, store, tuning) for index, tuning in tuned.items()]
    for trials in itertools.zip_longest(*searches):  # side by side, to keep all workers busy
        complete([run for runs in trials for run in runs])
    return tuned


def _search(plan: Plan, index: int, store: Store, tuning: Tuning) -> Iterator[list[Run]]:
    """The tree-structured Parzen estimator (TPE). It yields each trial's runs, to be completed.

    A trial is the worst if its settings move the first recommendation further from the study's
    start than the first trial's do: DFO's wide probes push θ towards the middle of the box, and
    would be chosen for that head start.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        seed=plan.seed % 2**32, n_startup_trials=max(3, plan.tune // 3)
    )
    study, (variant, agent) = optuna.create_study(sampler=sampler), plan.pairings[index]
    space = {name: domain(name, given) for name, given in agent.search_space().items()}
    lowest, allowed_distance = yield from _trial(plan, variant, agent, store)
    for _ in range(plan.tune - 1):
        trial = study.ask()
        values = {name: own.suggest(trial, name) for name, own in space.items()}
        candidate = dataclasses.replace(agent, settings=agent.settings | values)
        score, distance = yield from _trial(plan, variant, candidate, store)
        score = math.inf if distance > allowed_distance else score
        study.tell(trial, score)
        if score < lowest:
            lowest, tuning["chosen"] = score, describe(values)
            plan.pairings[index] = variant, candidate


def _trial(
    plan: Plan, variant: EnvVariant, agent: AgentSpec, store: Store
) -> Generator[list[Run], None, tuple[float, float]]:
    """Yields the runs, then returns their score and how far from the start they began.

    The score is their mean, as a median of so few seeds would hide frequent disasters. It is the
    worst if a run failed or has no score.
    """
    yield (runs := plan.runs(variant, agent, tuning=True))
    records, column = [store.read(run.key) for run in runs], RANKS_LIKE[plan.rank_by]
    score = np.mean([own[column][-1] if own["status"] == "ok" else math.inf for own in records])
    distance = max(own["start_distance"] for own in records)
    return math.inf if math.isnan(score) else float(score), distance
