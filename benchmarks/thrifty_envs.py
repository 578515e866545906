"""Plain Gymnasium envs that declare no lag. No default of any agent was chosen on them."""

import math
import random

import gymnasium as gym
import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

import agents


class Plain(gym.Env):
    """A subclass gives `settled(θ)`, its state's resting place; `advance`; and the exact `risk`."""

    low: tuple
    high: tuple
    observation_space = gym.spaces.Box(0, 0, (1,), float)

    def __init__(self):
        self.action_space = gym.spaces.Box(np.array(self.low), np.array(self.high), dtype=float)
        self.start = (self.action_space.low + self.action_space.high) / 2
        self._blank = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.noise = random.Random(int(self.np_random.integers(2**32)))  # quicker for one draw
        self.state = self.settled(self.start.tolist())
        return self._blank, {}

    def step(self, action):
        return self._blank, -self.advance(action.tolist()), False, False, {}

    def lowest_risk(self):
        bounds = np.column_stack([self.low, self.high])
        return minimize(self.risk, self.start, bounds=bounds, tol=1e-12).fun


class Fishery(Plain):
    """Effort on a logistic stock. The harder it is fished, the more slowly it recovers."""

    low, high = (0.0,), (0.09,)

    def settled(self, theta):
        return 1 - theta[0] / 0.1

    def advance(self, theta):
        self.state += self.state * (0.1 * (1 - self.state) - theta[0])
        return 100 * theta[0] * (0.5 - self.state * self.noise.expovariate(1))

    def risk(self, theta):
        return 100 * theta[0] * (0.5 - self.settled(theta))


class Newsvendor(Plain):
    """A price and a stock of something that spoils, for buyers who remember the price."""

    low, high = (4.0, 10.0), (16.0, 110.0)

    def settled(self, theta):
        return theta[0]

    def advance(self, theta):
        price, stock = theta
        self.state += 0.05 * (price - self.state)
        demand = self.noise.gauss(140 - 2 * price - 6 * self.state, 10)
        return 6 * stock - price * min(demand, stock)

    def risk(self, theta):
        price, stock = theta
        z = (stock - 140 + 8 * price) / 10
        return 6 * stock - price * (stock - 10 * (norm.pdf(z) + z * norm.cdf(z)))


class Advertising(Plain):
    """Spending on three channels builds goodwill at three rates, with diminishing returns."""

    low, high = (0.0,) * 3, (10.0,) * 3
    rates, returns = (0.2, 0.05, 0.02), (9.0, 2.5, 4.0)

    def settled(self, theta):
        return list(theta)

    def advance(self, theta):
        state, sales = self.state, 0.0
        for i in range(3):
            state[i] += self.rates[i] * (theta[i] - state[i])
            sales += self.returns[i] * math.log1p(state[i])
        return sum(theta) - sales * (0.8 + 0.4 * self.noise.random())

    def risk(self, theta):
        return np.sum(theta - np.multiply(self.returns, np.log1p(theta)))


class Heating(Plain):
    """Five heaters in a row of rooms, which share their warmth with the next room."""

    low, high = (0.0,) * 5, (4.0,) * 5
    wanted = (1.0, 2.5, 3.2, 1.2, 0.6)

    def settled(self, theta):
        return [0.7 * theta[i] + 0.3 * theta[i - 1] for i in range(5)]

    def advance(self, theta):
        state, loss = self.state, self.noise.gauss(0, 1)
        for i in range(5):
            state[i] += 0.08 * (0.7 * theta[i] + 0.3 * theta[i - 1] - state[i])
            loss += math.hypot(1, 2 * (state[i] - self.wanted[i])) + 0.2 * theta[i]
        return loss

    def risk(self, theta):
        return np.sum(np.hypot(1, 2 * np.subtract(self.settled(theta), self.wanted)) + 0.2 * theta)


ENVS = (Fishery, Newsvendor, Advertising, Heating)


def play(name, env, samples, seed):
    """The loss paid above the optimum's and the excess left, as shares of the starting excess."""
    agent, total = agents.STUDY_NAMES[name][0].for_env(env, seed=seed), 0.0
    env.reset(seed=seed)
    while steps := min(agent.hold, samples - agent.samples):  # as `perfenv.run` does, but quicker
        theta = agent.ask()
        rewards = [env.step(theta)[1] for _ in range(steps)]
        agent.tell_many(rewards)
        total -= sum(rewards)
    best = env.lowest_risk()
    start = env.risk(env.start) - best
    return (total / samples - best) / start, (env.risk(agent.theta) - best) / start
