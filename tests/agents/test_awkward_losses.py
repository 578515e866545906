"""Every agent that we recommend, at its defaults, on losses that break a plain mean."""

import math
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from helpers import agent_for, final_thetas, make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import expit

import agents
import perfenv

recommended = pytest.mark.parametrize("name", ["dfo-plus", "auto", "thrifty", "spsa", "cma"])
FREAK_TIMES = (5, 300, 2000, 20_000, 45_000)


@dataclass(frozen=True)
class Bowl(perfenv.Problem):
    """The state trails θ, and the loss is its squared distance from `centre`, plus noise."""

    centre: tuple = (1.5, 1.5)
    penalised: float = 0.0
    """The radius of a disc round the centre, in which θ costs a million."""
    log_normal: float = 0.0
    """If not 0, the noise is log-normal with this σ."""
    freak: float = 0.0
    """A loss added at each of `FREAK_TIMES`."""
    accident: float = 0.0
    """A loss whose chance rises from 0 to 1% with θ's first coordinate."""
    claim: float = 0.0
    """A loss with a chance of 0.5%, whose size is this times 1 + (θ's first coordinate + 1)²."""
    scale: float = 1.0
    shift: float = 0.0
    theta0: tuple = (0.0, 0.0)
    bounds: tuple = (-3.0, 3.0)
    compiled = True

    def initial_state(self, rng):
        return np.zeros(4)

    def transition(self, state, theta, rng):
        state[0] += 0.3 * (theta[0] - state[0])
        state[1] += 0.3 * (theta[1] - state[1])
        state[2] += 1
        noise, luck = rng.standard_normal(), rng.random()
        state[3] = math.exp(self.log_normal * noise) if self.log_normal else noise
        if int(state[2]) in FREAK_TIMES:
            state[3] += self.freak
        if luck < 0.01 / (1 + math.exp(2 - 2 * theta[0])):
            state[3] += self.accident
        if luck < 0.005:
            state[3] += self.claim * (1 + (theta[0] + 1) ** 2)
        return state

    def loss(self, theta, sample):
        x, y = self.centre[0], self.centre[1]
        loss = (sample[0] - x) ** 2 + (sample[1] - y) ** 2 + sample[3]
        if math.hypot(theta[0] - x, theta[1] - y) < self.penalised:
            loss += 1e6
        return self.shift + self.scale * loss


def ends(name, samples=5e4, seeds=3, **fields):
    return final_thetas(name, perfenv.PerformativeEnv(Bowl(**fields)), samples, seeds)


def distances(thetas, point=(1.5, 1.5)):
    return np.linalg.norm(thetas - point, axis=1)


@recommended
@pytest.mark.parametrize("radius", [0.3, 0.6])
def test_it_recommends_a_good_theta_outside_a_penalised_disc(name, radius):
    away = distances(ends(name, penalised=radius), (1.5, 1.5))
    assert away.min() >= radius
    assert away.mean() < radius + 0.75  # the start is 2.1 away


@pytest.mark.parametrize("name", ["auto", "thrifty"])
def test_it_finds_a_disc_that_no_probe_would_meet(name):
    away = distances(ends(name, penalised=0.1))
    assert 0.1 <= away.min() <= away.max() < 0.3


@recommended
def test_it_makes_progress_under_log_normal_noise(name):
    assert distances(ends(name, 1e5, log_normal=1.5)).mean() < 0.7


@pytest.mark.slow
@recommended
def test_clipped_rewards_show_a_slope_that_the_mean_hides(name):
    """At σ = 3 the mean of all 10^5 losses has a standard error of 26, and the bowl is 4.5 deep."""
    env = gym.wrappers.ClipReward(perfenv.PerformativeEnv(Bowl(log_normal=3.0)), -50, 0)
    assert distances(final_thetas(name, env, 1e5, 3)).mean() < 0.7


@recommended
def test_it_recovers_from_a_few_huge_losses(name):
    assert distances(ends(name, freak=1e9)).max() < 0.25


@recommended
@pytest.mark.parametrize(
    ("fields", "mean_rare_loss"),
    [
        ({"accident": 1000.0}, lambda x: 10 * expit(2 * x - 2)),
        ({"claim": 200.0}, lambda x: 1 + (x + 1) ** 2),
    ],
    ids=["by-chance", "by-size"],
)
def test_a_real_risk_of_rare_losses_decides_the_optimum(name, fields, mean_rare_loss):
    def risk(x):
        return (x - 1.5) ** 2 + mean_rare_loss(x)

    best = minimize_scalar(risk, bounds=(-3, 3)).fun
    x, y = ends(name, 3e5, **fields).T
    # An agent that cut those losses off would end at 1.5.
    assert np.mean(risk(x) + (y - 1.5) ** 2) - best < (risk(1.5) - best) / 4


@recommended
@pytest.mark.parametrize(("centre", "best"), [((4.0, 1.0), (3, 1)), ((4.0, -4.0), (3, -3))])
def test_it_reaches_an_optimum_on_a_bound_or_in_a_corner(name, centre, best):
    assert distances(ends(name, seeds=2, centre=centre), best).max() < 0.25


@recommended
def test_the_units_of_the_loss_do_not_matter(name):
    plain = ends(name, 1e4, seeds=1)
    assert_allclose(ends(name, 1e4, seeds=1, scale=1e-10), plain, atol=0.01)
    assert_allclose(ends(name, 1e4, seeds=1, shift=1e9), plain, atol=0.01)


@pytest.mark.slow
@recommended
def test_it_never_ends_on_an_unstable_queue(name):
    env = make("Queue", bounds=((2, 4), (7, 15)))
    price, service = final_thetas(name, env, 1e5, seeds=20).T
    arrivals = 10 / (1 + np.exp(price - 4.1))
    assert (arrivals < service).all()
    risks = arrivals * (1 / (service - arrivals) - price) + 0.1 * service**2
    assert np.median(risks) < -12  # it starts at −7.4, and the optimum is −13.1


@pytest.mark.parametrize(
    ("name", "settings"),
    [("rrm", {"batch": 40}), ("two-stage", {"draws": 40, "base_samples": 40, "wait": 1})],
)
@pytest.mark.parametrize(("scale", "shift"), [(1e-10, 0), (1, 1e9)])
def test_a_refit_does_not_depend_on_the_units_of_the_loss(name, settings, scale, shift):
    def final(scale, shift):
        env = make("Regression", coefficients=(5, -5))
        loss = env.unwrapped.problem.loss
        agent = agent_for(name, env, loss=lambda *both: shift + scale * loss(*both), **settings)
        return perfenv.run(agent, env, 200).theta

    plain = final(1, 0)
    assert abs(plain).min() > 1
    assert_allclose(final(scale, shift), plain, atol=0.01)


def test_cma_does_not_read_uninitialised_memory(monkeypatch):
    def final(leftover):
        monkeypatch.setattr(np, "empty", lambda shape, *kind: np.full(shape, leftover, *kind))
        agent = agents.CMA(gym.spaces.Box(-1, 1, (1,), float), seed=0, wait=0, batch=1, growth=1)
        for _ in range(400):
            agent.tell(0.0)
        return agent.ask()

    import cmaes  # noqa: F401  (before NumPy is tampered with)

    assert_array_equal(final(0.0), final(1.0))


@pytest.mark.parametrize("name", ["cma", "two-stage", "perfgd", "auto", "thrifty"])
def test_too_many_coordinates_are_refused_with_the_limit(name):
    cls = agents.STUDY_NAMES[name][0]
    loss = {"loss": lambda theta, sample: 0.0} if cls.needs == "loss" else {}
    with pytest.raises(agents.UnsuitableError, match=r"up to \d+ coordinates, got 10000"):
        cls(gym.spaces.Box(-1, 1, (10_000,), float), **loss)
