"""What our agents reach under `Feedback`, and the CPU time that they take."""

import argparse
import time

import gymnasium as gym
import numpy as np
import pandas as pd
from seeds import shown
from threadpoolctl import threadpool_limits

import agents
import perfenv
from perfenv.measure.long_run import Effort, long_run
from perfenv.measure.rollout import Rollout

ENVS = [f"perfenv/{name}-v0" for name in ("Quartic", "Pricing", "Regression")]
OURS = ("spsa", "dfo-plus", "auto")
PENDULUM_STEPS = 200
AN_EPISODE_A_PROBE = {"wait": 0, "batch": PENDULUM_STEPS, "growth": 1}
PENDULUM_AGENTS = [("spsa", (), {}), ("spsa", (8,), {}), ("cma", (), AN_EPISODE_A_PROBE)]


def long_run_loss(env, parameters, seed, samples, by_episode=False):
    """As a study scores it. NaN if it does not settle."""
    rollout = Rollout([env.fork()], parameters, 2**31 + seed, by_episode=by_episode)
    effort = Effort(PENDULUM_STEPS, samples // 10, samples, limit=100 * samples)
    return long_run(rollout, effort, seed).loss.value


def ours(name, env, budgets, seed, settings=None, **scoring):
    """A row for each budget: the long-run loss, and the seconds spent learning so far."""
    agent = agents.STUDY_NAMES[name][0].for_env(env, seed=seed, **settings or {})
    seconds, rows = 0.0, []
    env.reset(seed=seed)
    for budget in budgets:
        started = time.process_time()
        perfenv.run(agent, env, budget - agent.samples)
        seconds += time.process_time() - started
        rows.append((long_run_loss(env, agent.theta, seed, **scoring), seconds))
    return rows


def show(label, runs):
    cells = []
    for values, seconds in np.transpose(runs, (1, 2, 0)):
        cells += [*shown(pd.DataFrame([values])), f"{np.median(seconds):.2g} s"]
    print(f"| {label} |", " | ".join(cells), "|", flush=True)


def problems(budgets, seeds):
    for id in ENVS:
        env = perfenv.Feedback(gym.make(id))
        problem = env.env.unwrapped.problem
        print(f"\n{id}: the best fixed θ has the risk {problem.risk(problem.optimum):.2f}")
        for name in OURS:
            ours(name, env, [100], 0, samples=1000)  # compiles
            scoring = {"samples": int(budgets[0])}
            runs = [ours(name, env, budgets, seed, **scoring) for seed in range(seeds)]
            show(f"{name}-feedback", runs)


def pendulum(samples, seeds, episodes):
    scoring = {"samples": episodes * PENDULUM_STEPS, "by_episode": True}
    env = perfenv.Feedback(gym.make("Pendulum-v1"))
    losses = [long_run_loss(env, env.problem.theta0, seed, **scoring) for seed in range(seeds)]
    start = -PENDULUM_STEPS * np.median(losses)
    print(f"\nPendulum-v1: an episode's return is {start:.0f} at the start")
    for name, hidden, settings in PENDULUM_AGENTS:
        env = perfenv.Feedback(gym.make("Pendulum-v1"), hidden)
        runs = np.array(
            [ours(name, env, [samples], seed, settings, **scoring) for seed in range(seeds)]
        )
        show(f"{name}-feedback, hidden={hidden}", runs * [-PENDULUM_STEPS, 1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny budgets, to see that it runs")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--pendulum-seeds", type=int, default=5)
    options = parser.parse_args()
    threadpool_limits(1)
    if options.quick:
        problems([2000, 10_000], 2)
        pendulum(2000, 2, 10)
    else:
        problems([200_000, 10**6], options.seeds)
        if options.pendulum_seeds:
            pendulum(200_000, options.pendulum_seeds, 100)
