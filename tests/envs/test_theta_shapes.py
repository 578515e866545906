"""A θ with several axes means what the same problem means with a flat θ."""

import dataclasses
import pickle
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

import agents
import perfenv

CUBE = (2, 1, 3)
TARGET = np.linspace(-1, 1, 6)
TABLE, ZEROS = TARGET.reshape(2, 3), np.zeros((2, 3))


@dataclass(frozen=True)
class Tracking(perfenv.Problem):
    """Each method fails or gives another number unless θ comes in the shape of `target`."""

    target: np.ndarray = TABLE
    theta0: np.ndarray = ZEROS
    bounds: tuple = (-2.0, 2.0)
    mixing_rate: float = 0.5

    def initial_state(self, rng):
        return np.zeros(self.target.shape)

    def transition(self, state, theta, rng):
        return state + self.mixing_rate * (self.target + theta / 4 - state)

    def observe(self, state, theta, rng):
        theta /= 4  # which must not reach the chain
        return (state + theta).ravel() + 0.1 * rng.standard_normal(6)

    def loss(self, theta, sample):
        return ((theta - sample.reshape(self.target.shape)) ** 2).sum()

    def loss_gradient(self, theta, sample):
        return 2 * (theta - sample.reshape(self.target.shape))

    def metrics(self, theta, sample):
        return {"axes": theta.ndim}

    def risk(self, theta):
        return ((theta / 2 - self.target) ** 2).sum() + 0.06

    def risk_gradient(self, theta):
        return theta / 2 - self.target

    @property
    def optimum(self):
        return 2 * self.target

    stable_point = optimum


@dataclass(frozen=True)
class Compiled(Tracking):
    compiled = True


def tracking(shape, cls=Tracking, **fields):
    return cls(TARGET.reshape(shape), np.zeros(shape), **fields)


def trained(name, problem, samples=400, **options):
    cls, settings = agents.STUDY_NAMES[name]
    env = perfenv.PerformativeEnv(problem)
    agent = cls.for_env(env, seed=0, **settings)
    return agent, env, perfenv.run(agent, env, samples, seed=0, **options)


@pytest.mark.parametrize("name", [name for name in agents.STUDY_NAMES if name != "planner"])
def test_every_agent_takes_the_steps_that_it_takes_on_a_vector(name, tmp_path):
    flat = trained(name, tracking(6))[2]
    for shape in ((2, 3), CUBE):
        agent, env, result = trained(name, tracking(shape))
        assert result.theta.shape == agent.ask().shape == shape
        assert_array_equal(result.thetas.reshape(-1, 6), flat.thetas)
        assert_array_equal(result.mean_loss, flat.mean_loss)
    agent.save(tmp_path / "agent.npz")
    assert_array_equal(agents.load(tmp_path / "agent.npz", env).ask(), agent.ask())


@pytest.mark.filterwarnings("error:.*runs in Python")
@pytest.mark.parametrize("name", ["dfo-plus", "sgd-gd"])
def test_compiled_code_gives_pythons_numbers(name):
    result = trained(name, tracking(CUBE, Compiled), engine="compiled")[2]
    assert_allclose(result.thetas, trained(name, tracking(CUBE))[2].thetas, atol=1e-9)


def test_the_env_its_copies_and_its_changes():
    changes = [{"at": 2, "fields": {"target": np.full(CUBE, 50.0)}}]
    env = perfenv.PerformativeEnv(tracking(CUBE), "rgb_array", changes=changes)
    env.reset(seed=0)
    theta = env.action_space.sample()
    assert theta.shape == CUBE
    assert env.step(theta)[-1]["axes"] == 3
    assert env.render().ndim == 3
    twin = pickle.loads(pickle.dumps(env))
    rewards = [[own.step(theta)[1] for _ in range(2)] for own in (env, twin)]
    assert rewards[0] == rewards[1]
    assert rewards[0][1] < -1000 < rewards[0][0]
    with pytest.raises(ValueError, match=r"must have shape \(2, 1, 3\)"):
        env.step(theta.ravel())
    theta[1, 0, 2] = 3
    with pytest.raises(ValueError, match=r"theta\[1, 0, 2\] is 3"):
        env.step(theta)
    turned = {"theta0": np.zeros((3, 2)), "target": np.zeros((3, 2))}
    with pytest.raises(ValueError, match="alters the size"):
        perfenv.PerformativeEnv(Tracking(), changes=[{"at": 1, "fields": turned}])


@pytest.mark.parametrize(
    ("bounds", "high"),
    [
        ((-1, [1, 2, 3]), [[1, 2, 3]] * 2),
        ((-1, [[1], [2]]), [[1] * 3, [2] * 3]),
        (Bounds(-1, [[1], [2]]), [[1] * 3, [2] * 3]),
        ((-np.ones((2, 3)), np.ones((2, 3))), [[1] * 3] * 2),
        ({"low": -1, "high": [1, None, 3]}, [[1, np.inf, 3]] * 2),
        ([(-1, k) for k in range(1, 7)], [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_bounds_broadcast(bounds, high):
    space = perfenv.PerformativeEnv(Tracking(bounds=bounds)).action_space
    assert_array_equal(space.low, -np.ones((2, 3)))
    assert_array_equal(space.high, high)


def test_bounds_that_do_not_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"bounds must have θ's shape \(2, 3\)"):
        Tracking(bounds=(-1, [1, 2]))


def test_a_simplex_needs_no_bounds():
    @dataclass(frozen=True)
    class Shares(Tracking):
        bounds: tuple = (-np.inf, np.inf)
        constraints = perfenv.Simplex()

    env = perfenv.PerformativeEnv(Shares(theta0=np.full((2, 3), 1 / 3)))
    env.reset(seed=0)
    assert (env.action_space.low.min(), env.action_space.high.max()) == (0, 1)
    batch = gym.vector.utils.batch_space(env.action_space, 5)
    thetas = batch.sample()
    assert thetas in batch
    assert_allclose(thetas.sum(axis=2), np.ones((5, 2)))
    env.step(thetas[0].astype(np.float32))
    with pytest.raises(ValueError, match=r"breaks constraint 1 \(theta\[1, 0\] \+"):
        env.step([[1, 0, 0], [0.5, 0.5, 1e-5]])
    with pytest.raises(ValueError, match=r"theta\[0, 2\] is -0.2"):
        Shares(theta0=[[0.6, 0.6, -0.2], [1, 0, 0]])


@pytest.mark.parametrize(
    "observe",
    [
        lambda self, state, theta, rng: theta + 0 * rng.random(),
        lambda self, state, policy, generator: policy + 0 * generator.random(),
        lambda self, state, rng, theta: theta + 0 * rng.random(),
        lambda self, state, theta: theta,
    ],
)
def test_observe_gets_the_deployed_theta(observe):
    cls = dataclasses.make_dataclass(
        "Mirror", [], bases=(Tracking,), namespace={"observe": observe}, frozen=True
    )
    env = perfenv.PerformativeEnv(cls(theta0=np.ones((2, 3))))
    assert_array_equal(env.reset(seed=0)[0], np.ones((2, 3)))
    assert_array_equal(env.step(TARGET.reshape(2, 3))[0], TARGET.reshape(2, 3))


def test_a_transposed_gradient_is_refused():
    class Turned(Tracking):
        def loss_gradient(self, theta, sample):
            return super().loss_gradient(theta, sample).T

    with pytest.raises(ValueError, match=r"θ's shape \(2, 3\), got \(3, 2\)"):
        trained("sgd-gd", Turned())


def test_a_study_scores_and_reports_it(tmp_path):
    class Worded(Tracking):
        wording = {"names": [["a", "b", "c"], ["d", "e", "f"]]}  # noqa: RUF012

    options = {"samples": 100, "seeds": 1, "jobs": 1, "progress": False, "score_samples": 200}
    study = perfenv.compare(Worded, ["keep"], out=tmp_path, **options)
    assert study.ranking.excess_risk.item() == pytest.approx(TARGET @ TARGET)
