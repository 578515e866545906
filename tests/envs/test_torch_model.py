import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from perfenv.envs.torch_model import TorchModel

torch = pytest.importorskip("torch")
nn = torch.nn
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
