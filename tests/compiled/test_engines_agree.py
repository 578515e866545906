"""The engines give the same run, whatever the problem, the agent, the budget and its splits."""

import itertools
from dataclasses import dataclass

import pytest
from helpers import agent_for
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import agents
import perfenv
from perfenv import PerformativeEnv, problems

pytestmark = pytest.mark.filterwarnings("error:.*runs in Python")


@dataclass(frozen=True)
class Market(perfenv.Problem):
    """Arithmetic and draws alone, so Python's numbers are the compiled ones to the last bit."""

    taste: tuple[float, ...] = (1.0,)
    spread: float = 1.0
    mixing_rate: float = 0.1
    theta0: tuple[float, ...] = (0.0,)
    bounds: tuple[float, float] = (-3.0, 3.0)

    def initial_state(self, rng):
        return rng.normal(size=len(self.taste))

    def transition(self, state, theta, rng):
        for i in range(len(state)):
            shock = rng.laplace(0, self.spread) if rng.random() < 0.2 else rng.poisson(2.0) - 2
            state[i] += self.mixing_rate * (self.taste[i] - theta[i] / 2 + shock - state[i])
        return state

    def loss(self, theta, sample):
        total = 0.0
        for i in range(len(theta)):
            total += (theta[i] - sample[i]) * (theta[i] - sample[i])
        return total


class FastMarket(Market):
    compiled = True


RATES, SCALES = st.floats(0.05, 1), st.floats(0.1, 2)


@st.composite
def worlds(draw):
    """A compiled problem, the one to step beside it, and perhaps a change of the world."""
    rate = {"mixing_rate": draw(RATES)}
    vector = tuple(draw(st.lists(st.floats(-2, 2), min_size=1, max_size=4)))
    own = {"taste": vector, "theta0": (0.5,) * len(vector), "spread": draw(SCALES), **rate}
    built_in = draw(
        st.sampled_from(
            [
                None,
                problems.Pricing(base_demand=vector, noise_std=own["spread"], **rate),
                None,
                problems.RideShare(cost=2 * own["spread"], **rate),
            ]
        )
    )
    change = st.fixed_dictionaries(
        {"at": st.integers(0, 600), "fields": st.fixed_dictionaries({"mixing_rate": RATES})}
    )
    changes = draw(st.lists(change, max_size=2))
    return built_in or FastMarket(**own), built_in or Market(**own), changes


@pytest.mark.parametrize("name", [name for name in agents.STUDY_NAMES if name != "planner"])
@settings(max_examples=6)
@given(
    world=worlds(),
    parts=st.lists(st.integers(1, 400), min_size=1, max_size=4),
    engines=st.lists(st.sampled_from(["compiled", "step"]), min_size=1, max_size=3),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_run_in_parts_on_either_engine_is_one_run_of_steps(name, world, parts, engines, seed):
    compiled, stepped, changes = world
    env, twin = (PerformativeEnv(problem, changes=changes) for problem in (compiled, stepped))
    agent, other = agent_for(name, env, seed), agent_for(name, twin, seed)
    expected = perfenv.run(other, twin, sum(parts), seed=seed, engine="step")
    env.reset(seed=seed)
    paid = 0.0
    for samples, engine in zip(parts, itertools.cycle(["compiled", *engines])):
        paid += samples * perfenv.run(agent, env, samples, engine=engine).mean_loss[-1]
    assert_array_equal(agent.theta, expected.theta)
    assert_array_equal(agent.ask(), other.ask())
    assert_array_equal(env.chain.sample, twin.chain.sample)
    assert env.np_random.random() == twin.np_random.random()
    assert paid == pytest.approx(sum(parts) * expected.mean_loss[-1], rel=1e-9, abs=1e-9)
