"""What a table under `Simplex` costs `dfo-plus` on Gridworld-v0, and the risk that it reaches.

The target: on the 8 × 8 grid, a sample takes at most 4 times as long as with `keep`.
"""

import argparse
import sys
import time

import gymnasium as gym
import numpy as np

import agents
import perfenv

TARGET = 4
SIZES = (3, 8)
RIVALS = (agents.Keep, agents.DFOPlus)


def timed(cls, env, samples, seed, engine):
    """The microseconds of CPU for each sample, and the final θ."""
    agent = cls.for_env(env, seed=seed)
    began = time.process_time()
    theta = perfenv.run(agent, env, samples, seed=seed, engine=engine).theta
    return 1e6 * (time.process_time() - began) / samples, theta


def compare(env, samples, seeds, engine):
    """Each seed's ratio of the two times, and the risk that `dfo-plus` reached on it."""
    for cls in RIVALS:
        timed(cls, env, 100, 0, engine)  # which compiles
    runs = [[timed(cls, env, samples, seed, engine) for cls in RIVALS] for seed in range(seeds)]
    times = np.array([[cost for cost, _ in pair] for pair in runs])
    ratios, (keep, plus) = times[:, 1] / times[:, 0], np.median(times, axis=0)
    print(
        f"  {engine} engine, {samples:,} samples: keep {keep:.2f} µs, dfo-plus {plus:.2f} µs, "
        f"a ratio of {np.median(ratios):.2f} (at worst {ratios.max():.2f})"
    )
    return ratios, [env.unwrapped.problem.risk(pair[1][1]) for pair in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 seeds, and short runs")
    quick = parser.parse_args().quick
    seeds, samples = (3, 10**4) if quick else (10, 10**5)
    print(f"Medians over {seeds} seeds")
    worst = {}
    for size in SIZES:
        env = gym.make("perfenv/Gridworld-v0", size=size)
        problem = env.unwrapped.problem
        start, best = problem.risk(problem.theta0), problem.risk(problem.optimum)
        print(f"{size} × {size}: the risk is {start:.3f} at the start, and {best:.3f} at best")
        stepped = compare(env, samples // 10, seeds, "step")[0]
        compiled, risks = compare(env, samples, seeds, "compiled")
        low, median, high = np.quantile(risks, [0, 0.5, 1])
        print(f"  dfo-plus ends at {median:.3f} ({low:.3f} to {high:.3f})", flush=True)
        worst[size] = max(np.median(stepped), np.median(compiled))
    met = worst[8] <= TARGET
    print(f"The target, a ratio of at most {TARGET} on 8 × 8, is {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
