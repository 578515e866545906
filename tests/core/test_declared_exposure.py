from dataclasses import dataclass

import numpy as np
import pytest

import perfenv
from agents.base.hints import hints_of
from perfenv.core.members import exposure_of


@dataclass(frozen=True)
class Plain(perfenv.Problem):
    theta0 = ((1.0, 2.0), (3.0, 4.0))

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return state

    def loss(self, theta, sample):
        return np.sum(theta**2)


def having(**members):
    return dataclass(frozen=True)(type("Mine", (Plain,), members))


def test_an_exposure_gets_theta_in_its_shape():
    exposure = exposure_of(having(exposure=lambda self, theta: theta[0] * theta[1])())
    theta = np.arange(1.0, 5.0)
    assert exposure(theta).tolist() == [3, 8]
    np.testing.assert_allclose(exposure.jacobian(theta), [[3, 0, 1, 0], [0, 4, 0, 2]], atol=1e-8)


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"exposure": 2.5},
        {"exposure": 2.5, "__annotations__": {"exposure": float}},
        {"exposure": np.sqrt, "__annotations__": {"exposure": object}},
        {"exposure": property(lambda self: 2.5)},
        {"exposure": lambda self, policies, years: policies * years},
    ],
)
def test_another_use_of_the_word_is_no_exposure(members):
    problem = having(**members)()
    assert exposure_of(problem) is None
    assert hints_of(perfenv.PerformativeEnv(problem)).exposure is None


@pytest.mark.parametrize("members", [{}, {"exposure": (1.0, 0.0)}])
def test_a_jacobian_needs_its_exposure(members):
    with pytest.raises(TypeError, match="`exposure` must be a method"):
        having(exposure_jacobian=lambda self, theta: theta, **members)()


def test_a_new_exposure_does_not_inherit_the_jacobian_of_the_old():
    parent = having(exposure=lambda self, t: t[0], exposure_jacobian=lambda self, t: np.eye(2, 4))
    same, child = (
        dataclass(frozen=True)(type("Child", (parent,), members))()
        for members in ({}, {"exposure": lambda self, theta: -theta[0]})
    )
    assert exposure_of(same).given_jacobian is not None
    assert hints_of(perfenv.PerformativeEnv(child)).exposure_jacobian is None
    np.testing.assert_allclose(exposure_of(child).jacobian(np.ones(4)), -np.eye(2, 4), atol=1e-8)
