"""Guided on random gamed networks. Its defaults were chosen on other draws of the same family.

python benchmarks/gamed_networks.py [--networks N] [--quick] [--jobs N] [--cache FOLDER] [--fresh]

Each seed draws a table, a network and a reaction (networks.py), and has 10^5 samples. Retraining is
the best of a grid of `sgd-gd` and of Adam, on that very network. The gap is from there to descent
through the true response. Runs are kept in --cache: after changing Guided, give --fresh.
"""

import argparse

import joblib
import networks
import numpy as np
import pandas as pd
from networks import SIGHTS
from seeds import shown

import agents

FIRST_SEED, GAINS, RATES = 1000, (15, 50, 150, 500), (0.003, 0.02)


def retrained(seed, samples, gain):
    return networks.learnt(agents.GreedySGD, networks.drawn(seed), samples, seed, gain=gain)


def retrained_by_adam(seed, samples, rate):
    return networks.retrain_by_adam(networks.drawn(seed), samples, seed, rate)


def descended(seed, samples):
    return networks.true_descent(networks.drawn(seed), samples // 25, seed)


def guided(seed, samples, sight):
    return networks.learnt(agents.Guided, networks.drawn(seed, sight), samples, seed)


def risks(seed, samples, memory):
    problem = networks.drawn(seed)
    return {
        "start": problem.risk(np.array(problem.theta0)),
        **{f"sgd-gd {gain}": memory.cache(retrained)(seed, samples, gain) for gain in GAINS},
        **{f"Adam {rate}": memory.cache(retrained_by_adam)(seed, samples, rate) for rate in RATES},
        "true descent": memory.cache(descended)(seed, samples),
        **{sight: memory.cache(guided)(seed, samples, sight) for sight in SIGHTS},
    }


def report(table):
    print(table.to_string(float_format="{:.4g}".format))
    grid = table.filter(regex="sgd-gd|Adam")
    best = grid.min(axis=1)
    for name, retraining in ("sgd-gd", grid.filter(like="sgd").min(axis=1)), ("of all", best):
        gap = (retraining - table["true descent"]).loc[lambda gap: gap > 0]
        print(f"\nAgainst the best {name}, which leaves a gap on {len(gap)} networks:")
        for sight in SIGHTS[:2]:
            closed = (100 * (retraining - table[sight]) / gap).dropna()
            print(f"{sight}: closes {median(closed)}% of it; 80% on {sum(closed >= 80)}", end="")
            print(f"; at worst {closed.min():.0f}%")
        over = table.useless / retraining
        print(f"useless: {median(over)} times its risk; within 1.1 on {sum(over <= 1.1)}", end="")
        print(f"; at worst {over.max():.2f}")
    over = grid.div(best, axis=0)
    fixed = over.median().idxmin()
    print(f"\nThe best one setting, {fixed}, has {median(over[fixed])} times the best's risk.")
    lost = table[list(SIGHTS)].gt(table.start, axis=0).to_numpy().sum()
    print(f"\nRuns of guided that diverged, or ended above their start: {lost}")


def median(values):
    return shown(pd.DataFrame([values]))[0] if len(values) else "nan"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=12)
    parser.add_argument("--quick", action="store_true", help="one network, and 2,000 samples")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--cache", default="runs/gamed_networks")
    parser.add_argument("--fresh", action="store_true", help="forget the runs of guided")
    options = parser.parse_args()
    memory = joblib.Memory(options.cache, verbose=0)
    if options.fresh:
        memory.cache(guided).clear(warn=False)
    count, samples = (1, 2000) if options.quick else (options.networks, 100_000)
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    jobs = (joblib.delayed(risks)(seed, samples, memory) for seed in seeds)
    report(pd.DataFrame(joblib.Parallel(options.jobs)(jobs), seeds))
