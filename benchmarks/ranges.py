"""How often each kind of range holds the truth, and how often one of two equal agents wins.

Each agent of ours gets a pool of short runs on each small built-in that suits it: two on each of
the env's seeds, which differ in the agent's seed. Studies are drawn from the pool with replacement,
and the truth is the pool's own median, or for Student's t its mean.
"""

import argparse
import dataclasses
import itertools
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from seeds import SMALL_BUILT_INS

import agents
import perfenv
from perfenv.study.agent_specs.model import ModelSpec
from perfenv.study.plan import make_plan
from perfenv.study.report.tables import markdown
from perfenv.study.statistics import interval, is_beaten

SEEDS, STUDIES = (5, 10), 4000
SAMPLES = 10_000
PERIODS = 200  # on Retail-v0, where a sample is a day
RIVAL = "dfo-plus"
WINNER = "A winner between equal agents"


@dataclasses.dataclass(frozen=True)
class Unscored(perfenv.problems.Pricing):
    """Its risk must be simulated."""

    risk = risk_gradient = optimum = stable_point = None


class Twin(ModelSpec):
    """The same agent on the same chain, with another seed of its own."""

    def learn(self, env, samples, seeds, recorder):
        super().learn(env, samples, (seeds[0], (seeds[1] + 1) % 2**32), recorder)


def pool_of(runs):
    """Each score as an array of env seeds × twins, or None if a run has no score."""
    variant, agent = runs[0].variant, runs[0].agent
    simulated = isinstance(variant.problem, Unscored)
    exact = (perfenv.problems.Pricing() if simulated else variant.truth).risk
    # Scoring by simulation costs more than a run, so only one agent's metrics are measured.
    budget = None if simulated else 2000 * (agent.label == RIVAL)
    twins = agent, Twin(agent.label, agent.maker, agent.settings)
    rows = []
    for run, twin in itertools.product(runs, twins):
        record = dataclasses.replace(run, agent=twin, score_samples=budget).perform()
        if record["status"] != "ok" or record["unscored"]:
            return None
        early, final = (exact(np.array(record["thetas"][index])) for index in (-6, -1))
        rows.append(
            {
                "exact": final,
                "risk": record["risk"][-1] if simulated else final,
                "error": record["risk_se"][-1] if simulated else 0.0,
                "early risk": early,
                "loss paid": record["mean_loss"][-1],
                "metric": next(iter(record["metrics"].values()), [np.nan])[-1],
            }
        )
    return {name: own.to_numpy().reshape(-1, 2) for name, own in pd.DataFrame(rows).items()}


def held(drawn, truth, errors=0.0):
    figures = interval(pd.DataFrame(drawn), errors)
    return np.mean((figures.low <= truth) & (truth <= figures.high))


def measure(pool, rival, seeds):
    """The share of studies in which each range holds, and in which a twin wins."""
    rng = np.random.default_rng(seeds)
    chain = rng.integers(len(pool["risk"]), size=(STUDIES, seeds))
    twin = rng.integers(2, size=chain.shape)
    risks, errors = pool["risk"][chain, twin], pool["error"][chain, twin]
    others = pool["risk"][chain, 1 - twin], pool["error"][chain, 1 - twin]
    wins = is_beaten(risks, others[0], errors, others[1])
    shares = {WINNER: np.mean(wins | is_beaten(others[0], risks, others[1], errors))}
    if pool["error"].any():
        return shares | {"Simulated risk": held(risks, np.median(pool["exact"]), errors)}
    kinds = {
        "Final risk and excess": pool["risk"],
        "A curve's band, at a third of the budget": pool["early risk"],
        "Regret and loss paid": pool["loss paid"],
        "A metric": pool["metric"],
        f"The difference to {RIVAL}": pool["risk"] - rival["risk"] if rival else np.nan,
    }
    for kind, values in kinds.items():
        if not np.isnan(values).any():
            shares[kind] = held(values[chain, twin], np.median(values))
    margins = stats.t.ppf(0.975, seeds - 1) * stats.sem(risks, axis=1)
    misses = abs(risks.mean(axis=1) - pool["risk"].mean())
    is_held = (misses <= margins) | np.isclose(risks.mean(axis=1), pool["risk"].mean(), atol=0)
    return shares | {"Student's t for the mean risk (not used)": np.mean(is_held)}


def measure_env(env, names, pool_size):
    warnings.simplefilter("ignore", RuntimeWarning)  # an infinite risk has no spread
    settings = {"envs": env, "agents": names, "tune_seeds": pool_size // 2, "skip_unsuitable": True}
    settings["samples"] = PERIODS if "Retail" in str(env) else SAMPLES
    plan, started = make_plan(settings, Path()), time.process_time()
    # As in tuning, only the last checkpoint is scored.
    pools = {own[1].label: pool_of(plan.runs(*own, tuning=True)) for own in plan.pairings}
    title = plan.pairings[0][0].title
    print(f"{title}: {time.process_time() - started:.0f} s", flush=True)
    for name in (name for name, pool in pools.items() if pool is None):
        print(f"  {name} has a run with no score, so a study would give it no figure")
    return [
        (title, name, seeds, kind, share)
        for name, pool in pools.items()
        for seeds in (SEEDS if pool else ())
        for kind, share in measure(pool, pools[RIVAL] if name != RIVAL else None, seeds).items()
    ]


def summary(table):
    """For each kind, its mean and its worst over the pairings."""
    rows = []
    for kind, own in table.groupby("kind", sort=False):
        row = {"Measured": kind, "Pairings": len(own) // len(SEEDS)}
        for seeds, shares in own.groupby("seeds").share:
            worst = shares.max() if kind == WINNER else shares.min()
            row |= {f"{seeds} seeds": f"{shares.mean():.1%}", f"Worst of {seeds}": f"{worst:.1%}"}
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three agents on two envs")
    parser.add_argument("--pool", type=int, default=40, help="runs of each agent on each env")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one to a core")
    parser.add_argument("--csv", help="a file for each pairing's figures")
    options = parser.parse_args()
    few = [RIVAL, "auto", "keep"]
    envs = ["perfenv/Pricing-v0", "perfenv/Queue-v0"] if options.quick else SMALL_BUILT_INS
    studies = [(env, few if options.quick else list(agents.STUDY_NAMES)) for env in envs]
    jobs = (joblib.delayed(measure_env)(*own, options.pool) for own in [*studies, (Unscored, few)])
    rows = [row for own in joblib.Parallel(options.jobs)(jobs) for row in own]
    table = pd.DataFrame(rows, columns=["env", "agent", "seeds", "kind", "share"])
    if options.csv:
        table.to_csv(options.csv, index=False)
    print(markdown(summary(table)))
