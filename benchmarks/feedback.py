"""What our agents reach under `Feedback`, and their CPU time beside that of PPO and A2C."""

import argparse
import tempfile
import time

import gymnasium as gym
import numpy as np

import agents
import perfenv
from perfenv.envs.stepping import hold

ENVS = [f"perfenv/{name}-v0" for name in ("Quartic", "Pricing", "Regression")]
OURS, THEIRS = ("spsa", "dfo-plus", "auto"), ("ppo", "a2c")
PENDULUM_STEPS = 200
AN_EPISODE_A_PROBE = {"wait": 0, "batch": PENDULUM_STEPS, "growth": 1}
PENDULUM_AGENTS = [("spsa", (), {}), ("spsa", (8,), {}), ("cma", (), AN_EPISODE_A_PROBE)]


def long_run_loss(env, parameters, seed, samples, settle=0):
    twin = env.fork()
    twin.reset(seed=2**31 + seed)
    return hold(twin, parameters, settle + samples, keep=False)[0][settle:].mean()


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


def seconds_a_sample(name, id, samples):
    """For an SB3 algorithm, from two studies, so that start-up and scoring cancel."""

    def study(samples):
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            perfenv.compare(id, [name], samples=samples, seeds=1, jobs=1, out=out)
            return time.process_time() - started

    study(10)  # imports torch
    return (study(samples + samples // 5) - study(samples // 5)) / samples


def show(label, runs, digits=2):
    cells = []
    for values, seconds in np.transpose(runs, (1, 2, 0)):
        error = f" ± {values.std(ddof=1) / len(values) ** 0.5:.{digits}f}" if len(runs) > 1 else ""
        cells += [f"{values.mean():.{digits}f}{error}", f"{seconds.mean():.2g} s"]
    print(f"| {label} |", " | ".join(cells), "|", flush=True)


def problems(budgets, seeds, sb3_samples):
    for id in ENVS:
        env = perfenv.Feedback(gym.make(id))
        problem = env.env.unwrapped.problem
        print(f"\n{id}: the best fixed θ has the risk {problem.risk(problem.optimum):.2f}")
        for name in OURS:
            ours(name, env, [100], 0, samples=1)  # compiles
            scoring = {"samples": int(budgets[0]), "settle": 5000}
            runs = [ours(name, env, budgets, seed, **scoring) for seed in range(seeds)]
            show(f"{name}-feedback", runs)
        for name in THEIRS if sb3_samples else ():
            seconds = budgets[0] * seconds_a_sample(name, id, sb3_samples)
            print(f"| {name} | | {seconds:.0f} s |", flush=True)


def pendulum(samples, seeds, episodes):
    scoring = {"samples": episodes * PENDULUM_STEPS}
    env = perfenv.Feedback(gym.make("Pendulum-v1"))
    losses = [long_run_loss(env, env.problem.theta0, seed, **scoring) for seed in range(seeds)]
    start = -PENDULUM_STEPS * np.mean(losses)
    print(f"\nPendulum-v1: an episode's return is {start:.0f} at the start")
    for name, hidden, settings in PENDULUM_AGENTS:
        env = perfenv.Feedback(gym.make("Pendulum-v1"), hidden)
        runs = np.array(
            [ours(name, env, [samples], seed, settings, **scoring) for seed in range(seeds)]
        )
        show(f"{name}-feedback, hidden={hidden}", runs * [-PENDULUM_STEPS, 1], digits=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny budgets, to see that it runs")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--sb3-samples", type=int, default=20_480, help="to time PPO and A2C on")
    parser.add_argument("--pendulum-seeds", type=int, default=4)
    options = parser.parse_args()
    if options.quick:
        problems([2000, 10_000], 2, 0)
        pendulum(2000, 2, 5)
    else:
        problems([200_000, 10**6], options.seeds, options.sb3_samples)
        if options.pendulum_seeds:
            pendulum(200_000, options.pendulum_seeds, 100)
