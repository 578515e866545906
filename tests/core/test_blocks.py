"""Constraints that fall into blocks, against SciPy's solvers and the conditions of optimality."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, null_space
from scipy.optimize import Bounds, LinearConstraint, linprog, minimize

import agents
from perfenv import Simplex
from perfenv.compiled.projection import CompiledPolytope, confine
from perfenv.core.constraints import Polytope
from perfenv.core.extent import extent_of


def shuffled_blocks(rng):
    """Sums of every kind, a block of two rows and loose coordinates, with a θ that they allow."""
    parts = [rng.uniform(0.3, 3, (1, k)) * rng.choice([-1, 1], k) for k in (1, 2, 3, 4, 5)]
    matrix = block_diag(*parts, rng.normal(size=(2, 3)), np.zeros((0, 2)))
    matrix = matrix[rng.permutation(7)][:, rng.permutation(20)]
    inside = rng.normal(size=20)
    reach = rng.choice([0, 0.3, 1, 2, np.inf], (2, 20), p=[0.1, 0.3, 0.25, 0.25, 0.1])
    room = rng.choice([0, 0.5, np.inf], (2, 7), p=[0.6, 0.2, 0.2])
    limits = LinearConstraint(matrix, matrix @ inside - room[0], matrix @ inside + room[1])
    return Polytope.of(inside - reach[0], inside + reach[1], limits), inside


def both_projections(allowed, theta, units):
    compiled = theta.copy()
    confine(copy.deepcopy(CompiledPolytope(allowed, units)), compiled, 0.0)
    return allowed.project(theta, units), compiled


def lowest(allowed, slope):
    return linprog(slope, *allowed.half_spaces, bounds=(None, None))


@pytest.mark.filterwarnings("ignore:Equality and inequality")
@pytest.mark.parametrize("seed", range(12))
def test_both_projections_match_a_quadratic_program(seed):
    rng = np.random.default_rng(seed)
    allowed, inside = shuffled_blocks(rng)
    assert len(allowed.blocks) == 8
    units, theta = rng.uniform(0.3, 3, 20), inside + 2 * rng.normal(size=20)
    binding = np.isfinite(allowed.lower) | np.isfinite(allowed.upper)
    rows = (part[binding] for part in (allowed.matrix, allowed.lower, allowed.upper))
    expected = minimize(
        lambda x: (np.sum(((x - theta) / units) ** 2), 2 * (x - theta) / units**2),
        inside,
        jac=True,
        method="SLSQP",
        bounds=Bounds(allowed.low, allowed.high),
        constraints=LinearConstraint(*rows),
        options={"ftol": 1e-14, "maxiter": 500},
    ).x
    for nearest in both_projections(allowed, theta, units):
        assert_allclose(nearest, expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "floor"), [((400, 4), 0), ((5, 3, 6), 0.01), ((1000,), 1e-4)])
@pytest.mark.parametrize("distance", [1e-3, 1, 1e9])
def test_a_table_is_projected_as_sorting_does_it(shape, floor, distance):
    allowed = Polytope.of(np.full(shape, floor), np.full(shape, np.inf), Simplex())
    k = shape[-1]
    theta = 1 / k + distance * np.random.default_rng(0).normal(size=allowed.low.size)
    rows = theta.reshape(-1, k) - theta.reshape(-1, k).max(axis=1, keepdims=True)
    shifts = (np.cumsum(-np.sort(-rows), axis=1) - (1 - k * floor)) / np.arange(1, k + 1)
    expected = floor + np.maximum(rows - shifts.max(axis=1, keepdims=True), 0)
    for nearest in both_projections(allowed, theta, 1.0):
        assert_allclose(nearest, expected.ravel(), atol=1e-12 * max(1, distance))  # θ's rounding
        assert_allclose(nearest.reshape(-1, k).sum(axis=1), 1, rtol=1e-12)
        assert nearest.min() >= floor


@pytest.mark.parametrize("seed", range(4))
def test_the_extent_matches_linear_programs_on_the_whole(seed):
    rng = np.random.default_rng(seed)
    allowed, inside = shuffled_blocks(rng)
    extent = extent_of(allowed, inside)
    for j, axis in enumerate(np.eye(20)):
        for sign, side in ((1, extent.low), (-1, extent.high)):
            end = lowest(allowed, sign * axis).x
            assert side[j] == pytest.approx(-sign * np.inf if end is None else end[j], abs=1e-7)
    points = extent.points(rng, 40)
    assert allowed.keeps(points).all()
    moves = ((points - extent.centre) / np.where(extent.units > 0, extent.units, 1)).round(12)
    assert null_space(moves, 1e-8).shape[1] == 20 - extent.dimension
    assert_allclose(moves @ extent.basis @ extent.basis.T, moves, atol=1e-7)
    assert_allclose(extent.basis.T @ extent.basis, np.eye(extent.dimension), atol=1e-12)
    normals, limits = allowed.half_spaces
    reach = np.linalg.norm(normals * extent.units @ extent.basis, axis=1)
    assert (normals @ extent.centre + extent.radius * reach <= limits + 1e-7).all()
    assert extent.radius > 0.01


def test_rows_of_a_simplex_have_their_known_ball_and_are_sampled_evenly():
    allowed = Polytope.of(np.zeros((400, 4)), np.ones((400, 4)), Simplex())
    extent = extent_of(allowed, allowed.middle())
    assert extent.dimension == 1200
    assert_allclose(extent.centre, 0.25)
    assert extent.radius * 0.5 == pytest.approx(12**-0.5)  # the inradius of that tetrahedron
    rng = np.random.default_rng(0)
    assert extent.points(rng, 10)[2:].var() == pytest.approx(3 / 80, rel=0.05)  # Dirichlet(1)'s
    assert_allclose(np.sort(extent.vertex(rng).reshape(400, 4)), [[0, 0, 0, 1]] * 400, atol=1e-9)


@pytest.mark.parametrize("name", ["dfo-plus", "cma"])
def test_an_agent_takes_a_simplex_in_a_list_on_an_open_box(name):
    first = LinearConstraint(np.eye(1, 12), ub=0.5)
    space = gym.spaces.Box(-np.inf, np.inf, (4, 3), np.float64)
    agent = agents.STUDY_NAMES[name][0](space, seed=0, constraints=[Simplex(), first])
    assert_array_equal(agent.theta.round(9), np.full((4, 3), 1 / 3).round(9))
    for _ in range(12_000 if name == "cma" else 3000):
        theta = agent.ask()
        assert theta.min() >= 0
        assert abs(theta.sum(axis=1) - 1).max() < 1e-9
        assert theta[0, 0] <= 0.5 + 1e-9
        agent.tell(theta[:, 0].sum())
    assert agent.theta[:, 0].sum() > 1.6  # from 4/3


@pytest.mark.parametrize(
    ("shape", "low", "message"),
    [
        ((30, 4), 0.3, r"region is empty.*theta\[29, 0\] \+ theta\[29, 1\]"),
        ((3, 4), 1.5, "region is empty"),
        ((2, 1001), 0, "up to 1000 coordinates"),
        ((100_000, 4), 0, "rows times coordinates"),
    ],
)
def test_what_cannot_be_kept_is_refused(shape, low, message):
    with pytest.raises(ValueError, match=message):
        agents.Region(gym.spaces.Box(low, 2, shape), constraints=Simplex())
