"""Every class and function that a release held still imports from where it was."""

import importlib
import json

import gymnasium as gym
import pytest
from helpers import BUILT_INS, ROOT, Subscriptions, python

import perfenv

RELEASED = json.loads((ROOT / "tests/stored/released-names.json").read_text())


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_keeps_its_names(module):
    assert all(callable(getattr(importlib.import_module(module), n)) for n in RELEASED[module])


def test_old_modules_are_attributes_and_hold_the_same_objects():
    code = (
        "import perfenv, agents\n"
        "assert perfenv.env.PerformativeEnv is perfenv.PerformativeEnv\n"
        "assert agents.base.Agent is agents.Agent\n"
        "from perfenv.kernel import *\n"
        "assert CompileError is perfenv.CompileError"
    )
    assert python("-c", code).stderr == ""


def test_importing_agents_loads_only_core_and_compiled():
    code = "import sys, agents; print(*(m for m in sys.modules if m.startswith('perfenv.')))"
    loaded = {name.split(".")[1] for name in python("-c", code).stdout.split()}
    assert loaded == {"core", "compiled"}


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_spec_goes_to_json_and_back(name):
    env = gym.make(f"perfenv/{name}-v0")
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert again.unwrapped.problem == env.unwrapped.problem


def test_namesakes_keep_their_own_ids():
    classes = [type("Same", (Subscriptions,), {}) for _ in range(2)]
    for version, cls in enumerate(classes):
        perfenv.register(f"Same-v{version}", cls)
    specs = [gym.registry.pop(f"Same-v{version}") for version in range(2)]
    specs = [type(spec).from_json(spec.to_json()) for spec in specs]
    assert [type(gym.make(spec).unwrapped.problem) for spec in specs] == classes
