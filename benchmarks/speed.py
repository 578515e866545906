"""The two engines against plain NumPy on Pricing-v0; growth with d; memory; start-up; Ctrl-C."""

import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
from reference import nanoseconds, only_draws, plain_dfo

import perfenv
from agents import DFOLambda

SETUP = """
import resource, gymnasium as gym, perfenv, agents
env = gym.make("perfenv/Pricing-v0")
agent = agents.DFOLambda.for_env(env, seed=0)
env.reset(seed=0)
"""


def pair(goods=5):
    env = gym.make("perfenv/Pricing-v0", base_demand=np.resize([5, -5, -5, 5, -5], goods))
    env.reset(seed=0)
    return DFOLambda.for_env(env, eta0=0.3 / goods, delta0=18, seed=0), env


def compiled(goods=5):
    agent, env = pair(goods)
    return lambda samples: perfenv.run(agent, env, samples, engine="compiled")


def own_loop(samples):
    agent, env = pair()
    for _ in range(samples):
        sample, reward, *_ = env.step(agent.ask())
        agent.tell(reward, sample)


def engines():
    cost = nanoseconds(
        {
            "plain NumPy": (plain_dfo, 30_000),
            "step, ask, tell": (own_loop, 100_000),
            "compiled": (compiled(), 5_000_000),
            "draws alone": (only_draws(normals=5), 5_000_000),
        }
    )
    for name, value in cost.items():
        print(f"{name:16} {value:8.0f} ns  {cost['plain NumPy'] / value:6.1f}× plain NumPy")
    print(f"compiled costs {cost['compiled'] / cost['draws alone']:.2f}× its draws")


def growth():
    cost = nanoseconds({d: (compiled(d), 20_000_000 // d) for d in (5, 50, 500)})
    for d, value in cost.items():
        print(f"d = {d:3}: {value / cost[5]:5.1f}× the time at d = 5")


def memory():
    for samples in ("1e6", "1e8"):
        code = f"perfenv.run(agent, env, {samples}); print(resource.getrusage(0).ru_maxrss)"
        peak = int(subprocess.check_output([sys.executable, "-c", SETUP + code]))
        print(f"peak memory at {samples} samples: {peak / 1024:.1f} MiB")


def start_up():
    started = time.perf_counter()
    code = SETUP + "agent.tell(env.step(agent.ask())[1])"
    subprocess.run([sys.executable, "-c", code], check=True)
    print(f"import and first step: {time.perf_counter() - started:.2f} s")


def interrupt():
    # A shell's background job, and so its children, start with SIGINT ignored.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code = listen + SETUP + "print(flush=True); perfenv.run(agent, env, 1e12)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        time.sleep(3)
        started = time.perf_counter()
        process.send_signal(signal.SIGINT)
    print(f"Ctrl-C to exit: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    for part in (engines, growth, memory, start_up, interrupt):
        part()
