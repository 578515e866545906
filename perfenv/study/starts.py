"""The risk of a study's start, from which the overall scores count."""

import contextlib
import dataclasses
import math

import gymnasium as gym
import numpy as np

from agents.base.hints import start_of
from perfenv import problems
from perfenv.core.members import Truth
from perfenv.core.problem import start
from perfenv.envs.feedback import Feedback
from perfenv.measure.simulation import Estimate
from perfenv.study.env_results import EnvResults
from perfenv.study.manifest import EnvEntry, Json
from perfenv.study.plan import Plan
from perfenv.study.scoring import Scorer, model_risk
from perfenv.study.variants import EnvVariant


def measure_start(variant: EnvVariant, plan: Plan) -> list[Estimate]:
    """Its risk in each phase that the runs reach. NaN where it has none."""
    reached = [phase for at, phase in variant.phases if at < plan.samples]
    budget = math.ceil(plan.scoring_budget(variant) / len(reached))
    try:
        with variant.opened(seed=0) as env:
            if not isinstance(env.action_space, gym.spaces.Box):
                return [_risk_of_first_policy(variant, env, plan.seed, budget)]
            theta = start_of(env)
        return [model_risk(phase, theta, plan.seed, budget) for phase in reached]
    except (Exception, SystemExit):  # for the runs to report
        return [Estimate(math.nan, math.nan)] * len(reached)


def _risk_of_first_policy(variant: EnvVariant, env: gym.Env, seed: int, budget: int) -> Estimate:
    """Discrete actions have no θ₀, so the start is the policy that a feedback agent begins with."""
    policies = Feedback(env)
    with Scorer(variant, [1], seed % 2**32, budget) as scorer:
        return scorer.simulate(0, start_of(policies), env, fork=policies.fork).loss


def stored_start(results: EnvResults, phases: slice) -> np.ndarray:
    """The start's risk and its standard error, with a row for each of `phases`.

    Raises:
        ValueError: If the folder does not store it, and it cannot be recovered.
    """
    env = results.env
    if "start_risks" in env:
        return np.array(env["start_risks"])[phases]
    if "start" in env:
        return np.array([[risk, 0.0] for risk in env["start"]["risks"]])[phases]
    found = np.array(_of_built_in(env) or _of_runs_at_start(results))[phases]
    if np.isnan(found).any():
        raise ValueError(
            f"the start of {results.title} was not measured, by an earlier release or for a "
            "single run: repeat the command that began the study, with at least two runs. After "
            "an upgrade that repeats every run, since the code has changed"
        )
    return found


def _of_built_in(env: EnvEntry) -> list[Estimate]:
    """Rebuilt from its stored fields, if that gives the stored risk of the optimum."""

    def value(stored: Json) -> Json:
        if isinstance(stored, list):
            return tuple(map(value, stored))
        return float(stored) if stored in ("inf", "-inf") else stored

    with contextlib.suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
        cls, fields = (
            getattr(problems, env["settings"]["problem"].split()[0]),
            env["settings"]["fields"],
        )
        given = {own.name for own in dataclasses.fields(cls) if own.init} & set(fields)
        problem = cls(**{name: value(fields[name]) for name in given})
        risk, optimum = Truth(problem).risk, Truth(problem).optimum
        stored = env["references"]["optimum"] if len(env["phases"]) == 1 else math.nan
        if risk and optimum is not None and math.isclose(risk(optimum), stored):
            return [Estimate(float(risk(start(problem))), 0.0)]
    return []


def _of_runs_at_start(results: EnvResults) -> list[Estimate]:
    """In each phase, the last score of a recommendation that is the start."""
    env, thetas = results.env, results.recommendations
    rows = thetas.merge(results.rows, on=["agent", "seed", "samples"])
    theta0 = np.ravel(env["settings"].get("fields", {}).get("theta0", [])).tolist()
    keeping = [
        entry["agent"]
        for entry in results.entries
        if entry["settings"]["agent"].split()[0] == "Keep" and not entry["settings"]["settings"]
    ]
    at_start = [own == theta0 for own in rows.filter(like="theta_").to_numpy().tolist()]
    rows = rows[(rows.agent.isin(keeping) | np.array(at_start, bool)) & rows.risk.notna()]
    phase = np.searchsorted([own["at"] for own in env["phases"]], rows.samples) - 1
    last = rows.assign(phase=phase).sort_values(["samples", "risk"]).groupby("phase").last()
    figures = last.reindex(range(len(env["phases"])))[["risk", "risk_se"]]
    return [Estimate(*row) for row in figures.to_numpy(float)]
