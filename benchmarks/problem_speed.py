"""What a step of each problem costs, against its own random draws; and big tables."""

import math
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from reference import nanoseconds, only_draws

import perfenv
from agents import DFOLambda
from perfenv import problems
from perfenv.compiled.loops import HoldingLoop
from perfenv.core import loading

EXAMPLES = Path(__file__).parents[1] / "examples"
Subscriptions = loading.load("subscriptions.py:Subscriptions", EXAMPLES)


DRAWS = {
    problems.Quartic: {"normals": 1},
    problems.Pricing: {"normals": 5},
    problems.Regression: {"normals": 6},
    problems.GaussianMean: {"normals": 1},
    problems.Parking: {"uniforms": 1},
    problems.Credit: {"uniforms": 1},
    problems.RideShare: {"poisson_means": (3.8, 3.0, 2.1)},
    problems.Promotion: {"uniforms": 1},
}


class Idle(problems.Quartic):
    """No work at all, so its cost is the loop's: a call by address, and keeping the sample."""

    def transition(self, state, theta, rng):
        return state

    def loss(self, theta, sample):
        return 0.0


@numba.njit
def exp_then_log(samples):
    x = 0.5
    for _ in range(samples):
        x = math.log(1 + math.exp(-x))
    return x


def held(problem, theta=None):
    env = perfenv.PerformativeEnv(problem)
    env.reset(seed=0)
    env.step(problem.theta0 if theta is None else theta)
    holder = HoldingLoop(env.chain)

    def hold(samples):
        while samples:
            samples -= len(holder.hold(samples)[0])

    return hold


def stepped(problem):
    env, theta = perfenv.PerformativeEnv(problem), np.array(problem.theta0)
    env.reset(seed=0)

    def step(samples):
        for _ in range(samples):
            env.step(theta)

    return step


def built_ins():
    for cls, draws in DRAWS.items():
        problem = cls()
        cost = nanoseconds(
            {"step": (held(problem, problem.optimum), 10**6), "draws": (only_draws(**draws), 10**6)}
        )
        print(
            f"{cls.__name__:13} {cost['step']:4.0f} ns, "
            f"{cost['step'] / cost['draws']:4.1f}× its draws ({cost['draws']:.0f} ns)"
        )
    parts = {
        "the empty loop": (held(Idle()), 10**6),
        "one exp, then one log": (exp_then_log, 10**6),
    }
    for name, value in nanoseconds(parts).items():
        print(f"{name}: {value:.0f} ns")


def subscriptions():
    class InPython(Subscriptions):
        compiled = False

    def runner(problem):
        env = perfenv.PerformativeEnv(problem)
        agent = DFOLambda.for_env(env, seed=0)
        return lambda samples: perfenv.run(agent, env, samples, seed=0)

    cost = nanoseconds(
        {"python": (runner(InPython()), 20_000), "compiled": (runner(Subscriptions()), 10**6)}
    )
    print(f"Subscriptions: {cost['python'] / cost['compiled']:.0f}× as fast compiled")


def big_tables():
    rng, jobs = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10**4, 10**5, 10**6):
            table = pd.DataFrame(rng.standard_normal((rows, 6)).round(4), columns=list("abcdef"))
            table.assign(y=rng.integers(2, size=rows)).to_csv(
                path := Path(folder, "table.csv"), index=False
            )
            started = time.perf_counter()
            problem = problems.Credit(data=path, label="y")
            print(
                f"{rows:9,} rows load in "
                f"{(time.perf_counter() - started) / rows * 1e6:.1f} µs a row"
            )
            jobs["`step`", rows] = stepped(problem), 50_000
            jobs["a compiled step", rows] = held(problem), 10**6
    cost = nanoseconds(jobs)
    for (way, rows), value in sorted(cost.items()):
        print(f"{rows:9,} rows: {way} costs {value / cost[way, 10**4]:.2f}× that at 10,000")


if __name__ == "__main__":
    for part in (built_ins, subscriptions, big_tables):
        part()
