"""Users' files, as the command loads them."""

from helpers import python

SOURCE = """
from dataclasses import dataclass
import numba, numpy as np, perfenv

@numba.njit(cache=True)
def pull(state, theta):
    return state + 0.5 * (theta - state)

START = pull(np.zeros(1), np.ones(1))

@dataclass(frozen=True)
class Mine(perfenv.Problem):
    theta0: tuple = (1.0,)
    def initial_state(self, rng): return START
    def transition(self, state, theta, rng): return pull(state, theta)
    def loss(self, theta, sample): return sample[0]
"""


def test_a_file_with_numbas_disk_cache_loads_again_and_after_an_import(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    load = (
        "import cloudpickle, pathlib, perfenv.envs.loading\n"
        "problem = perfenv.envs.loading.load('mine.py:Mine', pathlib.Path())()\n"
        "env = perfenv.PerformativeEnv(cloudpickle.loads(cloudpickle.dumps(problem)))\n"
        "env.reset(seed=0); print(env.step([1.0])[1])"
    )
    runs = [python("-c", code, cwd=tmp_path) for code in (load, "import mine", load)]
    assert [(run.stdout, run.stderr) for run in runs] == [
        ("-0.75\n", ""),
        ("", ""),
        ("-0.75\n", ""),
    ]
