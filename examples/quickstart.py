"""DFOPlus in an env loop, then compiled, then saved and resumed."""

import gymnasium as gym

import agents
import perfenv

env = gym.make("perfenv/Pricing-v0", mixing_rate=0.1)
problem = env.unwrapped.problem
agent = agents.DFOPlus.for_env(env, seed=0)

env.reset(seed=0)
for _ in range(100_000):
    sample, reward, terminated, truncated, info = env.step(agent.ask())
    agent.tell(reward, sample)
print(f"revenue after 10^5 samples: {-problem.risk(agent.theta):.2f}")

agent.save("runs/examples/agent.npz")
agent = agents.load("runs/examples/agent.npz")
result = perfenv.run(agent, env, samples=10_000_000)
print(f"after 10^7 more:            {-problem.risk(result.theta):.2f}")
print(f"the optimum:                {-problem.risk(problem.optimum):.2f}")
