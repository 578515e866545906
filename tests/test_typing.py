"""What a type checker makes of a user's script."""

import os

from helpers import ROOT, python

SCRIPT = """
import gymnasium as gym, perfenv, agents

env = gym.make("perfenv/Pricing-v0")
agent = agents.DFOLambda(gym.spaces.Box(0, 1), forgetting=0.5)
perfenv.run(agent, env, 1e3).theta.sum()
perfenv.run(env, agent, 1e3)  # wrong
perfenv.run(agent, env, "many")  # wrong
perfenv.run(agent, env, 10).thetaa  # wrong
agents.DFOLambda(gym.spaces.Box(0, 1), forgeting=0.5)  # wrong
perfenv.runn  # wrong
"""
# The script touches none of these, and reading them would take most of the time.
UNREAD = "torch stable_baselines3 sb3_contrib matplotlib pandas scipy numba llvmlite rich typer"
UNREAD += " optuna distributed dask jinja2 PIL cmaes filelock jax"
CONFIG = f"""
[mypy]
follow_imports = silent
ignore_missing_imports = True
[mypy-{",".join(f"{name}.*" for name in UNREAD.split())}]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_mypy_finds_each_wrong_call_and_nothing_else(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(CONFIG)
    options = f"--config-file={tmp_path / 'mypy.ini'}", f"--cache-dir={os.devnull}"
    printed = python("-m", "mypy", *options, tmp_path / "script.py", cwd=ROOT).stdout
    found = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(SCRIPT.splitlines(), 1) if "# wrong" in line}
