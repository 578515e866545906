"""Problems as users write them."""

from dataclasses import dataclass, field
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    FastSubscriptions,
    Subscriptions,
    agent_for,
    final_thetas,
    make,
    subscriptions_risk,
)
from numpy.testing import assert_allclose, assert_array_equal

import perfenv
from perfenv import PerformativeEnv
from perfenv.envs.stepping import hold
from perfenv.measure.simulation import mean_of_series


@pytest.mark.parametrize("name", ["dfo", "spsa", "sgd-gd"])
def test_subscriptions_runs_alike_in_python_and_compiled(name):
    envs = PerformativeEnv(Subscriptions()), PerformativeEnv(FastSubscriptions())
    slow, fast = (perfenv.run(agent_for(name, env), env, 3000, seed=0) for env in envs)
    assert (slow.engine, fast.engine) == ("step", "compiled")
    assert_allclose(slow.thetas, fast.thetas, rtol=1e-9)


def test_it_finds_the_best_price():
    assert final_thetas("auto", PerformativeEnv(FastSubscriptions()), 1e5)[0] == pytest.approx(
        [12], abs=0.2
    )


def test_registering_gives_make_and_make_vec():
    perfenv.register("Subscriptions-v0", Subscriptions)
    try:
        assert gym.make("Subscriptions-v0", mixing_rate=0.5).unwrapped.problem == Subscriptions(0.5)
        assert gym.make_vec("Subscriptions-v0", 2).reset(seed=0)[0].shape == (2, 1)
    finally:
        del gym.registry["Subscriptions-v0"]


@dataclass(frozen=True)
class Queue(perfenv.Problem):
    """Any Python, a hidden state and whole-number samples. It declares no fields of its own."""

    theta0 = (1.0, 5.0)
    bounds = ((0.5, 2), (2, np.inf))

    def initial_state(self, rng):
        return {"waiting": [], "clock": Fraction(0)}

    def transition(self, state, theta, rng):
        state["waiting"] = [*state["waiting"], state["clock"]][rng.poisson(theta[0]) :]
        state["clock"] += Fraction(1, 3)
        return state

    def observe(self, state):
        return [len(state["waiting"])]

    def loss(self, theta, sample):
        return sample[0] + theta.sum()


def test_hidden_state_whole_numbers_and_bounds_by_coordinate():
    env = PerformativeEnv(Queue(theta0=(0.6, 3)))
    env.reset(seed=0)
    sample = env.step([0.5, 1e9])[0]
    assert sample.dtype == np.int64
    assert sample in env.observation_space
    assert_array_equal([env.action_space.low, env.action_space.high], [[0.5, 2], [2, np.inf]])


@dataclass(frozen=True)
class Derived(perfenv.Problem):
    name: str = "not numeric, so compiled methods do not see it"
    weights: np.ndarray = field(init=False)
    theta0: tuple = (0.0, 0.0)
    compiled = True
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2, 2), np.float32)

    def __post_init__(self):
        self.derive(weights=np.array([1.0, 2.0]))

    def initial_state(self, rng):
        return np.zeros((2, 2), int)

    def transition(self, state, theta, rng):
        return 0.5 * state + self.weights * theta + rng.normal(size=(2, 2))

    def loss(self, theta, sample):
        return np.sum((sample - theta - 1) ** 2)


@pytest.mark.parametrize("name", ["dfo", "lazy-sgd", "2pt-i"])
def test_derived_arrays_and_a_declared_space(name):
    env = PerformativeEnv(Derived())
    step, compiled = (
        perfenv.run(agent_for(name, env), env, 900, seed=0, engine=engine)
        for engine in ("step", "compiled")
    )
    assert_array_equal(step.thetas, compiled.thetas)
    assert env.step([0.1, 0.1])[0] in Derived.observation_space


def test_code_that_cannot_compile_names_the_method_and_the_way_out():
    class Fancy(Subscriptions):
        compiled = True

        def loss(self, theta, sample):
            return float(Fraction(1, 3) * int(sample[0]))

    with pytest.raises(
        perfenv.CompileError, match=r"Fancy.loss does not compile.*Fraction.*compiled = False"
    ) as caught:
        PerformativeEnv(Fancy())
    assert len(str(caught.value)) < 400


def test_a_subclass_that_breaks_an_inherited_promise_runs_in_python():
    class Scaled(perfenv.problems.Pricing):
        def loss(self, theta, sample):
            return 1000 * super().loss(theta, sample)

    env = PerformativeEnv(Scaled())
    env.reset(seed=0)
    assert env.step(np.ones(5))[1] == pytest.approx(1000 * make("Pricing").step(np.ones(5))[1])


class Treacherous(Subscriptions):
    compiled = True

    def transition(self, state, theta, rng):
        if theta[0] > 29:
            state[int(theta[0])] = 0
        return state + 1

    def loss(self, theta, sample):
        return np.nan if sample[0] > 570 else theta[0]


def test_a_stray_index_in_compiled_code_raises():
    env = PerformativeEnv(Treacherous())
    env.reset(seed=0)
    with pytest.raises(IndexError):
        env.step([30])


@pytest.mark.parametrize("name", ["dfo", "spsa"])
@pytest.mark.parametrize("engine", ["step", "compiled"])
def test_a_nan_loss_stops_both_engines_at_the_same_sample(name, engine):
    env = PerformativeEnv(Treacherous())
    agent = agent_for(name, env)
    with pytest.raises(ValueError, match="reward must be a finite number"):
        perfenv.run(agent, env, 1000, seed=0, engine=engine)
    assert (agent.samples, env.chain.sample[0]) == (70, 571)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"transition": lambda self, state, theta, rng: None}, "return state"),
        ({"transition": lambda self, state, theta, rng: np.zeros(2)}, "same shape"),
        ({"observe": lambda self, state: 1.0}, "must be an array"),
        ({"loss": lambda self, theta, sample: theta * sample}, "must return one number"),
    ],
)
def test_slips_are_explained(methods, message):
    with pytest.raises(ValueError, match=message):
        PerformativeEnv(type("Slip", (Subscriptions,), methods)())


def test_a_method_in_place_of_a_value_is_named():
    @dataclass(frozen=True)
    class Forgetful(perfenv.problems.Quartic):
        def optimum(self):
            return np.array([4.0])

    class Agent:
        ask = tell = theta = lambda self: np.zeros(1)

    with pytest.raises(TypeError, match=r"Forgetful\.optimum must be a value: add @property"):
        PerformativeEnv(Forgetful())
    with pytest.raises(TypeError, match=r"Agent\.theta must be a value: add @property"):
        perfenv.run(Agent(), gym.make("perfenv/Quartic-v0"), 10)


def test_finite_differences_stand_in_for_the_gradient():
    env = make("Regression")
    exact, numeric = (
        agent_for("sgd-gd", env),
        agent_for("sgd-gd", env, loss=env.unwrapped.problem.loss),
    )
    assert_allclose(
        *(perfenv.run(agent, env, 2000, seed=0).theta for agent in (exact, numeric)), atol=1e-5
    )


class SlowWeather(FastSubscriptions):
    """Noise that lasts far longer than the declared lag."""

    def transition(self, state, theta, rng):
        return state + 0.01 * (rng.poisson(1000 * np.exp(-theta[0] / 12)) - state)


@pytest.mark.parametrize(("problem", "settle"), [(FastSubscriptions(), 200), (SlowWeather(), 20)])
def test_the_error_bar_holds_under_autocorrelation(problem, settle):
    env, price = PerformativeEnv(problem), 12 * np.log(2)  # at which 500 is the settled mean

    def estimate(seed):
        env.reset(seed=seed)
        losses, _ = hold(env, np.array([price]), settle + 2000, keep=False)
        return mean_of_series(losses[settle:], settle)

    estimates = np.array([estimate(seed) for seed in range(200)])
    covered = abs(estimates[:, 0] - subscriptions_risk(price)) < 2.04 * estimates[:, 1]
    assert 0.89 <= covered.mean() <= 0.99


def test_a_sample_that_is_whole_by_chance_is_not_truncated():
    class Waiting(Subscriptions):
        def transition(self, state, theta, rng):
            return np.array([max(0, 9.5 - theta[0] * 2)])

    env = PerformativeEnv(Waiting())
    env.reset(seed=0)
    assert env.step([1.0])[0] == [7.5]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fraction_among_whole_numbers_is_an_error(compiled):
    methods = {"compiled": compiled, "observation_space": gym.spaces.Box(0, 1000, (1,), int)}
    env = PerformativeEnv(type("Counts", (Subscriptions,), methods)())
    with pytest.raises(ValueError, match="a fraction"):
        perfenv.run(agent_for("dfo", env), env, 10, seed=0)


def test_true_and_false_stay_so():
    class Flags(Subscriptions):
        def initial_state(self, rng):
            return np.zeros(2, bool)

        def transition(self, state, theta, rng):
            return state

        def loss(self, theta, sample):
            return (~sample).sum()

    env = PerformativeEnv(Flags())
    env.reset(seed=0)
    assert env.step([1.0])[1] == -2
