"""Each agent at its defaults on Pricing-v0, through `perfenv.run`: speed and memory.

python benchmarks/agent_speed.py [--quick]

`planner` is left out: it takes hundreds of periods, and no negative price.
"""

import tracemalloc

import gymnasium as gym
from reference import nanoseconds, plain_dfo
from threadpoolctl import threadpool_limits

import agents
import perfenv

env = gym.make("perfenv/Pricing-v0")


def fresh_run(name):
    cls, implied = agents.STUDY_NAMES[name]
    return lambda samples: perfenv.run(cls.for_env(env, seed=0, **implied), env, samples, seed=0)


def peak_mebibytes(name, samples):
    tracemalloc.start()
    fresh_run(name)(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main():
    jobs = {name: (fresh_run(name), 10**6) for name in agents.STUDY_NAMES if name != "planner"}
    cost = nanoseconds(jobs | {"plain": (plain_dfo, 20_000)}, repeats=3)
    for name in jobs:
        small, large = peak_mebibytes(name, 10**5), peak_mebibytes(name, 10**6)
        print(
            f"{name:21} {cost['plain'] / cost[name]:5.1f}× plain NumPy; "
            f"{small:.1f} MiB at 10^5 samples, {large:.1f} at 10^6"
        )
    cost = nanoseconds({name: (fresh_run(name), 10**7) for name in ("auto", "dfo")}, repeats=3)
    print(f"10^7 samples: auto takes {cost['auto'] / cost['dfo']:.2f}× dfo's time")
    print(
        f"auto: {peak_mebibytes('auto', 10**7):.1f} MiB at 10^7, "
        f"{peak_mebibytes('auto', 10**8):.1f} at 10^8"
    )


if __name__ == "__main__":
    import scipy.linalg  # noqa: F401  (loaded first, so that its BLAS is limited too)

    with threadpool_limits(1):
        main()
