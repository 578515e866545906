"""How often the overall ranges hold the truth, by the number of seeds.

Studies are drawn with replacement from a pool of runs, and the truth is the pool's own figure.
Whole seeds are drawn, so real runs keep whatever their envs share under one seed.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy import stats

import perfenv
from perfenv.study import aggregates
from perfenv.study.report.tables import markdown

SEEDS = (2, 3, 5, 10)
ENVS = ["Quartic", "Pricing", "Regression", "GaussianMean", "Parking", "RideShare"]
AGENTS = ["dfo", "dfo-plus", "spsa", "cma", "auto"]
POOL = 2000


def made_up(rng, envs):
    """For each kind of score, the pools of two agents. Envs differ in how hard they are."""

    def draw():
        return np.linspace(-1, 1, envs) + rng.normal(size=(2, POOL, envs)) + [[[0]], [[0.5]]]

    return {
        "Normal": 0.5 + 0.1 * draw(),
        "Skewed": 1 - np.exp(2 * draw() - 5),
        "Skewed, 15% lost": np.where(
            rng.random((2, POOL, envs)) < 0.15, -1, np.maximum(1 - np.exp(2 * draw() - 5), -1)
        ),
    }


def held(pools, seeds, studies, rng):
    """How often the range holds the IQM, the probability of improvement, and a profile's middle."""
    first, second = pools
    strata, middle = range(first.shape[1]), np.median(first)[None]
    chance = stats.mannwhitneyu(first, second).statistic.mean() / len(first) ** 2
    truths = stats.trim_mean(first, 0.25, axis=None), chance, np.mean(first > middle)
    hits = []
    for drawn in rng.integers(len(first), size=(studies, seeds)):
        figures = (
            aggregates.interquartile_mean(first[drawn], strata),
            aggregates.improvement(first[drawn], second[drawn], strata),
            aggregates.profile(first[drawn], strata, middle)[:, 0],
        )
        pairs = zip(figures, truths, strict=True)
        hits.append([low - 1e-12 <= truth <= high + 1e-12 for (_, low, high), truth in pairs])
    return np.mean(hits, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    studies, runs = (20, 10) if options.quick else (400, 60)
    envs = [f"perfenv/{name}-v0" for name in ENVS]
    study = perfenv.compare(envs, AGENTS, samples=1e4, seeds=runs, jobs=1)
    real, rng = study.score_dict(), np.random.default_rng(0)
    aggregates.RESAMPLES = 1000  # a fifth of the time, and much the same ends

    cases = [(k, pools) for count in (2, 10) for k, pools in made_up(rng, count).items()]
    for first, second in itertools.pairwise([*AGENTS, AGENTS[0]]):
        cases.append((f"{first}, against {second}", (real[first], real[second])))
    rows = []
    for name, pools in cases:
        shares = {n: held(pools, n, studies, rng) for n in SEEDS}
        cells = {f"{n} seeds": ", ".join(f"{100 * x:.0f}" for x in shares[n]) for n in SEEDS}
        rows.append({"Name": name, "Envs": pools[0].shape[1], **cells})
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
