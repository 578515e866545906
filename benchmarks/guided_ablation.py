"""What each rule of `guided` gains, as the table of docs/ablation.md.

python benchmarks/guided_ablation.py [--seeds N] [--quick]

A figure is the geometric mean, over paired seeds of 50,000 samples, of the excess without the rule
over that with it. On networks it is of the risk, and each seed is another network.
"""

import argparse
import itertools
import sys
import types
from dataclasses import dataclass, replace
from pathlib import Path

import networks
import numpy as np
from rules import RULES
from scipy.optimize import Bounds, minimize

import agents
import perfenv
from perfenv import problems


@dataclass(frozen=True)
class Curved(perfenv.Problem):
    """θ is drawn to 1, and a cost trails a reaction to θ[0] that soon saturates."""

    theta0: tuple = (0.0,) * 10
    mixing_rate: float = 0.3
    compiled = True

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (1.5 * np.tanh(2 * theta[0]) - state)

    def loss(self, theta, sample):
        return (np.sum((theta - 1) ** 2) + sample[0] ** 2) / 2

    def observe(self, state, rng):
        return state + rng.normal()

    def exposure(self, theta):
        return theta[:2]

    def risk(self, theta):
        return self.loss(theta, [1.5 * np.tanh(2 * theta[0])]) + 0.5

    @property
    def optimum(self):
        return minimize(self.risk, self.theta0).x


@dataclass(frozen=True)
class Boxed(Curved):
    """Half of the coordinates end on a bound, and the exposure mixes them with the rest."""

    bounds: tuple = (-1.0, (0.5, 2.0) * 5)

    def exposure(self, theta):
        return np.array([theta[0], theta.sum()])

    @property
    def optimum(self):
        return minimize(self.risk, self.theta0, bounds=Bounds(*self.bounds)).x


@dataclass(frozen=True)
class Valley(Curved):
    """The curvature differs 10,000-fold between coordinates."""

    def loss(self, theta, sample):
        return (np.sum(np.logspace(0, 4, 10) * (theta - 1) ** 2) + sample[0] ** 2) / 2


@dataclass(frozen=True)
class Walled(Curved):
    """The loss rises exponentially, and the optimum is near a start that is far from 0."""

    theta0: tuple = (0.0,) + (15.0,) * 9

    def loss(self, theta, sample):
        return np.sum(np.cosh(3 * (theta[1:] - 16))) + ((theta[0] - 1) ** 2 + sample[0] ** 2) / 2


OPEN, FLOOR, CLEAR = (-np.inf, np.inf), 1e-5, 2.5
STRONG = {"mixing_rate": 0.3, "reach": 2.0, "saturation": 0.0, "decay": 1e-3}
NETWORKS = {sight.capitalize(): {"sight": sight} for sight in networks.SIGHTS} | {
    f"{sight.capitalize()}, strong": {"sight": sight, **STRONG} for sight in networks.SIGHTS[1:]
}
KNOWN = {
    "Wide": problems.WideRegression(200),
    "Wide, k = 40": problems.WideRegression(200, 40),
    "Undeclared lag": problems.WideRegression(200, mixing_rate=0.02),
    "Far optimum": problems.GaussianMean(bounds=OPEN),
    "Quartic": problems.Quartic(),
    "Curved reaction": Curved(),
    "On a face": Boxed(),
    "Narrow valley": Valley(),
    "Steep walls": Walled(),
}


def guided_without(rule):
    source = Path(agents.guided.__file__).read_text()
    module = sys.modules["edited"] = types.ModuleType("edited")
    exec(rule.turned_off(source) if rule else source, vars(module))
    return module.Guided


def logarithms(kind, seeds, samples):
    """A row for each task, and a column for each seed."""
    rows = []
    for name, problem in KNOWN.items():
        hidden = {"mixing_rate": None} if name == "Undeclared lag" else {}
        ends = [networks.learnt(kind, problem, samples, seed, **hidden) for seed in range(seeds)]
        rows.append(np.array(ends) - problem.risk(problem.optimum))
    # Of one shape, which is compiled once, and apart from those that gamed_networks.py reports on.
    shapes = ((seed, networks.drawn(seed)) for seed in range(100, 1000))
    alike = (seed for seed, own in shapes if (own.features, own.batch) == (30, 8))
    chosen = list(itertools.islice(alike, seeds))
    for fields in NETWORKS.values():
        drawn = {seed: replace(networks.drawn(seed), **fields) for seed in chosen}
        rows.append([networks.learnt(kind, own, samples, seed) for seed, own in drawn.items()])
    return np.log(np.clip(rows, FLOOR, 100))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--quick", action="store_true", help="2 seeds of 2,000 samples")
    options = parser.parse_args()
    budget = (2, 2000) if options.quick else (options.seeds, 50_000)
    whole, names = logarithms(guided_without(None), *budget), [*KNOWN, *NETWORKS]
    print("| Rule |", " | ".join(names), "|")
    print("|---" + "|--:" * len(names) + "|")
    for rule in (rule for rule in RULES if "guided" in rule.agents):
        logs = logarithms(guided_without(rule), *budget) - whole
        means, errors = logs.mean(axis=1), logs.std(axis=1, ddof=1) / budget[0] ** 0.5
        marks = ["**" * bool(sure) for sure in abs(means) > CLEAR * errors]
        cells = (f"{mark}{x:,.2f}{mark}" for mark, x in zip(marks, np.exp(means), strict=True))
        print(f"| {rule.name} |", " | ".join(cells), "|", flush=True)
