"""Gamed networks, compiled and with hand-made gradients, and what to measure Guided against.

One class moves down the score's slope at its own centre. θ is laid out as torch lays out
Sequential(Linear, Tanh, Linear).
"""

import math
from dataclasses import dataclass

import numpy as np

import agents
import perfenv

ROWS, DESCENT_BATCH = 4000, 512
SIGHTS = "exact", "rough", "useless"


@dataclass(frozen=True)
class Network(perfenv.Problem):
    x: np.ndarray = None
    y: np.ndarray = None
    hidden: int = 32
    batch: int = 32
    reach: float = 1.0
    saturation: float = 1.0
    """At 0 the shift is `reach` times the slope. At 1 it is never longer than `reach`."""
    decay: float = 0.0
    sight: str = "exact"
    """The exposure: the slope at the centre, the slope at 0 ("rough"), or random ("useless")."""
    mixing_rate: float = 0.1
    compiled = True

    def __post_init__(self):
        features = self.x.shape[1]
        random = np.random.default_rng(0).normal(size=(features, len(self.theta0)))
        centre = self.x[self.y == 1].mean(axis=0)
        self.derive(features=features, centre=centre, _random=random)
        super().__post_init__()

    def layers(self, theta):
        first = self.hidden * self.features
        weights = theta[:first].reshape(self.hidden, self.features)
        return weights, theta[first : first + self.hidden], theta[first + self.hidden : -1]

    def slope(self, theta, at):
        weights, biases, outer = self.layers(theta)
        return ((1 - np.tanh(weights @ at + biases) ** 2) * outer) @ weights

    def slope_jacobian(self, theta, at):
        weights, biases, outer = self.layers(theta)
        units = np.tanh(weights @ at + biases)
        gates = 1 - units**2
        bends = weights.T * (-2 * units * gates * outer)
        first = bends[..., None] * at + np.eye(self.features)[:, None] * (gates * outer)[:, None]
        last = np.zeros((self.features, 1))
        return np.hstack([first.reshape(self.features, -1), bends, weights.T * gates, last])

    def shift(self, theta):
        slope = self.slope(theta, self.centre)
        return -self.reach * slope / math.sqrt(1 + self.saturation * (slope @ slope))

    def initial_state(self, rng):
        return np.zeros(self.features)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (self.shift(theta) - state)

    def observe(self, state, rng):
        x, y = np.empty((self.batch, self.features)), np.empty(self.batch)
        for i in range(self.batch):
            row = rng.integers(0, len(self.y))
            y[i] = self.y[row]
            x[i] = self.x[row] + y[i] * state
        return x, y

    def forward(self, theta, x):
        weights, biases, outer = self.layers(theta)
        units = (
            2 / (1 + np.exp(np.minimum(-2 * (x @ weights.T + biases), 99.0))) - 1
        )  # a quick tanh
        return units, units @ outer + theta[-1]

    def loss(self, theta, sample):
        x, y = sample
        scores = self.forward(theta, x)[1]
        return np.mean(np.logaddexp(0.0, scores) - y * scores) + self.decay / 2 * (theta @ theta)

    def backward(self, theta, x, y):
        """The loss's gradient, and that by each row's inputs to the hidden units."""
        units, scores = self.forward(theta, x)
        errors = ((1 + np.tanh(scores / 2)) / 2 - y) / len(y)
        inner = np.outer(errors, self.layers(theta)[2]) * (1 - units * units)
        parts = (inner.T @ x).ravel(), inner.sum(axis=0), errors @ units, np.full(1, errors.sum())
        return np.concatenate(parts) + self.decay * theta, inner

    def loss_gradient(self, theta, sample):
        x, y = sample
        return self.backward(theta, x, y)[0]

    def exposure(self, theta):
        if self.sight == "useless":
            return self._random @ theta
        return self.slope(theta, self.centre * (self.sight == "exact"))

    def exposure_jacobian(self, theta):
        if self.sight == "useless":
            return self._random
        return self.slope_jacobian(theta, self.centre * (self.sight == "exact"))

    def risk(self, theta):
        return self.loss(theta, (self.x + np.outer(self.y, self.shift(theta)), self.y))

    def risk_gradient(self, theta, rows=slice(None)):
        x, y, slope = self.x[rows], self.y[rows], self.slope(theta, self.centre)
        direct, inner = self.backward(theta, x + np.outer(y, self.shift(theta)), y)
        by_shift, damping = y @ inner @ self.layers(theta)[0], 1 + self.saturation * (slope @ slope)
        by_slope = by_shift - self.saturation * slope * (slope @ by_shift) / damping
        reaction = by_slope @ self.slope_jacobian(theta, self.centre)
        return direct - self.reach / math.sqrt(damping) * reaction


def drawn(seed, sight="exact"):
    """A random table with correlated and skewed features, and a network of over 1,000 weights."""
    rng = np.random.default_rng(seed)
    features = int(rng.choice([10, 20, 30]))  # few shapes, as each is compiled
    y = 1.0 * (rng.random(ROWS) < rng.uniform(0.2, 0.5))
    mixing = np.eye(features) + rng.normal(0, rng.uniform(0.1, 0.4), (features, features))
    x = rng.normal(size=(ROWS, features)) * (1 + 0.3 * y[:, None]) @ mixing
    x = x / x.std(axis=0) + np.outer(y, rng.normal(0, rng.uniform(1, 3) / features**0.5, features))
    x[:, ::3] = np.exp(x[:, ::3] / 2)
    hidden = math.ceil(1000 / (features + 2))
    widths = np.repeat([features, hidden], [hidden * (features + 1), hidden + 1])
    return Network(
        x=(x - x.mean(axis=0)) / x.std(axis=0),
        y=y,
        hidden=hidden,
        batch=int(rng.choice([8, 32])),
        reach=rng.uniform(0.5, 2.5),
        saturation=float(rng.integers(2)),
        decay=rng.choice([1e-4, 1e-3]),
        sight=sight,
        mixing_rate=rng.choice([0.05, 0.1, 0.3]),
        theta0=rng.uniform(-1, 1, len(widths)) / widths**0.5,
        bounds=(-10.0, 10.0),
    )


def learnt(kind, problem, samples, seed, **settings):
    """The risk at which this agent ends."""
    env = perfenv.PerformativeEnv(problem)
    agent = kind.for_env(env, seed=seed, **settings)
    try:
        return problem.risk(perfenv.run(agent, env, samples, seed=seed).theta)
    except agents.DivergedError:
        return math.inf


def adam(problem, rate, steps, gradient):
    """The risk at which it ends. Its rate falls to 0 along a cosine."""
    theta, mean, square = np.array(problem.theta0), 0.0, 0.0
    for step in range(1, steps + 1):
        latest = gradient(theta)
        mean, square = mean + 0.1 * (latest - mean), square + 0.001 * (latest**2 - square)
        way = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        theta = theta - rate * (1 + math.cos(math.pi * step / steps)) / 2 * way
        theta = theta.clip(*problem.bounds)
    return problem.risk(theta)


def retrain_by_adam(problem, samples, seed, rate):
    env = perfenv.PerformativeEnv(problem)
    env.reset(seed=seed)
    return adam(
        problem, rate, samples, lambda theta: problem.loss_gradient(theta, env.step(theta)[0])
    )


def true_descent(problem, steps, seed):
    """Adam through the true response."""
    rng = np.random.default_rng(seed)

    def gradient(theta):
        return problem.risk_gradient(theta, rng.integers(len(problem.y), size=DESCENT_BATCH))

    return adam(problem, 0.02, steps, gradient)
