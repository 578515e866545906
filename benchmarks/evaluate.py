"""How often the 95% range of `perfenv.evaluate` holds the true risk.

On each small built-in it scores the start, the optimum, and where a short run of dfo-plus ends.
The hard cases are slow chains, and losses whose mean is far from normal. Each run has its own seed.
A refusal counts as a miss.
"""

import argparse
import dataclasses
import math
import re
import zlib

import gymnasium as gym
import joblib
import numpy as np
from seeds import SMALL_BUILT_INS

import agents
import perfenv
from perfenv.core.problem import start
from perfenv.problems import Parking, Pricing, Queue

BUDGETS = (100_000, 1000)
TRAINING = 10_000


@dataclasses.dataclass(frozen=True)
class Noise(perfenv.Problem):
    """A normal series z with the lag 1/`rate`. It declares `mixing_rate`, rightly or not."""

    rate: float = 1.0
    mixing_rate: float = 1.0
    theta0: tuple = (0.0,)
    bounds: tuple = (-1.0, 1.0)
    compiled = True

    def initial_state(self, rng):
        return np.array([3.0, 0.5])

    def transition(self, state, theta, rng):
        kept = 1 - self.rate
        z = kept * state[0] + math.sqrt(1 - kept**2) * rng.standard_normal()
        return np.array([z, 1 - rng.random()])


@dataclasses.dataclass(frozen=True)
class LogNormal(Noise):
    sigma: float = 2.0

    def loss(self, theta, sample):
        return math.exp(self.sigma * sample[0])

    def risk(self, theta):
        return math.exp(self.sigma**2 / 2)


@dataclasses.dataclass(frozen=True)
class Pareto(Noise):
    """Its variance is infinite up to an index of 2."""

    index: float = 1.5

    def loss(self, theta, sample):
        return sample[1] ** (-1 / self.index)

    def risk(self, theta):
        return self.index / (self.index - 1)


@dataclasses.dataclass(frozen=True)
class Rare(Noise):
    """One step in 500 loses 500."""

    noise: float = 1.0

    def loss(self, theta, sample):
        return self.noise * sample[0] + (500.0 if sample[1] < 0.002 else 0.0)

    def risk(self, theta):
        return 1.0


HARD = {
    "Pricing, lag 500": (Pricing(mixing_rate=0.002), [5.0] * 5),
    "Parking, lag 500": (Parking(mixing_rate=0.002), None),
    "Queue, 94% busy": (Queue(bounds=((2, 4), (7, 15))), [4.0, 5.6]),
    "Log-normal, σ = 2": (LogNormal(), None),
    "Log-normal, σ = 3": (LogNormal(sigma=3.0), None),
    "Log-normal, σ = 1.5, lag 100": (LogNormal(0.01, 0.01, sigma=1.5), None),
    "Log-normal, σ = 1, lag 100 declared as 2": (LogNormal(0.01, 0.5, sigma=1.0), None),
    "Pareto, index 1.5": (Pareto(), None),
    "Pareto, index 1.2": (Pareto(index=1.2), None),
    "A loss once in 500 steps": (Rare(noise=0.0), None),
    "A loss once in 500 steps, under noise": (Rare(), None),
}


def coverage(problem, theta, budget, runs, case):
    """The share of ranges that hold the risk, and of refusals, and the median samples taken."""
    env, risk, scores = perfenv.PerformativeEnv(problem), problem.risk(theta), []
    first_seed = zlib.crc32(case.encode())  # so that no two cases share their luck
    for seed in range(first_seed, first_seed + runs):
        try:
            scores.append(perfenv.evaluate(theta, env, budget, seed))
        except ValueError as error:
            if "had not settled" not in str(error):
                raise
    held = sum(score.interval[0] <= risk <= score.interval[1] for score in scores)
    return held / runs, 1 - len(scores) / runs, np.median([score.samples for score in scores])


def start_in_shape(problem):
    return start(problem).reshape(perfenv.PerformativeEnv(problem).action_space.shape)


def points(id):
    """The start, the optimum (or else the end of a long run), and the end of a short run."""
    problem = (env := gym.make(id)).unwrapped.problem
    agent = agents.DFOPlus.for_env(env, seed=0)
    recommended = perfenv.run(agent, env, TRAINING, seed=0).theta
    if (best := getattr(problem, "optimum", None)) is None:
        best = perfenv.run(agent, env, 30 * TRAINING).theta
    return problem, [start_in_shape(problem), best, recommended]


def row(name, problem, thetas, options):
    runs, cells = options.runs, [str(options.runs)]
    for budget in BUDGETS:
        jobs = (
            joblib.delayed(coverage)(problem, theta, budget, runs, f"{name} {index} {budget}")
            for index, theta in enumerate(thetas)
        )
        held, refused, taken = np.transpose(joblib.Parallel(options.jobs)(jobs))
        note = f", {refused.mean():.1%} refused" if refused.any() else ""
        each = f" ({', '.join(f'{100 * own:.0f}' for own in held)})" if len(held) > 1 else ""
        cells += [f"{100 * held.mean():.0f}{each}{note}", f"{taken.max():,.0f}"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="at each θ and budget")
    parser.add_argument("--quick", action="store_const", const=5, dest="runs", help="five runs")
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    heads = " | ".join(f"% held at {budget:,} | Samples taken" for budget in BUDGETS)
    print(f"| Env | Runs | {heads} |\n|---|--:|--:|--:|--:|--:|")
    for id in SMALL_BUILT_INS:
        if re.search(options.only, id):
            row(f"`{id.removeprefix('perfenv/')}`", *points(id), options)
    for name, (problem, theta) in HARD.items():
        if re.search(options.only, name):
            row(name, problem, [theta or start_in_shape(problem)], options)


if __name__ == "__main__":
    main()
