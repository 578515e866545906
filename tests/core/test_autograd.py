"""Problems in torch, against the same problems in NumPy with gradients by hand."""

import copy
import functools
import math
import pickle
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import agents
import perfenv
from perfenv.core.code_dependencies import CodeDependencies
from perfenv.core.members import exposure_of
from perfenv.problems import WideRegression

torch = pytest.importorskip("torch")
functional = torch.nn.functional
THETA, SAMPLE = np.array([0.3, -0.7]), np.array([0.9, 0.2])


@dataclass(frozen=True)
class Chain(perfenv.Problem):
    pull: float = 0.5
    mixing_rate: float = 0.5
    theta0 = (0.3, -0.7)
    bounds = (-2.0, 2.0)

    def initial_state(self, rng):
        return np.zeros(2)

    def transition(self, state, theta, rng):
        return (state + self.pull * self.exposure(theta) + rng.normal(size=2)) / 2


@dataclass(frozen=True)
class ByHand(Chain):
    def loss(self, theta, sample):
        return self.pull * np.sum((theta - sample) ** 2)

    def loss_gradient(self, theta, sample):
        return 2 * self.pull * (theta - sample)

    def exposure(self, theta):
        return np.array([theta[0] * theta[1], np.sin(theta[0])])


@dataclass(frozen=True)
class InTorch(Chain):
    autograd = True

    def loss(self, theta, sample):
        return self.pull * (theta - sample).square().sum()

    def exposure(self, theta):
        return torch.stack([theta[0] * theta[1], theta[0].sin()])

    def metrics(self, theta, sample):
        return {"root": np.sqrt(self.loss(theta, sample))}


def like(base=InTorch, /, **members):
    return dataclass(frozen=True)(type("Mine", (base,), members))


def learnt(kind, problem, samples=100, changes=None, **settings):
    env = perfenv.PerformativeEnv(problem, changes=changes)
    return perfenv.run(kind.for_env(env, seed=0, **settings), env, samples, seed=0).theta


@pytest.mark.parametrize(
    "ambient", [torch.enable_grad, torch.no_grad, torch.inference_mode], ids=lambda x: x.__name__
)
def test_numpy_in_gives_numpy_out(ambient):
    problem, jacobian = InTorch(), [[-0.7, 0.3], [math.cos(0.3), 0]]
    with ambient():
        loss = problem.loss(sample=SAMPLE, theta=list(THETA))
        assert_allclose(problem.loss_gradient(THETA, SAMPLE), THETA - SAMPLE)
        assert_allclose(exposure_of(problem).jacobian(THETA), jacobian)
    assert (type(loss), type(problem.exposure(THETA))) == (float, np.ndarray)
    assert loss == pytest.approx(ByHand().loss(THETA, SAMPLE))
    assert torch.get_default_dtype() == torch.float32


def test_a_tensor_in_gives_a_tensor_out():
    gradient = torch.func.grad(InTorch().loss)(torch.tensor(THETA), SAMPLE)
    assert_allclose(gradient, THETA - SAMPLE)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (agents.GreedySGD, {}),
        (agents.RepeatedRiskMinimization, {"batch": 5, "wait": 5}),
        (agents.TwoPointSameSample, {}),
    ],
)
def test_agents_learn_what_they_do_by_hand_in_a_world_that_changes(kind, settings):
    changes = [{"at": 15, "fields": {"pull": 0.9}}]
    ours, theirs = (learnt(kind, p, changes=changes, **settings) for p in (InTorch(), ByHand()))
    assert_allclose(ours, theirs, rtol=1e-6)
    assert abs(ours - THETA).max() > 1e-4


def test_copies_and_saved_agents_go_on_alike(tmp_path):
    env = perfenv.PerformativeEnv(InTorch())
    agent = agents.GreedySGD.for_env(env, seed=0)
    perfenv.run(agent, env, 5, seed=0)
    agent.save(tmp_path / "agent.npz")
    twins = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    twins += [agents.load(tmp_path / "agent.npz", env), agent]
    thetas = [perfenv.run(twin, env, 5, seed=1).theta for twin in twins]
    assert_array_equal(thetas[:-1], [thetas[-1]] * 3)


def test_a_studys_digest_follows_the_loss_and_not_its_use():
    first, second = (
        like(loss=loss)() for loss in (lambda s, t, z: t.float().sum(), lambda s, t, z: t.prod())
    )
    before = CodeDependencies(first).digest
    first.loss_gradient(THETA, SAMPLE)
    assert CodeDependencies(first).digest == before != CodeDependencies(second).digest
    assert_allclose(pickle.loads(cloudpickle.dumps(second.loss_gradient))(THETA, 0), THETA[::-1])


class Labelled(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclass
class Record:
    x: np.ndarray
    y: np.ndarray


X, Y = np.array([[1.0, 2.0], [0.5, -1.0], [0.1, 0.3]]), np.array([True, False, True])


def logistic(scores, y):
    return functional.binary_cross_entropy_with_logits(scores, y)


@pytest.mark.parametrize("labels", [Y, Y.astype(np.int32), Y.astype(np.float32)])
@pytest.mark.parametrize(
    "loss",
    [
        logistic,
        lambda scores, y: logistic(scores.float(), y.float()),
        lambda scores, y: (functional.softplus(scores) - 0.1 * y * 10 * scores).mean(),
        lambda scores, y: functional.softplus((1 - y) * scores - y * scores).mean(),
        lambda scores, y: functional.cross_entropy(torch.stack([0 * scores, scores], 1), y.long()),
    ],
)
def test_ordinary_losses_take_any_labels(loss, labels):
    problem, scores = like(loss=lambda s, theta, z: loss(z[0] @ theta, z[1]))(), X @ THETA
    expected = np.mean(np.logaddexp(0, scores) - Y * scores)
    assert problem.loss(THETA, (X, labels)) == pytest.approx(expected, rel=1e-13)
    gradient = (1 / (1 + np.exp(-scores)) - Y) @ X / 3
    assert_allclose(problem.loss_gradient(THETA, (X, labels)), gradient, rtol=1e-13)


@pytest.mark.parametrize(
    ("sample", "loss"),
    [
        (Labelled(X, Y), lambda t, z: (z.x @ t)[z.y].sum()),
        (Record(X, Y), lambda t, z: torch.where(~z.y, 0, z.x @ t).sum()),
        ({"x": X, "rows": (0, np.int8(2))}, lambda t, z: sum(z["x"][i] @ t for i in z["rows"])),
        (X, lambda t, z: torch.tensor([1, 0, 1], dtype=torch.float32) @ z @ t),
        (np.array([11, 23]), lambda t, z: t @ z / 10),
        (X, lambda t, z: t.mul_(z[0].add_(z[2])).sum()),
    ],
)
def test_samples_keep_their_structure_and_constants_may_have_any_type(sample, loss):
    problem = like(loss=lambda self, theta, z: loss(theta, z))()
    assert problem.loss(THETA, sample) == pytest.approx(THETA @ [1.1, 2.3], rel=1e-13)
    assert_allclose(problem.loss_gradient(THETA, sample), [1.1, 2.3], rtol=1e-13)
    assert (X[0, 0], THETA[0]) == (1, 0.3)


def test_a_table_keeps_its_shape():
    table = np.arange(6.0).reshape(2, 3) / 4
    problem = like(
        theta0=table, loss=lambda s, t, z: (z @ t).sum(), exposure=lambda s, t: t[0] * t[1]
    )()
    assert_allclose(problem.loss_gradient(table, SAMPLE), np.outer(SAMPLE, np.ones(3)))
    expected = np.hstack([np.diag(table[1]), np.diag(table[0])])
    assert_allclose(exposure_of(problem).jacobian(table.ravel()), expected)


def slope_by_x(self, theta):
    x = torch.ones(2, requires_grad=True)
    return torch.autograd.grad((theta @ x) ** 2 / 2, x, create_graph=True)[0]


class Unbatchable(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, slope: torch.tensor(slope.tolist()))


@pytest.mark.parametrize(
    "exposure",
    [
        slope_by_x,
        lambda s, t: torch.func.grad(lambda x: (t @ x) ** 2 / 2)(torch.ones(2)),
        lambda s, t: t * torch.autograd.grad(t.sum() ** 2 / 2, t, create_graph=True)[0],
        lambda s, t: [t[0] * t.sum(), t[1:] * t.sum()],
        lambda s, t: Unbatchable.apply(t * t.sum()),
        staticmethod(lambda t: t * t.sum()),
    ],
)
def test_an_exposure_may_take_gradients_of_its_own(exposure):
    exposure = exposure_of(like(exposure=exposure)())
    with torch.inference_mode():
        assert_allclose(exposure(THETA), THETA * THETA.sum())
        assert_allclose(exposure.jacobian(THETA), THETA.sum() * np.eye(2) + THETA[:, None])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.detach().sum(),
        lambda t: t.sum().item(),
        lambda t: math.exp(t[0]),
        lambda t: t.numpy().sum(),
        lambda t: np.exp(t).sum(),
        lambda t: np.sum(t),
        lambda t: (t * SAMPLE).sum(),
        lambda t: SAMPLE @ t,
        lambda t: torch.tensor([t[0], t[1]]).sum(),
        lambda t: t.detach().requires_grad_().sum(),
        lambda t: t[0] ** 2 + 0.05 * t[1].item(),
        lambda t: (t > 0).double().mean(),
    ],
)
def test_a_lost_gradient_is_refused(function):
    problem = like(loss=lambda s, t, z: function(t), exposure=lambda s, t: function(t))()
    for _ in range(3):
        with pytest.raises(ValueError, match=r"Mine\.loss .* gradient is lost.*detach"):
            problem.loss_gradient(THETA, SAMPLE)
    with pytest.raises(ValueError, match=r"Mine\.exposure .* gradient is lost"):
        problem.exposure_jacobian(THETA)


@pytest.mark.parametrize(
    ("loss", "gradient"),
    [
        (lambda t, z: z.sum(), [0, 0]),
        (lambda t, z: 1.5, [0, 0]),
        (lambda t, z: t[0] - 0.5 if t[0] > 0.5 else 0.0, [0, 0]),
        (lambda t, z: (t - torch.tensor(THETA)).abs().sum(), [0, 0]),
        (lambda t, z: 1e12 + t[0], [1, 0]),
        (lambda t, z: (t - t.detach().max()).exp().sum().log() + t.detach().max(), None),
    ],
)
def test_a_true_gradient_is_not_refused(loss, gradient):
    found = like(loss=lambda s, t, z: loss(t, z))().loss_gradient(THETA, SAMPLE)
    assert_allclose(found, gradient or np.exp(THETA) / np.exp(THETA).sum())


def test_a_subclass_gets_the_gradient_of_its_own_loss():
    by_hand = like(loss_gradient=lambda s, theta, z: theta.copy())
    doubled = {"loss": lambda s, t, z: 2 * InTorch.loss(s, t, z)}
    assert_array_equal(by_hand().loss_gradient(THETA, SAMPLE), THETA)
    for base in (InTorch, by_hand):
        assert_allclose(like(base, **doubled)().loss_gradient(THETA, SAMPLE), 2 * (THETA - SAMPLE))
    in_numpy = like(autograd=False, loss=lambda s, t, z: np.sqrt(InTorch.loss(s, t, z)))()
    assert in_numpy.loss_gradient is None
    assert in_numpy.loss(THETA, SAMPLE) == pytest.approx(math.sqrt(0.585))


def test_a_built_in_may_be_given_a_loss_in_torch():
    problem = like(WideRegression, autograd=True, loss=lambda s, t, z: (t @ z[:-1] - z[-1]).abs())(
        features=2, directions=1
    )
    assert_allclose(problem.loss_gradient(THETA, np.array([1.0, 2.0, 3.0])), [-1, -2])
    assert_allclose(exposure_of(problem).jacobian(THETA), problem.basis)
    assert learnt(agents.GreedySGD, problem, 5).any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"autograd": True, "compiled": True}, "Numba cannot compile torch"),
        ({"autograd": "yes"}, "`autograd = True` or False"),
        ({"auto_grad": True}, "Did you mean `autograd`"),
        ({"autgrad": True}, "Did you mean `autograd`"),
        ({"loss": lambda s, t, z: torch.sum(t)}, "add `autograd = True`"),
        ({"loss": lambda s, t, z: t.square().sum()}, "add `autograd = True`"),
        ({"loss": lambda s, t, z: logistic(t, z)}, "add `autograd = True`"),
        ({"autograd": True, "loss": lambda s, t, z: t}, "loss must return one number"),
        ({"autograd": True, "loss": lambda s, t, z: None}, "loss must return a tensor"),
    ],
)
def test_mistakes_are_named(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        perfenv.PerformativeEnv(like(ByHand, **members)())


def test_torch_is_imported_only_when_a_method_is_called():
    source = (
        "import sys, perfenv\n"
        "class Mine(perfenv.Problem):\n"
        "    autograd = True\n"
        "    def loss(self, theta, sample): ...\n"
        "assert Mine.loss_gradient and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", source], check=True)


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="needs the `torch` extra"):
        like(loss=lambda s, t, z: t.sum())()


def on_a_simplex(loss):
    members = {"theta0": (0.1,) * 10, "bounds": (0.0, 1.0), "constraints": perfenv.Simplex()}
    return like(loss=lambda self, theta, p: loss(theta, p), **members)()


def test_a_loss_need_only_be_defined_within_the_constraints():
    problem = on_a_simplex(lambda theta, p: functional.binary_cross_entropy(theta @ p, p[0] ** 0))
    p = np.linspace(0.9999, 0.99999, 10)
    for theta in (np.full(10, 0.1), np.eye(10)[0]):
        assert_allclose(problem.loss_gradient(theta, p), -p / (theta @ p))


@pytest.mark.parametrize("kept", [0, 1])
def test_a_lost_gradient_is_found_within_the_constraints(kept):
    def loss(theta, p):
        assert abs(theta.sum() - 1) < 1e-9
        return theta.detach() @ p + (theta @ theta if kept else 0)

    with pytest.raises(ValueError, match="gradient is lost"):
        on_a_simplex(loss).loss_gradient(np.full(10, 0.1), np.arange(10.0))


@pytest.mark.parametrize("elsewhere", [lambda: torch.ones(2)[5], lambda: torch.tensor(math.inf)])
@pytest.mark.parametrize("slope", [0, 1])
def test_a_failure_where_nobody_deploys_stops_nothing(elsewhere, slope):
    def loss(self, theta, sample):
        if theta.tolist() != THETA.tolist():
            return elsewhere()
        return theta.sum() if slope else sample.sum()

    assert_array_equal(like(loss=loss)().loss_gradient(THETA, SAMPLE), [slope, slope])


def test_a_partialmethod_gets_tensors():
    loss = functools.partialmethod(lambda self, t, z, k: k * (t * z).sum().square(), k=2)
    exposure = functools.partialmethod(lambda self, t, k: k * t.sin(), k=2)
    problem = like(like(loss=loss, exposure=exposure))()
    assert_allclose(problem.loss_gradient(THETA, SAMPLE), 4 * (THETA @ SAMPLE) * SAMPLE)
    assert_allclose(exposure_of(problem).jacobian(THETA), np.diag(2 * np.cos(THETA)))


def test_a_saturated_loss_is_not_taken_for_a_lost_gradient():
    problem = like(loss=lambda self, theta, z: (1 + (theta @ z - 30).exp()).log())()
    assert_allclose(problem.loss_gradient(THETA, SAMPLE), np.exp(THETA @ SAMPLE - 30) * SAMPLE)


def test_a_subclass_may_drop_its_exposure():
    problem = like(exposure=None, transition=lambda self, state, theta, rng: state + theta)()
    assert exposure_of(perfenv.PerformativeEnv(problem).problem) is None
