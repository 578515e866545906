"""What a type checker makes of a user's script."""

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


def test_mypy_finds_each_wrong_call_and_nothing_else(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = python(
        "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py", cwd=ROOT
    ).stdout
    found = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(SCRIPT.splitlines(), 1) if "# wrong" in line}
