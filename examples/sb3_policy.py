"""Train PPO by hand, save it with its scaling, and evaluate it on the raw env."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import perfenv

env = perfenv.PolicyWrapper(gym.make("perfenv/Pricing-v0"))
model = PPO("MlpPolicy", env, n_steps=256, policy_kwargs={"log_std_init": -1.5}, seed=0)
model.learn(2048)
perfenv.Policy(model).save("runs/examples/ppo.zip")

policy = perfenv.Policy.load(PPO, "runs/examples/ppo.zip")
separate = Monitor(perfenv.Episodes(gym.make("perfenv/Pricing-v0"), episode_length=500))
separate.reset(seed=1)
revenue, _ = evaluate_policy(policy, separate, n_eval_episodes=2)
print(f"revenue a step: {revenue / 500:.0f} (at the start: -420)")
