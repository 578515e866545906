"""Plain Gymnasium envs that no default was tuned on. They declare no lag and no start.

Each has its exact `risk`, for scoring alone.
"""

import math

import gymnasium as gym
import numpy as np


class _Plain(gym.Env):
    first_state: np.ndarray

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.first_state.copy()
        return self.state.copy(), {}

    def step(self, action):
        reward = self.advance(action)
        return self.state.copy(), float(reward), False, False, {}

    @property
    def observation_space(self):
        return gym.spaces.Box(-np.inf, np.inf, self.first_state.shape, float)


class Thermostat(_Plain):
    """Watts of heating and a share of fresh air, in float32, for a room with a lag of 50 steps."""

    action_space = gym.spaces.Box(np.float32([0, 0]), np.float32([8000, 1]))
    first_state = np.array([15.0])

    def advance(self, action):
        watts, air = action.tolist()
        settled = 5 + watts / (100 * (1 + air))
        self.state += 0.02 * (settled - self.state) + 0.2 * self.np_random.standard_normal()
        return -self._loss(watts, air, self.state[0])

    def risk(self, theta):
        watts, air = theta
        return self._loss(watts, air, 5 + watts / (100 * (1 + air))) + 0.2**2 / (1 - 0.98**2)

    def _loss(self, watts, air, temperature):
        return (temperature - 21) ** 2 + 0.004 * watts + 8 * (1 - air) ** 2


class Fishery(_Plain):
    """Fishing effort on three stocks that regrow by Ricker's law, each at its own rate."""

    growth, price, cost = np.array([0.1, 0.2, 0.4]), np.array([400, 100, 60]), 40
    action_space = gym.spaces.Box(np.zeros(3), 0.9 * growth, dtype=float)
    first_state = np.ones(3)

    def advance(self, effort):
        shocks = 0.03 * self.np_random.standard_normal(3)
        self.state *= np.exp(self.growth * (1 - self.state) - effort + shocks)
        return effort @ (self.price * self.state - self.cost)

    def risk(self, effort):
        return -effort @ (self.price * (1 - effort / self.growth) - self.cost)


class Advertising(_Plain):
    """Spending on four channels, with no upper bound. Goodwill builds slowly; sales are Poisson."""

    reach = np.array([10.0, 20, 4, 1])
    action_space = gym.spaces.Box(0, np.inf, (4,), float)
    first_state = np.zeros(1)

    def advance(self, spend):
        self.state += 0.05 * (self.reach @ np.sqrt(spend) - self.state)
        return self.np_random.poisson(500 + self.state[0]) - spend.sum()

    def risk(self, spend):
        return spend.sum() - 500 - self.reach @ np.sqrt(spend)


class Bakery(_Plain):
    """How much to bake each day. Demand is exponential, and grows slowly with a full shelf."""

    action_space = gym.spaces.Box(0, 300, (1,), float)
    first_state = np.array([10.0])

    def advance(self, action):
        baked = action[0]
        self.state += 0.04 * (self._demand(baked) - self.state)
        return 5 * min(baked, self.np_random.exponential(self.state[0])) - 2 * baked

    def risk(self, theta):
        demand = self._demand(theta[0])
        return 2 * theta[0] + 5 * demand * math.expm1(-theta[0] / demand)

    def _demand(self, baked):
        return 10 + 40 * baked / (baked + 30)


PLAIN_ENVS = Thermostat, Fishery, Advertising, Bakery
