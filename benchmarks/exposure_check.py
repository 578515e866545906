"""How often `check` calls an exact exposure rough, and a rough one exact.

python benchmarks/exposure_check.py [--seeds 10] [--quick] [part of a name ...]
"""

import argparse
import functools
import time
from dataclasses import dataclass

import numpy as np

import perfenv
from perfenv.core.members import exposure_of
from perfenv.measure.checks.exposure import ExposureTests
from perfenv.measure.checks.simulator import CheckedEnv, Simulator

# What is observed, given the number that the population trails and a weight that it cannot see.
SAMPLES = {
    "mean": lambda seen, other, rng: seen + rng.normal(),
    "variance": lambda seen, other, rng: np.exp(seen) * rng.normal(),
    "threshold": lambda seen, other, rng: float(seen + rng.normal() > 1),
    "Poisson count": lambda seen, other, rng: rng.poisson(20 * np.exp(seen)),
    "1 in 500": lambda seen, other, rng: rng.normal() + 5 * seen * (rng.random() < 0.002),
    # Below, θ also reorders the draws, so paths differ though the law does not.
    "reordered": lambda seen, other, rng: seen + rng.normal(size=2 + (other > 0))[-1],
    "reordered, Cauchy": lambda seen, other, rng: seen + np.sign(other) * rng.standard_cauchy(),
    "reordered, skewed": lambda seen, other, rng: (
        seen - np.log((rng.random() + 5 * other) % 1) ** 3 / 10
    ),
}


@dataclass(frozen=True)
class Linear(perfenv.Problem):
    """The population trails one of 1,000 directions, of which the exposure misses a share."""

    kind: str = "mean"
    missed: float = 0.0
    seed: int = 0
    mixing_rate: float = 0.3
    theta0: tuple[float, ...] = (0.0,) * 1000

    def __post_init__(self):
        axes = np.linalg.qr(np.random.default_rng(self.seed).normal(size=(1000, 6)))[0].T
        reaction = np.sqrt(1 - self.missed**2) * axes[0] + self.missed * axes[5]
        self.derive(rows=axes[:5], reaction=reaction)

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (self.reaction @ theta - state)

    def observe(self, state, theta, rng):
        return np.array([SAMPLES[self.kind](state[0], theta[0], rng)], dtype=float)

    def loss(self, theta, sample):
        return (theta[0] - sample[0]) ** 2

    def exposure(self, theta):
        return self.rows @ theta

    def exposure_jacobian(self, theta):
        return self.rows


@dataclass(frozen=True)
class Gamed(perfenv.Problem):
    """One class moves along a network's slope at its centre. The slope at 0 is a rough exposure."""

    relu: bool = False
    rough: bool = False
    seed: int = 0
    mixing_rate: float = 0.3
    theta0: tuple[float, ...] = (0.0,) * 1024

    def __post_init__(self):
        self.derive(centre=np.random.default_rng(self.seed).normal(size=30))

    def slope(self, theta, at):
        weights = theta[:960].reshape(32, 30)
        inputs = weights @ at + theta[960:992]
        return (theta[992:] * (inputs > 0 if self.relu else 1 - np.tanh(inputs) ** 2)) @ weights

    def initial_state(self, rng):
        return np.zeros(30)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (self.slope(theta, self.centre) - state)

    def observe(self, state, rng):
        label = rng.random() < 0.5
        return np.append(rng.normal(size=30) + label * (self.centre - state), label)

    def loss(self, theta, sample):
        inputs = theta[:960].reshape(32, 30) @ sample[:30] + theta[960:992]
        hidden = np.maximum(inputs, 0) if self.relu else np.tanh(inputs)
        return (theta[992:] @ hidden - sample[30]) ** 2

    def exposure(self, theta):
        return self.slope(theta, self.centre * (not self.rough))


CASES = {
    f"{kind}, missing {missed:.0%}": functools.partial(Linear, kind=kind, missed=missed)
    for kind in SAMPLES
    for missed in (0, 0.2)
} | {
    f"{name} network, {'rough' if rough else 'exact'}": functools.partial(
        Gamed, relu=name == "ReLU", rough=rough
    )
    for name in ("tanh", "ReLU")
    for rough in (False, True)
}


def roughness(problem, seed):
    """That of `perfenv.check(problem, seconds=math.inf)`, without its other checks."""
    simulator = Simulator(CheckedEnv(problem), seed)
    simulator.rate = problem.mixing_rate
    tests = ExposureTests(exposure_of(problem), simulator)
    return tests.verdict(trusts_jacobian=isinstance(problem, Linear)).roughness


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in given.names)]
    print("| Problem | Exact | Rough | Not measured | Median share [range] | CPU seconds |")
    for name in names[:2] if given.quick else names:
        seeds, began = range(1 if given.quick else given.seeds), time.process_time()
        found = np.array([roughness(CASES[name](seed=seed), seed) for seed in seeds], dtype=float)
        rough, seconds = found[found > 0], (time.process_time() - began) / len(seeds)
        low, median, high = np.quantile(rough, [0, 0.5, 1]) if len(rough) else [np.nan] * 3
        print(
            f"| {name} | {sum(found == 0)} | {len(rough)} | {sum(np.isnan(found))} | "
            f"{median:.2f} [{low:.2f}, {high:.2f}] | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
