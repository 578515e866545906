"""Applicants game a small network. Retraining chases them, and DFO allows for them."""

from dataclasses import dataclass

import numpy as np
import torch

import perfenv
from agents import SPSA, GreedySGD

torch.manual_seed(0)
MODEL = perfenv.TorchModel(
    torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
)


@dataclass(frozen=True)
class GamedNetwork(perfenv.Problem):
    """Both features show who will repay. The first shows it better, but can be faked."""

    effort: float = 1.0
    mixing_rate: float = 0.3
    theta0: tuple[float, ...] = tuple(MODEL.theta0)
    bounds: tuple[float, float] = (-2.0, 2.0)

    def initial_state(self, rng):
        return np.zeros(2)  # by how much those who will not repay dress their features up

    def transition(self, state, theta, rng):
        uphill = MODEL.input_gradient(theta, [-1.0, -0.7])
        wanted = np.array([2 * np.tanh(self.effort * uphill[0]), 0.0])
        return state + self.mixing_rate * (wanted - state)

    def observe(self, state, rng):
        repays = rng.random(32) < 0.5
        features = np.where(repays[:, None], [1.0, 0.7], state - [1.0, 0.7])
        return features + rng.standard_normal((32, 2)), repays

    def loss(self, theta, sample):
        features, repays = sample
        scores = MODEL(theta, features)[:, 0]
        return np.mean(np.logaddexp(0, scores) - repays * scores)

    def loss_gradient(self, theta, sample):
        features, repays = sample
        chances = 1 / (1 + np.exp(-MODEL(theta, features)[:, 0]))
        return MODEL.theta_gradient(theta, features, (chances - repays) / len(repays))

    def metrics(self, theta, sample):
        features, repays = sample
        return {"accuracy": np.mean((MODEL(theta, features)[:, 0] > 0) == repays)}


def long_run(env, theta):
    infos = [env.step(theta)[4] for _ in range(500)][100:]
    return {name: round(np.mean([info[name] for info in infos]), 3).item() for name in infos[0]}


if __name__ == "__main__":
    env = perfenv.PerformativeEnv(GamedNetwork())
    env.reset(seed=0)
    print("start", long_run(env, MODEL.theta0))
    for kind in (GreedySGD, SPSA):
        theta = perfenv.run(kind.for_env(env, seed=0), env, 3000, seed=0).theta
        print(kind.__name__, long_run(env, theta))
