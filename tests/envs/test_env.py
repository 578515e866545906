import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import BUILT_INS, make, python
from numpy.testing import assert_equal

every_env = pytest.mark.parametrize("name", BUILT_INS)


@every_env
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_gymnasiums_checker_passes(name):
    env = gym.make(f"perfenv/{name}-v0")
    check_env(env.unwrapped)
    env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(env.unwrapped.problem.theta0)
    assert (type(reward), terminated, truncated, info["loss"]) == (float, False, False, -reward)
    assert len(info) == 1 or hasattr(env.unwrapped.problem, "metrics")
    assert env.spec.max_episode_steps is None


@every_env
def test_observations_belong_to_the_caller(name):
    env, twin = make(name), make(name)
    theta = np.array(env.unwrapped.problem.theta0)
    parts = env.unwrapped.chain.layout.parts

    def spoil(sample):
        for part in parts(sample):
            part[...] = 99

    kept = env.step(theta)[0]
    before = copy.deepcopy(kept)
    for _ in range(3):
        spoil(env.step(theta)[0])
    assert_equal(kept, before)
    spoil(kept)
    assert_equal(env.step(theta)[0], [twin.step(theta)[0] for _ in range(5)][-1])


@every_env
@pytest.mark.parametrize("side", ["low", "high"])
def test_a_corner_stays_in_the_observation_space(name, side):
    env = make(name)
    corner = env.unwrapped.chain.polytope.project(getattr(env.action_space, side))
    assert all(env.step(corner)[0] in env.observation_space for _ in range(1000))


@every_env
def test_copies_go_on_alike(name):
    env = make(name)
    theta = env.unwrapped.chain.polytope.project(env.action_space.high)
    for _ in range(17):
        env.step(theta)
    copies = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    rewards = [[each.step(theta)[1] for _ in range(2000)] for each in copies]
    assert rewards[0] == rewards[1] == rewards[2]


@pytest.mark.parametrize(
    "action", [[np.nan] * 5, [np.inf] * 5, [0, 0, 0, 0, 30.01], [1] * 4, [[1] * 5], 1.0, "a", None]
)
def test_a_bad_action_changes_nothing(action):
    env, twin = make("Pricing"), make("Pricing")
    with pytest.raises(ValueError, match="action must"):
        env.step(action)
    assert env.step(np.ones(5))[1] == twin.step(np.ones(5))[1]


def test_an_open_box_still_refuses_infinity():
    with pytest.raises(ValueError, match="finite"):
        make("Quartic", bounds=(-np.inf, np.inf)).step([np.inf])


def test_float32_rounding_at_a_bound_is_tolerated():
    fields = {"bounds": (0, 0.1), "theta0": 0}
    rounded = np.float32([0.1])
    assert float(rounded[0]) > 0.1
    assert make("Quartic", **fields).step(rounded)[1] == make("Quartic", **fields).step([0.1])[1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mixing_rate": 0}, r"mixing_rate must be in \(0, 1\]"),
        ({"mixing_rate": "fast"}, "mixing_rate must"),
        ({"theta0": (1, 2)}, "theta0 must have length 5"),
        ({"theta0": 31}, "theta0 must lie within bounds"),
        ({"bounds": (1, -1)}, "low < high"),
        ({"bounds": 3}, "bounds must be a pair"),
        ({"noise_std": -1}, "noise_std must be at least 0"),
        ({"base_demand": (1, np.nan)}, "base_demand must hold finite"),
        ({"mixing_rat": 0.1}, "Did you mean 'mixing_rate'"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(ValueError, match=message):
        gym.make("perfenv/Pricing-v0", **fields)


def test_an_unknown_id_suggests_the_nearest():
    with pytest.raises(gym.error.NameNotFound, match="Did you mean: `Pricing`"):
        gym.make("perfenv/Prizing-v0")


def test_step_needs_a_reset():
    with pytest.raises(gym.error.ResetNeeded):
        gym.make("perfenv/Quartic-v0").step([0.0])


def test_frames_show_the_chain():
    env = make("Pricing", render_mode="rgb_array")
    first = env.render()
    env.step(np.zeros(5))
    assert (first.dtype, first.ndim, first.shape[2]) == (np.uint8, 3, 3)
    assert (env.render() != first).any()


def test_importing_loads_nothing_heavy():
    heavy = "{'agents', 'torch', 'pandas', 'matplotlib', 'perfenv.study'}"
    assert (
        python("-c", f"import sys, perfenv; print({heavy} & set(sys.modules))").stdout == "set()\n"
    )


def test_spawned_workers_find_the_id_by_its_module(tmp_path):
    script = tmp_path / "workers.py"
    script.write_text(
        "import functools, gymnasium as gym, numpy as np\n"
        "if __name__ == '__main__':\n"
        "    make = functools.partial(gym.make, 'perfenv:perfenv/Pricing-v0')\n"
        "    envs = gym.vector.AsyncVectorEnv([make, make], context='spawn')\n"
        "    envs.reset(seed=0)\n"
        "    print(envs.step(np.ones((2, 5)))[1][0])\n"
        "    envs.close()\n"
    )
    assert float(python(script).stdout) == make("Pricing").step(np.ones(5))[1]
