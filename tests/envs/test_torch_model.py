import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from perfenv.envs.torch_model import TorchModel

torch = pytest.importorskip("torch")
nn, prune = torch.nn, pytest.importorskip("torch.nn.utils.prune")
THETA, X = np.linspace(-1, 1, 13), np.array([[1.0, -2.0], [0.5, 3.0], [0.0, 1.0]])


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Dropout(0.5), nn.Linear(3, 1))


def by_hand(theta, x):
    return np.tanh(x @ theta[:6].reshape(3, 2).T + theta[6:9]) @ theta[9:12, None] + theta[12]


def test_the_output_is_the_modules_under_theta(network):
    model, weights = TorchModel(network), nn.utils.parameters_to_vector(network.parameters())
    assert_allclose(model(THETA, X), by_hand(THETA, X), rtol=1e-12)
    assert_allclose(model(list(THETA), [1, -2]), by_hand(THETA, X)[0], rtol=1e-12)
    assert_array_equal(model.theta0, weights.detach())
    assert network.training
    assert torch.equal(nn.utils.parameters_to_vector(network.parameters()), weights)


def test_gradients_match_differences(network):
    model, weights = TorchModel(network), np.array([1.0, -2.0, 0.5])
    by_theta = approx_fprime(THETA, lambda theta: weights @ by_hand(theta, X)[:, 0])
    assert_allclose(model.theta_gradient(THETA, X, weights), by_theta, atol=1e-6)
    by_input = [approx_fprime(x, lambda x: by_hand(THETA, x)[0]) for x in X]
    with torch.no_grad():
        assert_allclose(model.input_gradient(THETA, X), by_input, atol=1e-6)


def test_copies_share_nothing_and_forget_the_last_theta(network):
    model = TorchModel(network)
    kept = model.module(THETA)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.theta0, model.theta0)
        assert_allclose(twin(-THETA, X), by_hand(-THETA, X), rtol=1e-12)
    model(2 * THETA, X)
    assert_allclose(kept(torch.tensor(X)).detach(), by_hand(THETA, X), rtol=1e-12)


def test_frozen_and_tied_weights_count_once_or_not_at_all(network):
    network[0].requires_grad_(False)
    assert TorchModel(network).theta0.shape == (4,)
    layer = nn.Linear(1, 1, bias=False)
    assert TorchModel(nn.Sequential(layer, layer))([3.0], [2.0]) == [18]


def test_an_embedding_gets_whole_numbers():
    assert TorchModel(nn.Embedding(3, 1))([4, 5, 6], [2, 0]).tolist() == [[6], [4]]


def test_mistakes_are_named(network):
    with pytest.raises(ValueError, match="13 weights"):
        TorchModel(network)(THETA[1:], X)
    with pytest.raises(ValueError, match="no parameters"):
        TorchModel(nn.Tanh())
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        TorchModel(nn.Linear)


def moved(model):
    return model.theta0 + np.random.default_rng(0).normal(size=model.theta0.size)


class Custom(nn.Module):
    """A linear layer, with other attributes and a `forward` of the test's choice."""

    def __init__(self, compute, **attributes):
        super().__init__()
        self.layer, self.compute = nn.Linear(2, 1), compute
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.compute(self, x)


def assert_true_slope(model, theta, x):
    slope = approx_fprime(theta, lambda theta: model(theta, x).sum())
    assert_allclose(model.theta_gradient(theta, x), slope, atol=1e-5)
    output = model(tensor := torch.tensor(theta, requires_grad=True), torch.tensor(x))
    model(-tensor, x), model(-theta, x)  # which must not disturb the first call's graph
    assert_allclose(output.detach(), model(theta, x), rtol=1e-12)
    assert_allclose(torch.autograd.grad(output.sum(), tensor)[0], slope, atol=1e-5)


@pytest.mark.parametrize(
    "normalise", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm]
)
def test_a_spectral_norm_is_one_at_every_theta(normalise):
    torch.manual_seed(0)
    layer = normalise(nn.Linear(2, 3, bias=False))
    layer(torch.ones(2))  # as training leaves it
    model = TorchModel(layer)
    theta = moved(model)
    expected = theta.reshape(3, 2) / np.linalg.norm(theta.reshape(3, 2), 2)
    assert_true_slope(model, theta, X)
    assert_allclose(model.module(theta).weight.detach(), expected, rtol=1e-12)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin(theta, X), X @ expected.T, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("normalise", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_weight_norm_follows_theta(normalise):
    model = TorchModel(normalise(nn.Linear(2, 1, bias=False)))
    assert_true_slope(model, np.array([10.0, 3, 4]), X)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(twin([10, 3, 4], X)[:, 0], X @ [6, 8])


def test_pruned_weights_stay_zero():
    layer = prune.custom_from_mask(nn.Linear(2, 1, bias=False), "weight", torch.tensor([[1, 0]]))
    assert_allclose(TorchModel(layer)([2, 5], X)[:, 0], 2 * X[:, 0])


def test_batch_norm_keeps_the_statistics_that_it_was_given():
    layer = nn.BatchNorm1d(2, momentum=1, eps=1e-12)
    layer(torch.tensor(X).float())
    expected = [2, 3] * (X[:1] - X.mean(axis=0)) / X.std(axis=0, ddof=1) + [0, 1]
    assert_allclose(TorchModel(layer)([2, 3, 0, 1], X[:1]), expected, rtol=1e-6)


def accumulate(self, x):
    total = torch.zeros(len(x), 1)
    total += self.layer(x)
    return total


def count_calls(self, x):
    self.calls += 1
    return self.layer(x) * self.calls


def cache_weights(self, x):
    if not hasattr(self, "cached"):
        self.cached = self.layer.weight.clone()
    return x @ self.cached.T + self.layer.bias


@pytest.mark.parametrize(
    ("compute", "attributes"),
    [
        (lambda self, x: self.layer(x @ self.mix), {"mix": torch.eye(2)}),
        (lambda self, x: self.layer(x @ self.mixes[0]), {"mixes": [torch.eye(2)]}),
        (lambda self, x: self.layer(torch.sparse.mm(self.a, x)), {"a": torch.eye(3).to_sparse()}),
        (lambda self, x: self.layer(x @ torch.eye(2)), {}),
        (lambda self, x: self.layer(x.float()).float(), {}),
        (lambda self, x: self.layer(x.to(torch.float32)).to(dtype=torch.half), {}),
        (lambda self, x: self.layer(x).type(torch.FloatTensor), {}),
        (lambda self, x: self.layer(torch.as_tensor(x, dtype=torch.float)), {}),
        (lambda self, x: self.layer(x.mul_(1)), {}),
        (lambda self, x: (self.layer(x) * self.i * -1j).real, {"i": nn.Buffer(torch.tensor(1j))}),
        (accumulate, {}),
        (count_calls, {"calls": 0}),
        (count_calls, {"calls": nn.Buffer(torch.zeros(1))}),
        (cache_weights, {}),
    ],
)
def test_a_modules_own_code_runs_in_float64_and_leaves_nothing_behind(compute, attributes):
    model = TorchModel(Custom(compute, **attributes))
    for theta in ([0.1, 0.2, 0.3], [0.7, -0.9, 0.1]):
        assert_allclose(model(theta, X)[:, 0], X @ theta[:2] + theta[2], rtol=1e-13)
        assert_allclose(model.theta_gradient(theta, X), [*X.sum(axis=0), 3])
        assert_allclose(model.input_gradient(theta, X), [theta[:2]] * 3, rtol=1e-13)


@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(
    "option", [{"sparse": True}, {"padding_idx": 0}, {"max_norm": 1}, {"scale_grad_by_freq": True}]
)
def test_an_embeddings_gradient_is_its_derivative(table, option):
    torch.manual_seed(0)
    model, words = TorchModel(table(3, 2, **option)), [[0, 2, 2]]
    theta = moved(model)
    assert_true_slope(model, theta, words)
    expected = model.module(theta)(torch.tensor(words)).detach()
    assert_allclose(model(theta, np.array(words, dtype=float)), expected, rtol=1e-12)


def test_what_could_not_follow_theta_is_refused():
    viewed, twice = Custom(None), Custom(None)
    viewed.flipped = viewed.layer.weight.T
    twice.flipped = nn.Parameter(twice.layer.weight.T)
    refused = {
        "flipped was made from its weights": viewed,
        "same memory": twice,
        "cayley": nn.utils.parametrizations.orthogonal(nn.Linear(2, 3)),
        "call the module once": nn.LazyLinear(1),
        "complex": nn.Linear(1, 1, dtype=torch.cfloat),
    }
    for message, module in refused.items():
        with pytest.raises(ValueError, match=message):
            TorchModel(module)


def test_what_an_embedding_cannot_do_is_named():
    model = TorchModel(nn.Embedding(3, 1))
    with pytest.raises(ValueError, match="no gradient by x"):
        model.input_gradient([4, 5, 6], [1])
    with pytest.raises(TypeError, match="whole numbers to an embedding"):
        model([4, 5, 6], [0.5])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(2, 1)

    def forward(self, x):
        return self.cell(x)[0]


def tied():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), first)


def aliased():
    module = Custom(lambda self, x: (x @ self.kept[0].T).sin() * self.layer(x))
    module.kept = (module.layer.weight,)
    return module


def squashed(*layers):
    return nn.Sequential(*layers, nn.Tanh())


@pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:The .grad"
)
@pytest.mark.parametrize(
    "make",
    [
        tied,
        aliased,
        Recurrent,
        lambda: squashed(nn.Linear(2, 2).requires_grad_(False), nn.BatchNorm1d(2), nn.Linear(2, 1)),
        lambda: squashed(nn.utils.spectral_norm(nn.Linear(2, 3))),
        lambda: squashed(nn.utils.parametrizations.spectral_norm(nn.Linear(2, 3))),
        lambda: squashed(nn.utils.weight_norm(nn.Linear(2, 3))),
        lambda: squashed(prune.l1_unstructured(nn.Linear(2, 3), "weight", 2)),
        lambda: torch.jit.script(squashed(nn.Linear(2, 3))),
    ],
)
def test_the_scores_slope_is_differentiable(make):
    torch.manual_seed(0)
    model = TorchModel(make())
    theta = moved(model)
    assert_true_slope(model, theta, X)
    tensors = torch.tensor(theta, requires_grad=True), torch.tensor(X, requires_grad=True)
    assert_allclose(model.input_gradient(*tensors).detach(), model.input_gradient(theta, X))
    assert torch.autograd.gradcheck(model.input_gradient, tensors, fast_mode=True)
    assert_allclose(model.module(tensors[0])(tensors[1]).detach(), model(theta, X))


def test_tensors_work_under_torchs_transforms(network):
    model, theta = TorchModel(network), torch.tensor(THETA)
    expected = approx_fprime(THETA, lambda theta: model.input_gradient(theta, X[0]))
    assert_allclose(torch.func.jacrev(model.input_gradient)(theta, X[0]), expected, atol=1e-6)
    both = torch.vmap(lambda theta: model(theta, X))(torch.stack([theta, -theta]))
    assert_allclose(both, [by_hand(THETA, X), by_hand(-THETA, X)])
    weights = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda theta, weights: model.theta_gradient(theta, X, weights),
        (theta.requires_grad_(), weights),
    )


def test_an_array_comes_back_unless_a_tensor_is_needed(network):
    model, x = TorchModel(network), torch.tensor(X)
    assert isinstance(model(THETA, x), np.ndarray)
    assert model(torch.tensor(THETA).float(), X).dtype == torch.float64
    model(THETA, x.requires_grad_()).sum().backward()
    with torch.inference_mode():
        assert_allclose(x.grad, model.input_gradient(THETA, X))
        assert_allclose(x.grad, model.input_gradient(torch.tensor(THETA), X))


def test_a_module_may_clip_its_weights_in_place():
    class Clipped(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                self.weight.clamp_(-5, 5)
            return super().forward(x)

    model, theta = TorchModel(Clipped(2, 1)), torch.tensor([9.0, 2.0, 3.0], dtype=torch.float64)
    assert_array_equal(model.theta_gradient(theta.numpy(), np.ones((3, 2))), [3, 3, 3])
    assert model(theta, np.ones(2)).item() == 10
    assert theta[0] == 9
