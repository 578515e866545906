"""A problem of your own: write it, check it, and compare agents on it."""

from dataclasses import dataclass

import numpy as np

import perfenv


@dataclass(frozen=True)
class Subscriptions(perfenv.Problem):
    """Subscribers come and go slowly as the price changes."""

    mixing_rate: float = 0.05
    theta0: tuple[float, ...] = (9.0,)
    bounds: tuple[float, float] = (1.0, 30.0)
    compiled = True

    def initial_state(self, rng):
        return np.array([500.0])

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (rng.poisson(1000 * np.exp(-theta[0] / 12)) - state)

    def loss(self, theta, sample):
        return -theta[0] * sample[0]


if __name__ == "__main__":
    report = perfenv.check(Subscriptions())
    print(report)
    assert report.ok
    out = "runs/examples/subscriptions"
    print(perfenv.compare(Subscriptions, ["auto", "sgd-gd"], samples=2e4, seeds=3, out=out, jobs=1))
