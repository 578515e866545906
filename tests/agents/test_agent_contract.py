"""What every agent promises. A new entry in `agents.STUDY_NAMES` is tested here at once."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import agent_for, loop, make
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import agents
import perfenv

# Short rounds, so that a few thousand samples reach every phase.
SHORT = {
    "two-stage": {"draws": 100, "base_samples": 100, "wait": 3},
    "rrm": {"batch": 200, "damping": 0.5},
    "perfgd": {"batch": 20},
    "stateful-perfgd": {"batch": 20},
    "cma": {"wait": 3},
    "planner": {"probe_periods": 600},
}
# `planner` takes only positive prices and the units sold at each, so `pair` gives it a shop, and
# test_planner.py has the rest.
any_box = pytest.mark.parametrize(
    "name", [name for name in agents.STUDY_NAMES if name != "planner"]
)
every_agent = pytest.mark.parametrize("name", agents.STUDY_NAMES)
holding_agents = pytest.mark.parametrize(
    "name", [name for name, (cls, _) in agents.STUDY_NAMES.items() if hasattr(cls, "hold")]
)
seeds = st.integers(0, 2**32)


def pair(name, seed=0, problem="Regression", **fields):
    env = make("Retail", seed) if name == "planner" else make(problem, seed, **fields)
    return agent_for(name, env, seed, **SHORT.get(name, {})), env


@every_agent
@settings(max_examples=6)
@given(seed=seeds, samples=st.integers(1, 2500), problem=st.sampled_from(["Regression", "Credit"]))
def test_the_engines_agree(name, seed, samples, problem):
    pairs = [pair(name, seed, problem) for _ in range(2)]
    step, compiled = (
        perfenv.run(*own, samples, engine=engine)
        for own, engine in zip(pairs, ("step", "compiled"), strict=True)
    )
    for column in ("samples", "thetas", "mean_loss", "deployments"):
        assert_array_equal(getattr(step, column), getattr(compiled, column))
    assert_array_equal(*(loop(*own, 200) for own in pairs))


@every_agent
@settings(max_examples=6)
@given(seed=seeds, stop=st.integers(0, 3000))
def test_resuming_at_any_step_is_exact(name, seed, stop, tmp_path_factory):
    agent, env = pair(name, seed)
    if stop:
        perfenv.run(agent, env, stop)
    path = tmp_path_factory.mktemp("saved") / "agent"
    agent.save(path)
    twin_env = copy.deepcopy(env)
    twin = agents.load(path, twin_env)
    original, resumed = perfenv.run(agent, env, 3000), perfenv.run(twin, twin_env, 3000)
    assert_array_equal(original.thetas, resumed.thetas)
    assert_array_equal(original.mean_loss, resumed.mean_loss)
    assert type(twin) is type(agent)
    assert twin.samples == stop + 3000


@any_box
@settings(max_examples=8)
@given(
    seed=seeds,
    low=st.floats(-50, 50),
    width=st.floats(1e-3, 50),
    place=st.sampled_from([0, 0.3, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_probes_stay_in_bounds(name, seed, low, width, place, dtype):
    lows = np.array([[low, -1.0]], dtype)
    space = gym.spaces.Box(lows, (lows + np.array([width, 3])).astype(dtype), dtype=dtype)
    cls, implied = agents.STUDY_NAMES[name]

    def loss(theta, sample):  # it pushes θ into a corner
        return 1e3 * (theta[0, 0] - theta[0, 1]) + sample[0]

    options = implied | SHORT.get(name, {}) | ({} if cls.needs == "reward" else {"loss": loss})
    start = np.where(place == 1, space.high, space.low + place * (space.high - space.low))
    agent, rng = cls(space, start, seed=seed, **options), np.random.default_rng(seed)
    for sample in rng.standard_normal((600, 1)):
        theta = agent.ask()
        assert theta.dtype == dtype
        assert (space.low <= theta).all()
        assert (theta <= space.high).all()
        agent.tell(-loss(theta.astype(float), sample), sample)
    assert agent.predict(sample)[0] in space


@every_agent
def test_copies_at_step_17_go_on_alike(name):
    original = pair(name)
    loop(*original, 17)
    copies = copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    expected = loop(*original, 2000)
    for agent, env in copies:
        assert_array_equal(loop(agent, env, 2000), expected)


@every_agent
def test_what_it_returns_belongs_to_the_caller(name):
    (agent, env), twin = pair(name), pair(name)
    kept = agent.ask()
    before = kept.copy()
    loop(agent, env, 3)
    assert_array_equal(kept, before)
    for array in (kept, agent.ask(), agent.theta, agent.predict(None)[0]):
        array[:] = 7
    assert_array_equal(loop(agent, env, 300), loop(*twin, 303)[3:])


@every_agent
def test_bad_feedback_changes_nothing(name):
    (agent, env), twin = pair(name), pair(name)
    shape = env.observation_space.shape
    for reward in (np.nan, -np.inf, None, "1", np.ones(2)):
        with pytest.raises(ValueError, match="reward must be a finite number"):
            agent.tell(reward, np.zeros(shape))
    for sample in () if agent.needs == "reward" else (None, np.zeros(2), np.full(shape, np.nan)):
        with pytest.raises(ValueError, match="sample"):
            agent.tell(1.0, sample)
    assert_array_equal(loop(agent, env, 300), loop(*twin, 300))


@every_agent
def test_predict_gives_a_row_for_each_observation(name):
    agent, env = pair(name)
    loop(agent, env, 300)
    shape = env.observation_space.shape
    assert_array_equal(agent.predict(np.zeros(shape))[0], agent.theta)
    thetas, state = agent.predict(
        np.zeros((4, *shape)), state=None, episode_start=np.ones(4), deterministic=True
    )
    assert state is None
    assert_array_equal(thetas, [agent.theta] * 4)


@any_box
def test_a_constant_loss_of_zero_is_harmless(name):
    agent, env = pair(name, problem="Regression", coefficients=(0, 0), noise_std=0, bounds=(-1, 1))
    if agent.needs != "reward":
        agent = agent_for(name, env, loss=lambda theta, sample: 0.0, **SHORT.get(name, {}))
    for _ in range(1500):
        agent.tell(0.0, np.zeros(3))
    assert agent.theta in env.action_space


@every_agent
def test_it_never_touches_the_truth(name):
    class Secretive(perfenv.problems.Retail):
        compiled = False

        def __getattribute__(self, attribute):
            read.add(attribute)
            return super().__getattribute__(attribute)

    read = set()
    env = perfenv.PerformativeEnv(Secretive())
    perfenv.run(agent_for(name, env, **SHORT.get(name, {})), env, 600, seed=0)
    assert "loss" in read
    assert not read & {"risk", "risk_gradient", "optimum", "stable_point", "feedback_risk"}


@every_agent
def test_its_search_space_names_its_own_settings(name):
    cls, env = agents.STUDY_NAMES[name][0], make("Retail")
    for end in (0, 1):
        agent = agent_for(
            name, env, **{setting: span[end] for setting, span in cls.search_space.items()}
        )
        assert agent.ask() in env.action_space


@holding_agents
def test_tell_many_is_that_many_tells(name):
    (agent, env), twin = pair(name), pair(name)
    rng, deployed = np.random.default_rng(0), []
    while len(deployed) < 1500:
        count, theta = rng.integers(1, min(agent.hold, 2000) + 1), agent.ask()
        samples, rewards, *_ = zip(*(env.step(theta) for _ in range(count)), strict=True)
        with pytest.raises(ValueError, match="rewards must be finite"):
            agent.tell_many([*rewards[:-1], np.nan], samples)
        agent.tell_many(rewards, samples)
        deployed += [theta] * count
    assert_array_equal(deployed, loop(*twin, len(deployed)))
    with pytest.raises(ValueError, match="at most hold="):
        agent.tell_many(np.zeros(agent.hold + 1))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dfo", {"forgetting": 1}, r"forgetting must be a number in \[0, 1\)"),
        ("dfo", {"mixing_rate": 0}, "mixing_rate must"),
        ("dfo", {"eta0": -1}, "eta0 must"),
        ("dfo", {"theta0": [1, 2]}, r"theta0 must have the space's shape \(5,\)"),
        ("dfo", {"theta0": [31] * 5}, "theta0 must be finite and within the bounds"),
        ("dfo", {"seed": 0.5}, "seed must"),
        ("spsa", {"batch": 0}, "batch must"),
        ("rrm", {"damping": 0}, "damping must"),
        ("two-stage", {"draws": 3}, "draws must"),
        ("sgd-gd", {"loss": None}, "needs loss_gradient= or loss="),
    ],
)
def test_bad_settings_are_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        agent_for(name, make("Pricing"), **options)


def test_a_wrapper_that_changes_actions_hides_the_problem():
    env = gym.wrappers.RescaleAction(make("Pricing"), np.full(5, 0.0), np.full(5, 2.0))
    assert_array_equal(agents.DFOLambda.for_env(env).theta, np.ones(5))
    with pytest.raises(agents.UnsuitableError, match="needs loss"):
        agents.GreedySGD.for_env(env)


def test_the_default_start_in_an_open_box():
    space = gym.spaces.Box(np.array([-np.inf, 2, 0]), np.array([np.inf, np.inf, 4]), dtype=float)
    assert_array_equal(agents.SPSA(space).theta, [0, 2, 2])


@pytest.mark.parametrize("engine", ["step", "compiled"])
@pytest.mark.parametrize(
    ("name", "setting"),
    [("dfo", "eta0"), ("sgd-gd", "c0"), ("2pt-ii", "eta0"), ("rsgf", "eta"), ("epoch-dfo", "c0")],
)
def test_a_blow_up_is_an_error(name, setting, engine):
    # The loss is 1,000 times the default's.
    env = make("Regression", feature_std=1000**0.5, bounds=(-np.inf, np.inf))
    agent = agent_for(name, env, **{setting: 50})
    with pytest.raises(
        agents.DivergedError, match=rf"after \d+ samples: lower {setting}"
    ) as caught:
        perfenv.run(agent, env, 1e5, engine=engine)
    assert f"after {agent.samples} samples" in str(caught.value)
    for after in (
        agent.ask,
        lambda: agent.theta,
        lambda: perfenv.run(agent, env, 1, engine=engine),
    ):
        with pytest.raises(agents.DivergedError):
            after()
