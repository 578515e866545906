"""The agents that step along random directions or gradients, under constraints and pins."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import agents
from agents import DFOPlus

CUBE = gym.spaces.Box(0, 1, (3,), float)
PINNED = gym.spaces.Box(np.array([0, 0.2, 0]), np.array([1, 0.2, 1]), dtype=float)
SIMPLEX = LinearConstraint([[1, 1, 1]], 1, 1)
LADDER = LinearConstraint([[1, -1, 0], [0, 1, -1]], ub=0)
# The space, the constraint, the centre of a round bowl, and its projection, worked by hand.
CASES = {
    "face": (CUBE, SIMPLEX, [0.8, 0.5, -0.2], [0.65, 0.35, 0]),
    "vertex": (CUBE, SIMPLEX, [1.3, 0, -0.1], [1, 0, 0]),
    "ladder": (CUBE, LADDER, [0.6, 0.4, 0.8], [0.5, 0.5, 0.8]),
    "pin": (PINNED, None, [1.2, 0.3, 0.7], [1, 0.2, 0.7]),
}


def learn(cls, case, samples, **options):
    space, constraint, centre, _ = CASES[case]
    if cls is agents.GreedySGD:
        options["loss_gradient"] = lambda theta, sample: 2 * (theta - centre) + sample
    else:
        options["mixing_rate"] = 1
    agent = cls(space, [0.2, 0.2, 0.6], seed=0, constraints=constraint, **options)
    deployed = []
    for noise in 0.02 * np.random.default_rng(0).standard_normal((samples, 3)):
        deployed.append(agent.ask())
        agent.tell(noise[0] - (gap := deployed[-1] - centre) @ gap, noise)
    return np.array([*deployed, agent.theta])


# A polytope costs each agent a compilation of its own.
@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=pytest.mark.slow) if CASES[case][1] else case for case in CASES],
)
@pytest.mark.parametrize(
    ("cls", "samples"),
    [
        (agents.DFOLambda, 60_000),
        (DFOPlus, 20_000),
        (agents.SPSA, 20_000),
        (agents.GreedySGD, 3000),
    ],
)
def test_it_keeps_to_the_region_and_reaches_its_edge(cls, samples, case):
    space, constraint, _, optimum = CASES[case]
    thetas = learn(cls, case, samples)
    assert ((space.low <= thetas) & (thetas <= space.high)).all()
    if constraint:
        sums = thetas @ constraint.A.T
        assert ((constraint.lb - 1e-9 <= sums) & (sums <= constraint.ub + 1e-9)).all()
    assert_allclose(thetas[-1], optimum, atol=0.05)


@pytest.mark.slow
def test_dfo_plus_with_its_switches_off_is_dfo_here_too():
    off = dict.fromkeys(["baseline", "averaging", "adaptive", "per_coordinate"], False)
    assert_array_equal(learn(DFOPlus, "face", 2000, **off), learn(agents.DFOLambda, "face", 2000))


@pytest.mark.parametrize(
    "name", ["2pt-i", "2pt-ii", "epoch-dfo", "rsgf", "lazy-sgd", "conditional-gradient"]
)
def test_the_others_refuse_before_any_work(name):
    with pytest.raises(agents.UnsuitableError, match="cannot keep to constraints"):
        agents.STUDY_NAMES[name][0](PINNED)


def test_plain_spsa_is_refused():
    with pytest.raises(ValueError, match="robust=False cannot"):
        agents.SPSA(CUBE, constraints=SIMPLEX, robust=False)
