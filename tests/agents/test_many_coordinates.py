"""What agents say of a θ that is too large for them, or for the budget."""

import re

import gymnasium as gym
import numpy as np
import pytest
from helpers import agent_for, make
from numpy.testing import assert_allclose

import agents
import perfenv
from agents.base.shifted_differences import shifted_differences

CAPPED = ["cma", "two-stage", "perfgd", "stateful-perfgd", "auto", "thrifty"]
WIDE = 2001
ENVS = {
    "exposed": lambda: make("WideRegression", features=WIDE),
    "not exposed": lambda: make("Pricing", base_demand=np.ones(WIDE)),
    "no loss": lambda: gym.wrappers.TransformObservation(ENVS["not exposed"](), abs, None),
    "copies": lambda: gym.make_vec("perfenv/WideRegression-v0", 2, features=WIDE),
}


@pytest.mark.parametrize(
    ("kind", "advised", "missing"),
    [
        ("exposed", ["guided"], []),
        ("not exposed", ["dfo-plus", "sgd-gd"], ["exposure"]),
        ("no loss", ["dfo-plus"], ["loss", "exposure"]),
        ("copies", ["dfo-plus"], []),
    ],
)
def test_a_refusal_for_size_advises_agents_that_take_the_env(kind, advised, missing):
    env = ENVS[kind]()
    for name in CAPPED:
        with pytest.raises(agents.UnsuitableError, match=f"coordinates, got {WIDE}") as refusal:
            agent_for(name, env)
        _, advice, *condition = str(refusal.value).split(". ")
        assert re.findall(r"\((.+?)\)", advice) == advised
        assert re.findall(r"`(\w+)`", "".join(condition)) == missing
    for name in advised:
        assert agent_for(name, env).ask() in env.action_space


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("perfgd", {"batch": 7, "wait": 2}),
        ("stateful-perfgd", {"batch": 5}),
        ("stateful-perfgd", {"batch": 5, "history": 9}),
        ("two-stage", {"draws": 20, "wait": 3, "base_samples": 30}),
        ("rrm", {"batch": 40}),
    ],
)
def test_status_foretells_the_sample_at_which_theta_moves(name, settings):
    env = make("Pricing")
    agent = agent_for(name, env, **settings)
    start, promise = agent.theta, re.search(r"(\d+) samples", agent.status)
    for _ in range(int(promise[1])):
        assert promise[0] in agent.status
        assert (agent.theta == start).all()
        perfenv.run(agent, env, 1)
    assert agent.status == ""
    assert (agent.theta != start).any()


@pytest.mark.parametrize("name", ["perfgd", "stateful-perfgd", "two-stage", "rrm"])
def test_status_says_when_there_is_nothing_to_gain(name):
    short = {"draws": 5, "base_samples": 5} if name == "two-stage" else {"batch": 5}
    box, cls = gym.spaces.Box(-1, 1, (2,), float), agents.STUDY_NAMES[name][0]
    agent = cls(box, seed=0, loss=lambda theta, sample: 1.0, mixing_rate=1, **short)
    for _ in range(100):
        agent.tell(-1.0, agent.ask())
    assert re.search("was 0|least at the start|no refit did better", agent.status)


STRAY = np.where(np.arange(1000) == 500, 11.0, 0.0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda env: env.step(STRAY), r"theta\[500\] is 11.0, outside -10.0 to 10.0"),
        (lambda env: env.step(["a"] * 1000), "array of numbers"),
        (lambda env: agent_for("keep", env, theta0=STRAY), r"theta\[500\] is 11"),
        (lambda env: gym.make(env.spec.id, theta0=STRAY), r"theta\[500\] is 11"),
        (lambda env: gym.make(env.spec.id, theta0=STRAY * np.nan), "finite"),
        (lambda env: gym.make(env.spec.id, bounds=(STRAY + 1, STRAY)), "low < high"),
        (lambda env: perfenv.evaluate(STRAY, env), "lie in"),
    ],
)
def test_a_message_does_not_list_a_thousand_numbers(mistake, message):
    with pytest.raises(ValueError, match=message) as refusal:
        mistake(make("WideRegression", features=1000))
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize("compiled", [True, False])
def test_the_slope_through_the_samples_is_that_of_the_closed_form(compiled):
    env, rng = make("Pricing", base_demand=np.ones(30)), np.random.default_rng(0)
    python = {} if compiled else {"loss": lambda theta, sample: -theta @ sample}
    theta, samples, jacobian = (rng.normal(size=shape) for shape in (30, (70, 30), (30, 30)))
    slope = shifted_differences(agent_for("perfgd", env, **python).oracle, theta, samples, jacobian)
    assert_allclose(slope, -theta @ jacobian, atol=1e-8)


def test_a_short_sample_takes_differences_along_its_own_numbers():
    rng, seen = np.random.default_rng(0), []
    theta, samples, jacobian = (rng.normal(size=shape) for shape in (250, (5, 4), (4, 250)))
    jacobian *= np.array([[1e-3], [1.0], [1e2], [0.0]])  # θ does not move the last
    box = gym.spaces.Box(-5, 5, (250,), float)
    agent = agents.PerfGD(box, loss=lambda t, z: seen.append(z[3]) or z @ z, loss_gradient=np.add)
    slope = shifted_differences(agent.oracle, theta, samples, jacobian)
    assert_allclose(slope, 2 * samples.mean(axis=0) @ jacobian, atol=1e-5)
    assert sorted(seen) == sorted([*samples[:, 3]] * 6)


def test_the_advice_asks_only_for_what_guided_needs():
    env = make("WideRegression", features=WIDE)
    with pytest.raises(agents.UnsuitableError, match=r"if it is given `exposure`\.$"):
        agents.PerfGD(env.action_space, loss=env.unwrapped.problem.loss)

    class NoGradient(type(env.unwrapped.problem)):
        loss_gradient = None

    with pytest.raises(agents.UnsuitableError, match=r"Use Guided.*slow with no `loss_gradient`"):
        agents.PerfGD.for_env(perfenv.PerformativeEnv(NoGradient(features=WIDE)))


def test_two_stage_finds_the_optimum_of_many_coordinates():
    env = make("Pricing", base_demand=np.linspace(-5, 5, 30), noise_std=0, mixing_rate=1)
    theta = perfenv.run(agent_for("two-stage", env, base_samples=40), env, 11_000, seed=0).theta
    assert_allclose(theta, env.unwrapped.problem.optimum, atol=1e-4)
