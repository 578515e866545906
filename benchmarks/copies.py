"""One learner on 16 copies of an env, beside one copy with as many samples.

python benchmarks/copies.py [--quick] [--seeds 20] [--jobs 2]
"""

import gymnasium as gym
import numpy as np
import pandas as pd
from seeds import SEED_OPTIONS, SMALL_BUILT_INS, over_seeds, shown

import agents
import perfenv

COPIES = 16
AGENTS = {
    "dfo": agents.DFOLambda,
    "dfo-plus": agents.DFOPlus,
    "spsa": agents.SPSA,
    "cma": agents.CMA,
}


def excesses(seed, name, copies, samples):
    env = gym.make(name) if copies == 1 else gym.make_vec(name, copies)
    problem = env.unwrapped.problem
    best = problem.risk(problem.optimum)
    results = (
        perfenv.run(cls.for_env(env, seed=seed), env, samples, seed=seed) for cls in AGENTS.values()
    )
    return [problem.risk(result.theta) - best for result in results]


def main():
    steps = 1000 if SEED_OPTIONS.parse_args().quick else 10_000
    print("Median excess on Pricing-v0 after 1,000 steps")
    table = {
        f"{copies} copies": shown(over_seeds(excesses, "perfenv/Pricing-v0", copies, 1000 * copies))
        for copies in (1, COPIES)
    }
    print(pd.DataFrame(table, index=list(AGENTS)).to_string(), flush=True)

    print(f"\nMedian excess of {COPIES} copies for {steps:,} steps, over that of one copy")
    print(f"| Env | {' | '.join(AGENTS)} |")
    ratios = []
    for name in SMALL_BUILT_INS:
        one, many = (
            over_seeds(excesses, name, copies, COPIES * steps).median(axis=1)
            for copies in (1, COPIES)
        )
        ratios.append(many / one)
        print_row(name, ratios[-1])
    print_row("Geometric mean", np.exp(np.log(ratios).mean(axis=0)))


def print_row(label, figures):
    print(f"| {label} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
