"""The pickles that the releases' docs offered still open, with plain `pickle.load`.

Each file was written by its release, which then gave the expected values. Never write them again.
"""

import json
import pickle

import numpy as np
import pytest
from feedback_envs import CASES, Plain, samples_of
from gymnasium import spaces
from helpers import ROOT, python
from numpy.testing import assert_allclose, assert_array_equal

import perfenv

STORED = ROOT / "tests/stored"
FEEDBACK = STORED / "feedback-format-1"


def expected_of(path):
    return json.loads(path.with_name("expected.json").read_text())[path.stem]


@pytest.mark.parametrize(
    "path",
    sorted(STORED.glob("wrapper-format-*/*.pickle")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_wrapper_goes_on_as_it_did(path):
    env = pickle.loads(pickle.dumps(pickle.loads(path.read_bytes())))
    action, steps = np.full(env.action_space.shape, 0.3, np.float32), []
    for step in range(13):
        if step == 12:
            env.reset(seed=1)
        sample, reward, _, truncated, _ = env.step(action)
        steps.append([sample[0], reward, truncated])
        if truncated:
            env.reset()
    assert_allclose(steps, expected_of(path), rtol=1e-6)


def test_a_wrapper_of_the_first_release_opens_before_perfenv_is_imported():
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    finished = python("-c", code, STORED / "wrapper-format-1/Quartic.pickle")
    assert finished.stdout == "PolicyWrapper\n", finished.stderr


@pytest.mark.parametrize("name", CASES)
def test_a_feedback_policy_goes_on_as_it_did_and_so_does_its_file(name, tmp_path):
    path, env = FEEDBACK / f"{name}.pickle", CASES[name][0]()
    policy = pickle.loads(path.read_bytes())
    policy.save(tmp_path / "policy.json")
    loaded, samples = perfenv.FeedbackPolicy.load(tmp_path / "policy.json"), samples_of(env)
    thetas = [policy(sample) for sample in samples]
    assert_allclose(thetas, expected_of(path), rtol=1e-6)
    assert all(theta in env.action_space for theta in thetas)
    assert_array_equal([loaded(sample) for sample in samples], thetas, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_feedback_makes_the_policy_that_it_made(name):
    make, hidden = CASES[name]
    env = perfenv.Feedback(make(), hidden)
    env.action_space.seed(0)
    parameters = env.action_space.sample()
    env.reset(seed=0)
    for _ in range(50):
        env.step(parameters)
    thetas = list(map(env.policy(parameters), samples_of(make())))
    assert_allclose(thetas, expected_of(FEEDBACK / f"{name}.pickle"), rtol=1e-6)


def test_a_policy_of_format_2_opens_though_its_keys_are_tuples(tmp_path):
    path = STORED / "feedback-format-2/tuple-keys.pickle"
    parts = [(("shop", 1), spaces.Box(0, 1, (2,))), (("day", (0, "a")), spaces.Discrete(3))]
    samples, pickled = samples_of(Plain(spaces.Dict(parts))), pickle.loads(path.read_bytes())
    pickled.save(tmp_path / "today.json")
    files = (path.with_suffix(".json"), tmp_path / "today.json")
    for policy in (pickled, *map(perfenv.FeedbackPolicy.load, files)):
        assert_allclose(list(map(policy, samples)), expected_of(path), rtol=1e-6)
