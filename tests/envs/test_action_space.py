import copy

import numpy as np
from gymnasium.vector.utils import batch_space
from scipy.optimize import LinearConstraint

from perfenv.core.constraints import Polytope
from perfenv.envs.action_space import action_space_of


def test_samples_keep_the_constraints_and_follow_the_seed():
    simplex = Polytope.of(np.zeros(3), np.full(3, np.inf), LinearConstraint([1, 1, 1], 1, 1))
    space = action_space_of(simplex, np.array([1.0, 0, 0]))
    space.seed(0)
    twin = copy.deepcopy(space)
    thetas = np.array([space.sample() for _ in range(20)])
    assert np.allclose(thetas.sum(axis=1), 1)
    assert thetas.std(axis=0).min() > 0.1
    assert all(theta in space for theta in thetas)
    assert np.full(3, 0.5) not in space
    assert np.array_equal(twin.sample(), thetas[0])
    rows = batch_space(space, 4)
    assert np.allclose(rows.sample().sum(axis=1), np.ones(4))
    assert thetas[:4] in rows
    assert np.vstack([thetas[:3], np.ones(3)]) not in rows
