"""The holding agents under constraints, against SciPy's minimum of the same bowl."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import agents

SIMPLEX = [LinearConstraint([[1, 1, 1]], 1, 1)]
LADDER = [LinearConstraint(np.eye(4)[:-1] - np.eye(4)[1:], -np.inf, 0)]
# The bowl's centre, the bounds, the start and the constraints.
CASES = {
    "face": ([0.8, 0.5, -0.4], (0, 1), [0.1, 0.1, 0.8], SIMPLEX),
    "vertex": ([1.5, 0, -0.3], (0, np.inf), [0, 0, 1], SIMPLEX),
    "ladder": ([0.2, 0.8, 0.4, 1.3], (0, 1), [0.1] * 4, LADDER),
    "budget": ([1, 0.8, 0.6], (0, 1), [0.1] * 3, [LinearConstraint([[1, 2, 3]], -np.inf, 2)]),
    "pinned": ([1, 0.8, 0.6], ([0, 0.3, 0], [2, 0.3, 1]), [0.1, 0.3, 0.1], []),
}


def agent_on(name, case, seed=0, **options):
    centre, bounds, start, constraints = CASES[case]
    low, high = (np.broadcast_to(side, len(centre)).astype(float) for side in bounds)
    space = gym.spaces.Box(low, high, dtype=float)
    options |= {"constraints": constraints} if constraints else {}
    return agents.STUDY_NAMES[name][0](space, start, seed=seed, **options), space


def learn(agent, space, case, samples, rng):
    centre, _, _, constraints = CASES[case]
    while agent.samples < samples:
        for theta in (agent.theta, agent.ask()):
            assert theta in space
            assert all(min(map(min, rows.residual(theta))) > -1e-9 for rows in constraints)
        agent.tell_many(0.2 * rng.standard_normal(agent.hold) - np.sum((theta - centre) ** 2))
    return agent.theta


@pytest.mark.parametrize("name", ["auto", "thrifty", "cma"])
@pytest.mark.parametrize("case", CASES)
def test_it_keeps_to_the_region_and_reaches_the_best_of_it(name, case):
    centre, _, start, constraints = CASES[case]
    space = agent_on(name, case)[1]

    def risk(theta):
        return np.sum((np.array(theta) - centre) ** 2)

    bounds = np.column_stack([space.low, space.high])
    best = minimize(risk, start, bounds=bounds, constraints=constraints, method="SLSQP").fun
    thetas = [
        learn(*agent_on(name, case, seed), case, 3e4, np.random.default_rng(seed))
        for seed in range(3)
    ]
    assert np.mean([risk(theta) for theta in thetas]) - best < 0.01 * (risk(start) - best)


@pytest.mark.parametrize("name", ["auto", "thrifty", "cma", "keep"])
def test_it_resumes_exactly_under_constraints(name, tmp_path):
    agent, space = agent_on(name, "face")
    learn(agent, space, "face", 2500, np.random.default_rng(0))
    agent.save(tmp_path / "agent")
    both = agent, agents.load(tmp_path / "agent")
    first, second = (learn(own, space, "face", 6000, np.random.default_rng(1)) for own in both)
    assert (first == second).all()


@pytest.mark.parametrize("name", ["rrm", "two-stage", "perfgd", "stateful-perfgd"])
def test_the_others_refuse_before_any_work(name):
    with pytest.raises(agents.UnsuitableError, match="cannot keep to constraints"):
        agent_on(name, "pinned", loss=lambda theta, sample: 0.0)
