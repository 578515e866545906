"""Plain envs whose episodes end, with their returns in closed form."""

import gymnasium as gym
import numpy as np


class Churn(gym.Env):
    """Each step pays the price, and a dearer one ends the episode sooner."""

    action_space = gym.spaces.Box(1, 10, (1,), np.float64)
    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        price = float(action[0])
        return np.zeros(1), price, self.np_random.random() < self.leaving(price), False, {}

    @staticmethod
    def leaving(price):
        return 0.02 + 0.003 * price**2

    @classmethod
    def mean_return(cls, theta):
        return theta[0] / cls.leaving(theta[0])
