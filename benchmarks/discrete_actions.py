"""The return that our agents reach, untuned, under `Feedback` on envs with Discrete actions.

By hand, the pilot's 2,000 steps come out of the budget. In a study they are on top of it, as those
of SB3's pilot are. The defaults were chosen on the first three envs, and not on the other two.
"""

import argparse
import functools
import tempfile

import gymnasium as gym
import numpy as np
import pandas as pd
from seeds import SEED_OPTIONS, over_seeds, shown

import agents
import perfenv

PILOT_STEPS = 2000
AGENTS = ["dfo-plus", "spsa", "cma"]


class Repairs(gym.Env):
    """Each day, run a machine that wears (1), service it (2) or replace it (3).

    A day's run pays less with wear, and may end the episode in a breakdown. Wear is shown in
    thousands, beside a weekday that does not matter.
    """

    action_space = gym.spaces.Discrete(3, start=1)
    observation_space = gym.spaces.Dict(
        {"wear": gym.spaces.Box(0, np.inf, (1,), float), "weekday": gym.spaces.Discrete(7)}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear, self.day = 0.0, 0
        return self.observation(), {}

    def step(self, action):
        self.day, broken = self.day + 1, False
        if action == 1:
            reward, broken = 1 - self.wear, bool(self.np_random.random() < 0.2 * self.wear**3)
            self.wear += self.np_random.exponential(0.05)
        else:
            reward, self.wear = (-0.3, self.wear / 2) if action == 2 else (-1.0, 0.0)
        return self.observation(), reward, broken, self.day == 100, {}

    def observation(self):
        return {"wear": np.array([1000 * self.wear]), "weekday": self.day % 7}


IDS = ("CartPole-v1", "MountainCar-v0", "FrozenLake-v1", "Acrobot-v1")
ENVS = {id: functools.partial(gym.make, id) for id in IDS} | {"Repairs": Repairs}


def mean_return(policy, env, seed, steps):
    """Over whole episodes of at least `steps` in all, on seeds that no run has."""
    total, episodes = 0.0, 0
    while steps > 0:
        sample, ended = env.reset(seed=10**6 * seed + episodes)[0], False
        while not ended:
            sample, reward, terminated, truncated, _ = env.step(policy(sample))
            total, steps, ended = total + reward, steps - 1, terminated or truncated
        episodes += 1
    return total / episodes


def at_random(seed, make, samples):
    env = make()
    env.action_space.seed(seed)
    return [mean_return(lambda _: env.action_space.sample(), env, seed, samples // 20)]


def by_hand(seed, make, name, samples):
    env = perfenv.Feedback(make())
    agent = agents.STUDY_NAMES[name][0].for_env(env, seed=seed)
    parameters = perfenv.run(agent, env, samples - PILOT_STEPS, seed=seed).theta
    return [mean_return(env.policy(parameters), make(), seed, samples // 20)]


def in_a_study(id, name, samples, seeds, jobs):
    with tempfile.TemporaryDirectory() as out:
        study = perfenv.compare(
            id,
            [f"{name}-feedback"],
            samples=samples,
            seeds=seeds,
            score_samples=samples // 5,
            out=out,
            jobs=jobs if jobs > 0 else None,
        )
        return pd.DataFrame([-study.frame.query("samples == @samples").risk.to_numpy()])


def cell(returns):
    return f"{shown(returns)[0]}, worst {returns.min(axis=None):.3g}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, parents=[SEED_OPTIONS])
    parser.add_argument("--envs", nargs="*", choices=ENVS, default=list(ENVS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--no-study", action="store_true", help="only the runs by hand")
    options = parser.parse_args()
    samples, seeds = (4000, 2) if options.quick else (options.samples, options.seeds)
    print("| Env | Random actions |", " | ".join(options.agents), "|")
    for label in options.envs:
        cells = shown(over_seeds(at_random, ENVS[label], samples))
        cells += [cell(over_seeds(by_hand, ENVS[label], name, samples)) for name in options.agents]
        print(f"| {label} |", " | ".join(cells), "|", flush=True)
    if not options.no_study:
        returns = in_a_study("CartPole-v1", "dfo-plus", samples, seeds, options.jobs)
        print(f"\ndfo-plus-feedback in a study of CartPole-v1: {cell(returns)}")
