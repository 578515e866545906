"""Tuning with Optuna: the same number of trials for every agent, on seeds kept apart."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from perfenv.study.agent_specs import AgentSpec
from perfenv.study.manifest import Tuning
from perfenv.study.plan import Plan
from perfenv.study.runs import Run
from perfenv.study.scores import ranking_score
from perfenv.study.store import Store


def tunable(plan: Plan) -> list[int]:
    """The positions in `plan.pairings` of those that have something to tune."""
    return [i for i, (_, agent) in enumerate(plan.pairings) if plan.tune and agent.search_space()]


def tune(plan: Plan, store: Store, complete: Callable[[list[Run]], None]) -> dict[int, Tuning]:
    """Replace each agent in `plan` by its best trial, and return what that found and cost.

    A trial's score is its mean over seeds, since a median of so few would hide a setting that often
    ends in disaster. One with a run that failed or has no score is the worst. The first trial is
    the defaults. The sampler is seeded and every trial is stored, so an interrupted search replays
    to the same place.
    """
    searches = {index: _Search(plan.pairings[index][1], plan) for index in tunable(plan)}
    column = str(ranking_score(plan.rank_by).ranks_like)
    for _ in range(plan.tune):
        trials = {
            index: plan.runs(plan.pairings[index][0], search.propose(), tuning=True)
            for index, search in searches.items()
        }
        complete([run for runs in trials.values() for run in runs])
        for index, runs in trials.items():
            records = [store.read(run.key) for run in runs]
            finals = [r[column][-1] if r["status"] == "ok" else math.inf for r in records]
            mean = float(np.mean(finals))
            searches[index].score(math.inf if math.isnan(mean) else mean)
    cost = plan.tune * plan.tune_seeds * plan.samples
    for index, search in searches.items():
        plan.pairings[index] = plan.pairings[index][0], search.agent_with(search.best)
    return {
        index: Tuning(trials=plan.tune, samples=cost, chosen=search.best)
        for index, search in searches.items()
    }


class _Search:
    def __init__(self, agent: AgentSpec, plan: Plan) -> None:
        import optuna
        from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            seed=plan.seed % 2**32, n_startup_trials=max(3, plan.tune // 3)
        )
        self._study = optuna.create_study(sampler=sampler)
        self._space: dict[str, BaseDistribution] = {
            name: IntDistribution(low, high, log=True)
            if isinstance(low, int) and isinstance(high, int)
            else FloatDistribution(low, high, log=True)
            for name, (low, high) in agent.search_space().items()
        }
        self._agent = agent
        self._trial: optuna.Trial | None = None
        self._lowest: float | None = None
        self.best: dict[str, float] = {}

    def propose(self) -> AgentSpec:
        if self._lowest is None:
            return self._agent
        self._trial = self._study.ask(self._space)
        return self.agent_with(self._trial.params)

    def score(self, value: float) -> None:
        if self._lowest is None:
            self._lowest = value
            return
        assert self._trial is not None
        self._study.tell(self._trial, value)
        if value < self._lowest:
            self._lowest, self.best = value, self._trial.params

    def agent_with(self, settings: dict[str, float]) -> AgentSpec:
        return dataclasses.replace(self._agent, settings=self._agent.settings | settings)
