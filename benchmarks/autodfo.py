"""AutoDFO against its targets, with one set of defaults. Each figure is over 20 seeds.

python benchmarks/autodfo.py [PART ...] [--agents NAMES] [--credit-table PATH] [--quick] [--jobs N]
"""

import argparse

import family
import gymnasium as gym
import numpy as np
from seeds import SEED_OPTIONS, over_seeds, shown

import agents
import perfenv
from perfenv import problems
from perfenv.envs.stepping import hold

BUILT_INS = "Quartic Pricing Regression GaussianMean Parking Credit RideShare Promotion"
# The excess of DFO(λ) at 10^6 samples with the best constants of a grid, and our deadline for it.
TARGETS = {"Quartic": (0.0044, 10**5), "Pricing": (0.076, 2 * 10**4), "Regression": (0.36, 10**5)}
TUNED_DFO = {
    "Quartic": {"forgetting": 0.25, "eta0": 0.001, "delta0": 2.5},
    "Pricing": {"forgetting": 0.5, "eta0": 0.05, "delta0": 29},
    "Regression": {"forgetting": 0.5, "eta0": 0.014, "delta0": 19},
}


def one_run(seed, problem, best, samples, name="auto", settings=None):
    """The excess, the loss paid above the optimum, and the deployments."""
    env = perfenv.PerformativeEnv(problem)
    agent = agents.STUDY_NAMES[name][0].for_env(env, seed=seed, **settings or {})
    result = perfenv.run(agent, env, samples, seed=seed)
    return problem.risk(result.theta) - best, result.mean_loss[-1] - best, result.deployments[-1]


def measure(problem, *arguments):
    return over_seeds(one_run, problem, problem.risk(problem.optimum), *arguments)


def paper():
    for name, (target, deadline) in TARGETS.items():
        problem = getattr(problems, name)()
        print(f"{name}: target {target}. Excess | loss paid above the optimum | deployments")
        print(f"auto at {deadline:,}", *shown(measure(problem, deadline)), sep=" | ")
        if "dfo" in options.agents.split(","):
            tuned = measure(problem, 10**6, "dfo", TUNED_DFO[name])
            print("tuned dfo at 10^6", *shown(tuned), sep=" | ")


def built_ins():
    print("At 10^6 samples: excess | loss paid above the optimum | deployments | the most of them")
    for env in BUILT_INS.split():
        for name in options.agents.split(","):
            figures = measure(getattr(problems, env)(), 10**6, name)
            print(env, name, *shown(figures), int(figures.iloc[2].max()), sep=" | ")


def further():
    print("The share of the starting excess left at 2×10^5 samples: mean | worst seed")
    for part in ("TUNING", "HELD_OUT"):
        for name, problem in getattr(family, part).items():
            start = problem.risk(problem.theta0) - problem.risk(problem.optimum)
            shares = measure(problem, 2 * 10**5).iloc[0] / start
            print(part, name, f"{shares.mean():.2%}", f"{shares.max():.2%}", sep=" | ")


def in_other_units(seed, shift, scale, unit):
    env = gym.make("perfenv/Pricing-v0")
    env.reset(seed=seed)
    problem, units = env.unwrapped.problem, np.array([unit, 1, 1, 1, 1])
    space = gym.spaces.Box(-30.0 * units, 30.0 * units, dtype=float)
    agent = agents.AutoDFO(space, units * problem.theta0, seed=seed)
    while steps := min(agent.hold, 2 * 10**4 - agent.samples):
        agent.tell_many(-(shift + scale * hold(env, agent.ask() / units, steps)[0]))
    return [problem.risk(agent.theta / units) - problem.risk(problem.optimum)]


def units():
    for change in [(0, 1, 1), (1e6, 1, 1), (0, 1e6, 1), (0, 1e-6, 1), (0, 1, 1000)]:
        print(
            f"Pricing at 2×10^4 with shift, scale and unit {change}:",
            *shown(over_seeds(in_other_units, *change)),
        )


def credit(path):
    gamed = ["PAY_0", "PAY_2", "BILL_AMT1", "PAY_AMT1"]
    problem = problems.Credit(
        data=path,
        label="default payment next month",
        features=[*gamed, "LIMIT_BAL", "AGE"],
        strategic=gamed,
    )
    risks = measure(problem, 3 * 10**6).iloc[:1] + problem.risk(problem.optimum)
    print(
        f"Credit table: risk {shown(risks)[0]}, at worst {risks.max(axis=None):.6f}; "
        f"stable point {problem.risk(problem.stable_point):.6f}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, built_ins, further, units)}
    parser = argparse.ArgumentParser(description=__doc__, parents=[SEED_OPTIONS])
    parser.add_argument("parts", nargs="*", default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument("--credit-table", help="UCI's Default of Credit Card Clients, as CSV")
    parser.add_argument("--agents", default="auto,dfo,spsa,cma", help="those to compare")
    options = parser.parse_args()
    for name in options.parts:
        parts[name]()
    if options.credit_table:
        credit(options.credit_table)
