"""Applicants game a network of 1,001 weights that predicts who will default.

python examples/gamed_network.py [TABLE.csv]

The table is I-Cheng Yeh's "Default of Credit Card Clients", from the UCI Machine Learning
Repository (DOI 10.24432/C55S3H, CC BY 4.0). Without it the applicants are synthetic and
react at once, so that seconds show both agents learning, though neither has finished. The reaction
is a model: no table records it.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn

import perfenv
from agents import GreedySGD, Guided

LABEL, FEATURES, HIDDEN, BATCH = "default payment next month", 23, 40, 32


def applicants(path):
    """Their standardised features, and whether each will default."""
    if path is None:
        rng = np.random.default_rng(0)
        x = rng.normal(size=(5000, FEATURES))
        defaults = x[:, :4].sum(axis=1) / 2 + rng.logistic(size=len(x)) > 1.5
    else:
        table = pd.read_csv(path).drop(columns="ID")
        x, defaults = table.drop(columns=LABEL).to_numpy(float), table[LABEL].to_numpy(bool)
    return (x - x.mean(axis=0)) / x.std(axis=0), defaults


@dataclass(frozen=True)
class GamedNetwork(perfenv.Problem):
    """Those who will default move down the score's slope at their own centre."""

    table: str | None = None
    reach: float = 0.5  # the farthest that they move, in standard deviations
    network_seed: int = 0
    mixing_rate: float = 0.1
    bounds: tuple[float, float] = (-3.0, 3.0)
    autograd = True

    def __post_init__(self):
        x, defaults = applicants(self.table)
        with torch.random.fork_rng():
            torch.manual_seed(self.network_seed)
            network = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
        model, centre = perfenv.TorchModel(network), x[defaults].mean(axis=0)
        self.derive(x=x, defaults=defaults, centre=centre, model=model, theta0=model.theta0)
        super().__post_init__()

    def initial_state(self, rng):
        return np.zeros(FEATURES)  # how far they have moved

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (self.settled_shift(theta) - state)

    def observe(self, state, rng):
        rows = rng.integers(len(self.x), size=BATCH)
        return self.x[rows] + np.outer(self.defaults[rows], state), self.defaults[rows]

    def loss(self, theta, sample):
        x, defaults = sample
        return nn.functional.binary_cross_entropy_with_logits(self.model(theta, x)[:, 0], defaults)

    def exposure(self, theta):
        return self.model.input_gradient(theta, self.centre)

    def risk(self, theta):
        moved = self.x + np.outer(self.defaults, self.settled_shift(theta))
        return self.loss(theta, (moved, self.defaults))

    def settled_shift(self, theta):
        slope = self.model.input_gradient(theta, self.centre)
        return -self.reach * slope / (1 + slope @ slope) ** 0.5


if __name__ == "__main__":
    table = sys.argv[1] if len(sys.argv) > 1 else None
    problem = GamedNetwork(table) if table else GamedNetwork(mixing_rate=1.0)
    env, samples = perfenv.PerformativeEnv(problem), 30_000 if table else 2000
    print(f"Risk at the start: {problem.risk(problem.theta0):.3f}")
    for agent in (GreedySGD.for_env(env, gain=300), Guided.for_env(env, seed=0)):
        risk = problem.risk(perfenv.run(agent, env, samples, seed=0).theta)
        print(f"{type(agent).__name__}, after {samples:,} samples: {risk:.3f}")
