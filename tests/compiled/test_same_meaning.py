"""A user's method means the same in every engine, or `check` says where it does not."""

import types
from dataclasses import dataclass

import numba
import numpy as np
import pytest
from helpers import agent_for
from numpy.testing import assert_allclose, assert_array_equal

import perfenv
from perfenv import PerformativeEnv
from perfenv.core.members import Truth
from perfenv.measure.agreement import disagreement

both_engines = pytest.mark.parametrize("compiled", [False, True])


@dataclass(frozen=True)
class Base(perfenv.Problem):
    power: float = 2
    count: int = 3
    theta0: tuple = (1.0, 2.0)
    bounds: tuple = (-3.0, 3.0)

    def initial_state(self, rng):
        return np.arange(4.0).reshape(2, 2)

    def transition(self, state, theta, rng):
        return state

    def loss(self, theta, sample):
        return sample[0, 1]


def problem(compiled=True, **methods):
    return type("Mine", (Base,), {"compiled": compiled, **methods})()


def stepped(problem, *thetas):
    env = PerformativeEnv(problem)
    env.reset(seed=0)
    return [env.step(theta)[:2] for theta in thetas], env


@both_engines
def test_no_method_changes_the_chain_through_its_arguments(compiled):
    def vandal(self, theta, sample):
        theta += 1
        sample -= 1
        return sample[0, 1] + theta[0]

    def observe(self, state):
        state *= 2
        return state

    def transition(self, state, theta, rng):
        theta[:] = 0
        return state

    def gradient(self, theta, sample):
        theta *= 0
        sample[:] = 9
        return theta

    methods = {"loss": vandal, "transition": transition, "loss_gradient": gradient}
    for extra, factor in (({}, 1), ({"observe": observe}, 2)):
        steps, env = stepped(problem(compiled, **methods, **extra), [1, 2], [1, 2])
        for sample, reward in steps:
            assert_array_equal(sample, factor * np.arange(4.0).reshape(2, 2))
            assert -reward == factor - 1 + 2
    result = perfenv.run(agent_for("sgd-gd", env), env, 20)
    assert (result.theta.tolist(), result.mean_loss[-1]) == ([1, 2], 3)
    theta = np.ones(2)
    Truth(problem(risk=lambda self, theta: theta.fill(5))).risk(theta)
    assert theta.tolist() == [1, 1]


@both_engines
def test_a_view_is_taken_as_a_copy_and_a_float_field_is_a_float(compiled):
    def transition(self, state, theta, rng):
        return state.T if theta[0] > 0 else state[::-1]

    mine = problem(compiled, transition=transition, loss=lambda self, theta, z: self.power**-2)
    steps, _ = stepped(mine, [1, 0], [-1, 0])
    assert [sample.tolist() for sample, _ in steps] == [[[0, 2], [1, 3]], [[1, 3], [0, 2]]]
    assert (steps[0][1], type(mine.power)) == (-0.25, float)


def test_an_array_field_given_a_list_is_an_array():
    @dataclass(frozen=True)
    class Weighted(Base):
        weights: np.ndarray = (1.0, 2.0)

    assert (Weighted(weights=[3, 4]).weights * 2).tolist() == [6, 8]


def test_overlapping_edits_and_negative_powers_are_pythons():
    def transition(self, state, theta, rng):
        flat = state.reshape(4)
        flat[1:] += flat[:-1]
        return state

    mine = problem(transition=transition, loss=lambda self, theta, sample: 10**-self.count)
    ((sample, reward),), _ = stepped(mine, [1, 0])
    assert (sample.ravel().tolist(), reward) == ([0, 1, 3, 5], pytest.approx(-1e-3))


@pytest.mark.parametrize(
    ("method", "function", "words"),
    [
        ("loss", lambda self, theta, sample: float(self.count**50), "at step 1,"),
        ("loss", lambda self, theta, sample: 2 ** int(theta[0]), "negative power"),
        ("observe", lambda self, state: state + float(self.count**50), "Python gives"),
        ("loss_gradient", lambda self, theta, sample: theta * float(self.count**50), "step 1,"),
    ],
)
def test_what_still_differs_is_named(method, function, words):
    found = disagreement(problem(**{method: function}))
    assert found.startswith(f"`{method}` differs")
    assert words in found


def test_a_stray_index_in_a_jitted_helper_raises():
    @numba.njit
    def pick(values, index):
        return values[index]

    pick(np.zeros(2), 0)  # already compiled without checks
    for compiled in (True, False):
        mine = problem(
            compiled, loss=lambda self, theta, z: pick(theta, int(theta[0] * 1e8) - 10**8)
        )
        _, env = stepped(mine, [1, 0])
        with pytest.raises(IndexError):
            env.step([2, 0])


config = types.ModuleType("config")
config.LEVEL = 1.0


def test_a_changed_attribute_of_a_module_is_used_at_once(monkeypatch):
    @numba.njit
    def level():
        return config.LEVEL

    mine = problem(loss=lambda self, theta, sample: config.LEVEL + level())
    ((_, before),), env = stepped(mine, [1, 0])
    monkeypatch.setattr(config, "LEVEL", 5.0)
    assert (before, stepped(mine, [1, 0])[0][0][1]) == (-2, -10)
    assert perfenv.run(agent_for("keep", env), env, 3).mean_loss[-1] == 10


# `x` is the state, `v` a view of it, `k` a whole number and `r` a real one.
OPERATIONS = [
    "x[1:] += x[:-1]", "x[:-1] -= x[1:]", "x[::2] = x[1::2]", "x[:] = x[::-1]", "x = x[::-1]",
    "x *= x[::-1]", "x -= x[0]", "x /= 1 + abs(x).sum()", "v = x[1:3]", "v += theta", "v[0] = r",
    "x[0], x[1] = x[1], x[0]", "x = np.roll(x, k)", "x = np.sort(x)", "x[x > 0.5] = r",
    "x[k % 4] += 1", "x[-1 - k % 4] = k", "x = np.cumsum(x)", "theta *= r", "x[2:] = theta[::-1]",
    "k = k // 2 - 3", "k = int(r * 7)", "k = k % -3", "r = k / 2", "r = 10 ** -abs(k)",
    "r = self.power ** -2", "r = float(round(r * 5 + 0.5))", "r = r % 0.3", "r = r // 0.3",
    "r = float((x > 0)[0] + (x > 0)[1])", "r = float((k + 9) ** 30 % 7)", "r = min(r, k) * 1.0",
    "k = rng.poisson(3 + abs(r))", "k = rng.integers(5)", "k = rng.binomial(9, 0.3)",
    "x += rng.normal(x, 0.1)", "x += rng.standard_normal(4)", "r = rng.gamma(2.0)",
    "r = rng.uniform(-1, 1)", "rng.shuffle(x)", "x = x[rng.permutation(4)]", "r = rng.choice(x)",
    "x += rng.dirichlet(np.ones(4))", "x += rng.multinomial(5, np.full(4, 0.25))",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(6))
def test_the_engines_agree_on_small_problems_or_the_method_is_named(seed):
    """Between them, the seeds use every operation, in an order of their own."""
    chosen = np.random.default_rng(0).permutation(OPERATIONS)[seed::6]
    lines = ["x, k, r = state, self.count, theta[0]", "v = x[:2]", *chosen]
    source = "\n ".join(["def transition(self, state, theta, rng):", *lines])
    names = {"np": np}
    exec(f"{source}\n return np.sin(x + k + r) / 2", names)
    methods = {
        "initial_state": lambda self, rng: rng.random(4),
        "transition": names["transition"],
        "loss": lambda self, theta, sample: sample[0] + theta[1],
    }
    thetas = np.random.default_rng(seed).uniform(-3, 3, (5, 2))
    python, compiled = (
        np.array([sample for sample, _ in stepped(problem(flag, **methods), *thetas)[0]])
        for flag in (False, True)
    )
    found = disagreement(problem(**methods))
    if found is None:
        assert_allclose(compiled, python, atol=1e-6)
    else:
        assert found.startswith("`transition` differs")
        assert any("** 30" in line or "(x > 0)[0] +" in line for line in chosen), found
