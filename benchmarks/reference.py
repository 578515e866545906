"""The yardsticks of the speed benchmarks: plain NumPy, and the random draws alone."""

import math
import time

import gymnasium as gym
import numba
import numpy as np


class PlainPricing(gym.Env):
    """Pricing-v0 as one would write it without perfenv."""

    action_space = gym.spaces.Box(-30, 30, (5,), np.float64)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)
    base_demand = np.array([5.0, -5.0, -5.0, 5.0, -5.0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.demand = self.np_random.standard_normal(5)
        return self.demand, {}

    def step(self, theta):
        fresh = self.base_demand - 0.5 * theta + math.sqrt(19) * self.np_random.standard_normal(5)
        self.demand = 0.9 * self.demand + 0.1 * fresh
        loss = -float(theta @ self.demand)
        return self.demand, -loss, False, False, {"loss": loss}


gym.register("PlainPricing-v0", PlainPricing)


def plain_dfo(samples):
    """DFO(λ) in plain NumPy, through gym.make."""
    env, rng = gym.make("PlainPricing-v0"), np.random.default_rng(1)
    env.reset(seed=0)
    theta, k = np.array([12.0, -12.0, 12.0, -12.0, 12.0]), 0
    while samples > 0:
        delta, eta = 18 / (1 + k) ** (1 / 6), 0.06 / (1 + k) ** (2 / 3)
        tau = max(1, math.ceil(19 * math.log(1 + k)))
        u = rng.standard_normal(5)
        u /= np.linalg.norm(u)
        for m in range(1, min(tau, samples) + 1):
            theta = np.clip(theta, -30 + delta, 30 - delta)
            loss = -env.step(theta + delta * u)[1]
            theta = theta - eta * 0.5 ** (tau - m) * 5 / delta * loss * u
        samples, k = samples - tau, k + 1


@numba.njit
def draws(rng, samples, normals, uniforms, poisson_means):
    total = 0.0
    for _ in range(samples):
        for _ in range(normals):
            total += rng.standard_normal()
        for _ in range(uniforms):
            total += rng.random()
        for mean in poisson_means:
            total += rng.poisson(mean)
    return total


def only_draws(normals=0, uniforms=0, poisson_means=()):
    rng, means = np.random.default_rng(0), np.array(poisson_means, dtype=float)
    return lambda samples: draws(rng, samples, normals, uniforms, means)


def nanoseconds(jobs, repeats=7):
    """The cost of a sample for each of `jobs`, which maps names to (function, samples).

    The jobs take turns and each keeps its best time, so a busy spell cannot favour one.
    """
    best = dict.fromkeys(jobs, math.inf)
    for function, samples in jobs.values():
        function(samples // 10)
    for _ in range(repeats):
        for name, (function, samples) in jobs.items():
            started = time.perf_counter()
            function(samples)
            best[name] = min(best[name], (time.perf_counter() - started) / samples * 1e9)
    return best
