"""WideRegression-v0: the excess at its defaults, the samples needed as d and k grow, and the cost.

The targets for `guided`: an excess under 0.05 after 2×10^5 samples, and a sample that costs at most
twice the problem's own step and gradient. Each seed draws its own problem. `guided` runs at its
defaults. The others also run "tuned": at the best point of a grid, on a problem of another seed.
`ppo` is tuned at d = 1,000 alone, and for want of time has far fewer samples: see BUDGETS.

Each run is kept in --cache, and is not repeated. After changing an agent, give it --fresh.
"""

import argparse
import itertools
import json
import math
import shutil
import sys
import time
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from seeds import shown

import agents
import perfenv
from perfenv.core.files import write_atomically

ID = "perfenv/WideRegression-v0"
D, K, SAMPLES = 1000, 5, 200_000
SIZES, DIRECTIONS = (100, 300, D, 3000, 10_000), (1, K, 20, 50, 200)
LEVELS, COST_TARGET = (0.05, 0.5), 2
FIRST_SEED, TUNING_SEED, PPO_SEEDS = 1000, 99, 3
# The most samples at each of SIZES. A sample's time grows with d, and is far longer for ppo.
BUDGETS = {
    "guided": (1_000_000,) * 4 + (1_500_000,),
    "dfo-plus": (2_000_000, 1_000_000, SAMPLES, 100_000, 50_000),
    "sgd-gd": (SAMPLES, SAMPLES, SAMPLES, 100_000, 50_000),
    "ppo": (5000, 5000, 100_000, 2000, 1000),
}
GRIDS = {
    "dfo-plus": {"radius": (0.15, 0.3), "gain": (0.03, 0.1, 0.3, 1)},
    "sgd-gd": {"gain": (0.5, 1, 2, 4, 10)},
    "ppo": {"exploration": (0.01, 0.02), "peak_learning_rate": (1e-5, 1e-4)},
}
PPO_TUNING = D, 10_000  # the one size and the budget at which ppo is tuned
STAY = 1.2  # a run ends once it has been under both levels from n samples to this many times n


def agent_for(name, env, seed, **settings):
    return agents.STUDY_NAMES[name][0].for_env(env, seed=seed, **settings)


def learn(name, fields, samples, seed, settings):
    """The checkpoints of one run, and the excess at each."""
    if name == "ppo":  # a policy has no one θ, so a study scores it by simulation
        entries = {"id": ID, "fields": fields}, [{"name": name, "settings": settings}]
        options = {"seeds": 1, "seed": seed, "jobs": 1, "score_samples": 4000, "progress": False}
        rows = perfenv.compare(*entries, samples=samples, **options).frame
        if (last := rows.iloc[-1]).status == "diverged":
            return [samples], [math.inf]
        if math.isnan(last.excess_risk):
            raise RuntimeError(f"ppo has no score on {fields}: {last.status} {last.error}")
        rows = rows.dropna(subset="excess_risk")
        return rows.samples.tolist(), rows.excess_risk.tolist()
    env, marks, excesses = gym.make(ID, **fields), [], []
    problem = env.unwrapped.problem
    best, least = problem.risk(problem.optimum), SAMPLES * (problem.features == D)

    def goes_on(result):
        marks.append(int(result.samples[-1]))
        excesses.append(problem.risk(result.theta) - best)
        return marks[-1] < max(least, STAY * needed((marks, excesses), min(LEVELS)))

    agent, every = agent_for(name, env, seed, **settings), min(5 * problem.features, 10_000)
    perfenv.run(agent, env, samples, seed=seed, callback=goes_on, every=every)
    return marks, excesses


def needed(curve, level):
    """The first checkpoint from which the excess stays under `level`. Infinite if there is none."""
    backwards = zip(*map(reversed, curve), strict=True)
    under = itertools.takewhile(lambda point: point[1] < level, backwards)
    return min((mark for mark, _ in under), default=math.inf)


class Runs:
    def __init__(self, options):
        self.folder, self.seeds, self.quick = options.cache, options.seeds, options.quick

    def budget(self, name, d):
        return 2000 if self.quick else BUDGETS[name][SIZES.index(d)]

    def curve(self, name, d, k, samples, seed, settings):
        k = k if name == "guided" else K  # no other reads the exposure, and nothing else has k
        key = {"d": d, "k": k, "samples": samples, "seed": seed} | settings
        path = self.folder / name / (",".join(f"{a}={b}" for a, b in key.items()) + ".json")
        if not path.exists():
            fields = {"features": d, "directions": k, "population_seed": seed}
            curve = learn(name, fields, samples, seed, settings)
            write_atomically(path, json.dumps(curve))
        return json.loads(path.read_text())

    def tuned(self, name, d):
        grid = GRIDS.get(name, {})
        points = [dict(zip(grid, own, strict=True)) for own in itertools.product(*grid.values())]
        if self.quick or not grid:
            return points[0]
        d, samples = PPO_TUNING if name == "ppo" else (d, self.budget(name, d))
        return min(points, key=lambda own: self.curve(name, d, K, samples, TUNING_SEED, own)[1][-1])

    def curves(self, name, d, k, settings):
        count = min(self.seeds, PPO_SEEDS) if name == "ppo" else self.seeds
        seeds = range(FIRST_SEED, FIRST_SEED + count)
        return [self.curve(name, d, k, self.budget(name, d), seed, settings) for seed in seeds]


def median(values):
    """With its range, or where there are too few seeds for one, with the lowest and the highest."""
    if min(values) == math.inf:
        return "diverged"
    if len(values) > PPO_SEEDS:
        return shown(pd.DataFrame([values]))[0]
    return f"{np.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(title, *cells):
    print(f"\n{title}")
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def at_the_defaults(runs, names):
    print_head("At the problem's defaults", "Agent", "Settings", "Samples", "Excess")
    met = True
    for name in names:
        tuned, samples = runs.tuned(name, D), min(SAMPLES, runs.budget(name, D))
        for settings in [{}, tuned] if tuned and name != "ppo" else [tuned]:
            ends = [np.interp(samples, *curve) for curve in runs.curves(name, D, K, settings)]
            chosen = ", ".join(f"{key} {value}" for key, value in settings.items())
            print_row(f"`{name}`", chosen or "defaults", f"{samples:,}", median(ends))
            met &= name != "guided" or np.median(ends) < min(LEVELS)
    return met


def growth(runs, names, sizes):
    title = "The samples until the excess stays under a level, tuned"
    print_head(title, "d", "k", "Agent", *map(str, LEVELS), "Last excess")
    for (d, k), name in itertools.product(sizes, names):
        if k == K or name == "guided":
            curves, cells = runs.curves(name, d, k, runs.tuned(name, d)), []
            for level in LEVELS:
                counts = [needed(curve, level) for curve in curves]
                short = f"not within {runs.budget(name, d):,}"
                cells.append(median(counts) if np.median(counts) < math.inf else short)
            print_row(f"{d:,}", str(k), f"`{name}`", *cells, median([c[1][-1] for c in curves]))


def seconds(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def cost_ratios(env, samples):
    """The time of `guided` over that of the step and the gradient: under `run`, and in a loop."""
    problem, guided = env.unwrapped.problem, agent_for("guided", env, 0)
    theta, keep = np.array(problem.theta0), agents.Keep.for_env(env)
    env.reset(seed=0)
    rows = np.array([env.step(theta)[0] for _ in range(20)])

    def own_compiled():
        perfenv.run(keep, env, samples)
        for _ in range(samples // len(rows)):
            guided.oracle.gradient(theta, rows)

    def own_loop():
        for _ in range(samples):
            problem.loss_gradient(theta, env.step(theta)[0])

    def guided_loop():
        for _ in range(samples):
            sample, reward, *_ = env.step(guided.ask())
            guided.tell(reward, sample)

    return (
        seconds(perfenv.run, guided, env, samples) / seconds(own_compiled),
        seconds(guided_loop) / seconds(own_loop),
    )


def peak_bytes(d, k, samples):
    tracemalloc.start()
    env = gym.make(ID, features=d, directions=k)
    perfenv.run(agent_for("guided", env, 0), env, samples, seed=0, every=samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def cost(sizes, samples):
    title = "A sample of `guided` over the problem's own step and gradient, and the peak memory"
    print_head(title, "d", "k", "Under `run`", "In a loop", "MB", "Floats for each of d·k")
    cost_ratios(gym.make(ID), 200)  # which compiles
    met = True
    for d, k in sizes:
        env = gym.make(ID, features=d, directions=k)
        ratios = np.median([cost_ratios(env, samples) for _ in range(3)], axis=0)
        peak = peak_bytes(d, k, samples)
        figures = *(f"{ratio:.2f}" for ratio in ratios), f"{peak / 1e6:.1f}"
        print_row(f"{d:,}", str(k), *figures, f"{peak / (8 * d * k):.0f}")
        met &= ratios.max() <= COST_TARGET
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["defaults", "growth", "cost"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--agents", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--features", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--seeds", type=int, default=10, help=f"ppo gets at most {PPO_SEEDS}")
    parser.add_argument("--cache", type=Path, default=Path("runs/wide_regression"))
    parser.add_argument("--fresh", action="store_true", help="forget the runs of these agents")
    parser.add_argument("--quick", action="store_true", help="one short run each, and no verdict")
    options = parser.parse_args()
    sizes = [(d, K) for d in options.features]
    sizes += [(D, k) for k in DIRECTIONS if k != K and D in options.features]
    if options.quick:
        options.seeds, options.cache, sizes = 1, options.cache / "quick", [(D, K), (D, 20)]
    if options.fresh or options.quick:
        for name in options.agents:
            shutil.rmtree(options.cache / name, ignore_errors=True)
    runs, met = Runs(options), []
    if "defaults" in options.parts:
        met.append(at_the_defaults(runs, options.agents))
    if "growth" in options.parts:
        growth(runs, options.agents, sizes)
    if "guided" in options.agents and "cost" in options.parts:
        met.append(cost(sizes, 1000 if options.quick else 5000))
    if options.quick or "guided" not in options.agents or not met:
        return 0
    print(f"\nThe targets that were measured are {'met' if all(met) else 'MISSED'}.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
