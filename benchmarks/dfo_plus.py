"""DFOPlus with one set of defaults. A figure is the share of the starting excess that is left.

python benchmarks/dfo_plus.py [PART ...] [--quick]
"""

import argparse
import dataclasses
import functools

import family
import numpy as np
from plain_envs import PLAIN_ENVS
from scipy.optimize import Bounds, minimize
from scipy.stats import gmean

import agents
import perfenv
from perfenv import problems

NAMES = ["Quartic", "Pricing", "Regression", "GaussianMean"]
NAMES += ["Parking", "Credit", "RideShare", "Promotion"]
SWITCHES = "baseline", "averaging", "adaptive", "per_coordinate"
WIDE_QUEUE = (2, 4), (7, 15)
# Apart from the seeds that the defaults were chosen on.
FIRST_SEED = 2000


@dataclasses.dataclass(frozen=True)
class Budget:
    seeds: range
    shortening: int


@dataclasses.dataclass(frozen=True)
class InOtherUnits(problems.Pricing):
    """Pricing with its loss shifted and scaled, and its first price in another unit."""

    shift: float = 0.0
    scale: float = 1.0
    unit: float = 1.0

    def transition(self, state, theta, rng):
        jitter = np.sqrt((2 - self.mixing_rate) / self.mixing_rate)
        for i in range(len(state)):
            mean = self.base_demand[i] - self.sensitivity * theta[i] / (1.0 if i else self.unit)
            state[i] += self.mixing_rate * (mean + jitter * rng.standard_normal() - state[i])
        return state

    def loss(self, theta, sample):
        revenue = 0.0
        for i in range(len(theta)):
            revenue += theta[i] / (1.0 if i else self.unit) * sample[i]
        return self.shift - self.scale * revenue

    def initial_state(self, rng):
        return problems.Pricing().initial_state(rng)


def final_thetas(budget, env, samples, agent=agents.DFOPlus, **settings):
    def final(seed):
        learner = agent.for_env(env, seed=seed, **settings)
        return perfenv.run(learner, env, samples // budget.shortening, seed=seed).theta

    return np.array([final(seed) for seed in budget.seeds])


def shares(risk, best, start, thetas):
    return np.array([risk(theta) - best for theta in thetas]) / (risk(np.array(start)) - best)


def left(budget, problem, samples, **settings):
    thetas = final_thetas(budget, perfenv.PerformativeEnv(problem), samples, **settings)
    return shares(problem.risk, problem.risk(problem.optimum), problem.theta0, thetas)


@functools.cache
def built_in(name):
    return getattr(problems, name)()


def show(label, *figures):
    print(label, *(f"{100 * figure:.2g}%" for figure in figures), sep=" | ", flush=True)


def show_built_ins(label, budget, samples, **settings):
    means = [left(budget, built_in(name), samples, **settings).mean() for name in NAMES]
    show(label, *means, gmean(means))


def built_ins(budget):
    print("Agent", *NAMES, "Geometric mean", sep=" | ")
    for samples in (10**4, 10**5, 10**6):
        show_built_ins(f"dfo-plus, {samples:,}", budget, samples)
    for name in ("dfo", "spsa"):
        show_built_ins(f"{name}, 100,000", budget, 10**5, agent=agents.STUDY_NAMES[name][0])
    show_built_ins("spsa, plain, 100,000", budget, 10**5, agent=agents.SPSA, robust=False)


def switches(budget):
    print("At 100,000 samples", *NAMES, "Geometric mean", "Queue", sep=" | ")
    rows = {f"only {name}": {other: other == name for other in SWITCHES} for name in SWITCHES}
    rows |= {f"all but {name}": {name: False} for name in SWITCHES}
    for label, chosen in {"none": dict.fromkeys(SWITCHES, False), **rows, "all": {}}.items():
        means = [left(budget, built_in(name), 10**5, **chosen).mean() for name in [*NAMES, "Queue"]]
        show(label, *means[:-1], gmean(means[:-1]), means[-1])


def queue(budget):
    print("Queue-v0 at 100,000 samples: the mean excess | the worst")
    for box, problem in (
        ("default", problems.Queue()),
        ("wide", problems.Queue(bounds=WIDE_QUEUE)),
    ):
        best = problem.risk(problem.optimum)
        for name in ("dfo", "dfo-plus", "spsa"):
            env, agent = perfenv.PerformativeEnv(problem), agents.STUDY_NAMES[name][0]
            excess = [
                problem.risk(theta) - best for theta in final_thetas(budget, env, 10**5, agent)
            ]
            print(f"{name}, {box} box | {np.mean(excess):.2g} | {max(excess):.2g}")


def units(budget):
    print("Pricing-v0 at 100,000 samples, changed | dfo-plus | dfo")
    plain = problems.Pricing()
    truth = plain.risk, plain.risk(plain.optimum), plain.theta0
    changes = [("shift", 0), ("shift", 1e6), ("scale", 1e6), ("scale", 1e-6)]
    for field, value in [*changes, ("unit", 1e6), ("unit", 1e-6)]:
        unit = np.array([value if field == "unit" else 1, 1, 1, 1, 1])
        box = {"theta0": unit * plain.theta0, "bounds": (-30 * unit, 30 * unit)}
        env = perfenv.PerformativeEnv(InOtherUnits(**box, **{field: float(value)}))
        ends = (final_thetas(budget, env, 10**5, cls) for cls in (agents.DFOPlus, agents.DFOLambda))
        show(f"{field} {value:g}", *(shares(*truth, thetas / unit).mean() for thetas in ends))
    open_box = problems.Pricing(bounds=(-np.inf, np.inf))
    show("open box", left(budget, open_box, 10**5).mean())


def bowls(budget):
    print("benchmarks/family.py at 1,000,000 samples: the mean | the worst")
    for part in ("TUNING", "HELD_OUT"):
        for name, problem in getattr(family, part).items():
            figures = left(budget, problem, 10**6)
            show(f"{part} {name}", figures.mean(), figures.max())


def plain(budget):
    print("Plain Gymnasium envs at 200,000 samples: the mean | the worst")
    for cls in PLAIN_ENVS:
        env = cls()
        start, space = agents.DFOPlus.for_env(env).theta, env.action_space
        box = Bounds(space.low.astype(float), space.high.astype(float))
        best = minimize(env.risk, np.maximum(start, 0.01), method="Powell", bounds=box, tol=1e-12)
        figures = shares(env.risk, best.fun, start, final_thetas(budget, env, 2 * 10**5))
        show(cls.__name__, figures.mean(), figures.max())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (built_ins, switches, queue, units, bowls, plain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument(
        "--quick", action="store_true", help="1 seed, not 20; a hundredth of the samples"
    )
    arguments = parser.parse_args()
    seeds, shortening = (1, 100) if arguments.quick else (20, 1)
    for name in arguments.parts:
        parts[name](Budget(range(FIRST_SEED, FIRST_SEED + seeds), shortening))
