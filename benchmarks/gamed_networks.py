"""Guided on random gamed networks that had no say in its defaults.

python benchmarks/gamed_networks.py [--networks N] [--quick] [--jobs N] [--cache FOLDER] [--fresh]

Each seed draws a table, a network and a reaction (networks.py), and has 10^5 samples. Retraining is
the best of a grid of `sgd-gd` on that very network. The gap is from there to descent through the
true response. Runs are kept in --cache: after changing Guided, give --fresh.
"""

import argparse

import joblib
import networks
import numpy as np
import pandas as pd
from networks import SIGHTS
from seeds import shown

import agents

FIRST_SEED, GAINS = 1000, (15, 50, 150, 500)


def retrained(seed, samples, gain):
    return networks.learnt(agents.GreedySGD, networks.drawn(seed), samples, seed, gain=gain)


def descended(seed, samples):
    return networks.true_descent(networks.drawn(seed), samples // 25, seed)


def guided(seed, samples, sight):
    return networks.learnt(agents.Guided, networks.drawn(seed, sight), samples, seed)


def risks(seed, samples, memory):
    problem = networks.drawn(seed)
    by_gain = {gain: memory.cache(retrained)(seed, samples, gain) for gain in GAINS}
    return {
        "start": problem.risk(np.array(problem.theta0)),
        "gain": min(by_gain, key=by_gain.get),
        "retraining": min(by_gain.values()),
        "true descent": memory.cache(descended)(seed, samples),
        **{sight: memory.cache(guided)(seed, samples, sight) for sight in SIGHTS},
    }


def report(table):
    print(table.to_string(float_format="{:.4g}".format), end="\n\n")
    gap, over = table.retraining - table["true descent"], table.useless / table.retraining
    for sight in SIGHTS[:2]:
        closed = 100 * (table.retraining - table[sight]) / gap
        print(f"{sight}: closes {shown(pd.DataFrame([closed]))[0]}% of the gap;", end=" ")
        print(f"80% on {(closed >= 80).sum()} of {len(table)}; at worst {closed.min():.0f}%")
    print(f"useless: {shown(pd.DataFrame([over]))[0]} times retraining's risk;", end=" ")
    print(f"within 1.1 on {(over <= 1.1).sum()} of {len(table)}; at worst {over.max():.2f}")
    lost = table[list(SIGHTS)].gt(table.start, axis=0).sum(axis=None)
    print(f"Runs of guided that diverged, or ended above their start: {np.sum(lost)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=20)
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
