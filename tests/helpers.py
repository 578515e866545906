import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import agents
import perfenv
from perfenv.envs.registry import registered

ROOT = Path(__file__).parents[1]
BUILT_INS = [
    id.removeprefix("perfenv/").removesuffix("-v0")
    for id in registered()
    if id.startswith("perfenv/")
]
SMALL = {"WideRegression": {"features": 6, "directions": 2}}
"""The fields under which `make` builds these, so that tests of every built-in stay quick."""
TAIWAN = ROOT.parent / "shared" / "data" / "taiwan_default.csv"
needs_taiwan = pytest.mark.skipif(not TAIWAN.exists(), reason="the UCI credit table is absent")
GAMED = ["PAY_0", "PAY_2", "BILL_AMT1", "PAY_AMT1"]
TAIWAN_FIELDS = {
    "data": TAIWAN,
    "label": "default payment next month",
    "features": [*GAMED, "LIMIT_BAL", "AGE"],
    "strategic": GAMED,
}


@dataclass(frozen=True)
class Subscriptions(perfenv.Problem):
    mixing_rate: float = 0.05
    theta0: tuple[float, ...] = (9.0,)
    bounds: tuple[float, float] = (1.0, 30.0)

    def initial_state(self, rng):
        return np.array([500.0])

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (rng.poisson(1000 * np.exp(-theta[0] / 12)) - state)

    def loss(self, theta, sample):
        return -theta[0] * sample[0]


class FastSubscriptions(Subscriptions):
    compiled = True


def subscriptions_risk(price):
    return -price * 1000 * np.exp(-price / 12)


class Recording(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions, self.rewards, self.resets = [], [], 0

    def step(self, action):
        outcome = self.env.step(action)
        self.actions.append(np.array(action))
        self.rewards.append(outcome[1])
        return outcome

    def reset(self, **options):
        self.resets += 1
        return self.env.reset(**options)


def make(name, seed=0, **fields):
    env = gym.make(f"perfenv/{name}-v0", **SMALL.get(name, {}) | fields)
    env.reset(seed=seed)
    return env


def agent_for(name, env, seed=0, **settings):
    cls, implied = agents.STUDY_NAMES[name]
    return cls.for_env(env, seed=seed, **implied | settings)


def loop(agent, env, steps):
    """The user's own loop. Returns what was deployed."""
    deployed = []
    for _ in range(steps):
        deployed.append(agent.ask())
        sample, reward, *_ = env.step(deployed[-1])
        agent.tell(reward, sample)
    return np.array(deployed)


def final_thetas(name, env, samples, seeds=1, **settings):
    runs = (
        perfenv.run(agent_for(name, env, seed, **settings), env, samples, seed=seed)
        for seed in range(seeds)
    )
    return np.array([result.theta for result in runs])


def mean_excess(problem, thetas):
    return np.mean([problem.risk(theta) for theta in thetas]) - problem.risk(problem.optimum)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
