"""Theorem 3.1 on Promotion-v0, where its assumptions hold: the measured ‖∇L‖² under the bound."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import approx_fprime

import perfenv
from agents import DFOLambda, theory

EPOCHS, SEEDS = 1000, 3

env = gym.make("perfenv/Promotion-v0")
problem, d = env.unwrapped.problem, env.action_space.shape[0]
mixing_rate = problem.mixing_rate * (1 - problem.teaching)  # 1 − ρ in the worst case

# L is estimated: the largest curvature at 300 points of the box.
points = np.random.default_rng(0).uniform(*problem.bounds, (300, d))
smoothness = max(np.linalg.norm(approx_fprime(x, problem.risk_gradient), 2) for x in points)

epochs = np.arange(1, EPOCHS + 1)
ends = [theory.samples_in(k, mixing_rate=mixing_rate) for k in epochs]
squared_norms = np.empty((SEEDS, EPOCHS))
for seed in range(SEEDS):
    agent = DFOLambda.for_env(env, seed=seed, **theory.smooth_settings(d, mixing_rate))
    env.reset(seed=seed)
    for k, end in enumerate(ends):
        squared_norms[seed, k] = np.sum(problem.risk_gradient(agent.theta) ** 2)
        perfenv.run(agent, env, end - agent.samples)

measured = squared_norms.mean(axis=0).cumsum() / epochs
bound = [theory.bound(k - 1, d=d, smoothness=smoothness, loss_bound=1) for k in epochs]
assert (measured < bound).all()

figure = Figure(figsize=(6, 3.6), layout="constrained")
axes = figure.subplots()
axes.loglog(epochs, bound, "k--", label=f"Theorem 3.1, with G = 1 and L = {smoothness:.2f}")
axes.loglog(epochs, measured, label=f"DFO(0.5), mean of {SEEDS} runs")
axes.set(xlabel="epochs", ylabel="mean of ‖∇L‖² so far", title="Promotion-v0")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="center left")
Path("runs/examples").mkdir(parents=True, exist_ok=True)
figure.savefig("runs/examples/theory.png", dpi=130)
print(f"after {EPOCHS} epochs: measured {measured[-1]:.2g}, bound {bound[-1]:.2g}")
