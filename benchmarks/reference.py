"""The yardsticks of the speed benchmarks: plain NumPy, JAX, and NumPy's draws alone."""

import math
import sys
import time

import gymnasium as gym
import numba
import numpy as np

QUICK = "--quick" in sys.argv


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


def jax_dfo():
    """The same job as a JAX `scan`, or None without JAX, which perfenv does not depend on.

    The noise is drawn in blocks outside the scan, which is faster than a key for each step.
    """
    try:
        import jax
    except ImportError:
        return None
    jax.config.update("jax_enable_x64", True)
    jnp, block = jax.numpy, 10_000

    def step(carry, draws):
        demand, theta, u, k, m, delta, eta, tau = carry
        theta = jnp.clip(theta, -30 + delta, 30 - delta)
        probe = theta + delta * u
        demand = 0.9 * demand + 0.1 * (PlainPricing.base_demand - 0.5 * probe + 19**0.5 * draws)
        theta = theta + eta * 0.5 ** (tau - m) * 5 / delta * (probe @ demand) * u
        rest = jax.lax.cond(m < tau, lambda: (u, k, m + 1, delta, eta, tau), lambda: epoch(k + 1))
        return (demand, theta, *rest), None

    def epoch(k):
        u = jax.random.normal(jax.random.fold_in(jax.random.key(1), k), (5,))
        tau = jnp.maximum(1.0, jnp.ceil(19 * jnp.log(1.0 + k)))
        delta, eta = 18 / (1.0 + k) ** (1 / 6), 0.06 / (1.0 + k) ** (2 / 3)
        return u / jnp.linalg.norm(u), k, jnp.float64(1), delta, eta, tau

    @jax.jit
    def advance(carry, index):
        draws = jax.random.normal(jax.random.fold_in(jax.random.key(0), index), (block, 5))
        return jax.lax.scan(step, carry, draws)[0]

    def run(samples):
        carry = jnp.zeros(5), jnp.array([12.0, -12, 12, -12, 12]), *epoch(jnp.int64(0))
        for index in range(samples // block):
            carry = advance(carry, index)
        return np.asarray(carry[1])

    return run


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
    """The CPU time of a sample for each of `jobs`, which maps names to (function, samples).

    The jobs take turns and each keeps its best time, so a busy spell cannot favour one.
    """
    if QUICK:
        jobs, repeats = {name: (job, size // 10) for name, (job, size) in jobs.items()}, 2
    best = dict.fromkeys(jobs, math.inf)
    for function, samples in jobs.values():
        function(samples // 10)
    for _ in range(repeats):
        for name, (function, samples) in jobs.items():
            started = time.process_time()
            function(samples)
            best[name] = min(best[name], (time.process_time() - started) / samples * 1e9)
    return best
