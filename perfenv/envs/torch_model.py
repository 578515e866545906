"""A PyTorch module as the model that a problem deploys. torch is imported only when one is made."""

import copy
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import torch


class TorchModel:
    """`model(theta, x)` is the module's output with θ as its weights, from arrays to an array.

    θ is the parameters that require a gradient, flattened in the order of `module.parameters()`.
    The model works on a float64 copy of the module in evaluation mode, so that small differences
    of θ are not lost to rounding, and dropout draws nothing. The module itself is never changed.

    Example:
        >>> import torch
        >>> model = TorchModel(torch.nn.Linear(2, 1))
        >>> model([1.0, 2.0, 0.5], [[1.0, 1.0], [0.0, 1.0]])
        array([[3.5],
               [2.5]])
    """

    def __init__(self, module: "torch.nn.Module") -> None:
        import torch

        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, got {module!r}")
        self._module = copy.deepcopy(module).to("cpu", torch.float64).eval()
        weights = _weights_of(self._module)
        if not weights:
            raise ValueError("module has no parameters that require a gradient, so there is no θ")
        self.theta0: np.ndarray = torch.cat([w.detach().reshape(-1) for w in weights]).numpy()
        """The module's weights as it was given."""
        self.theta0.flags.writeable = False
        tables = torch.nn.Embedding, torch.nn.EmbeddingBag
        self._looks_up = any(isinstance(layer, tables) for layer in module.modules())
        self._bind()

    def __call__(self, theta: ArrayLike, x: ArrayLike) -> np.ndarray:
        import torch

        self._load(theta)
        with torch.no_grad():
            return _array_of(self._forward(self._inputs(x)))

    def input_gradient(self, theta: ArrayLike, x: ArrayLike) -> np.ndarray:
        """The gradient of the outputs' sum by x: the way that those who game the model move."""
        import torch

        self._load(theta)
        with torch.enable_grad():
            inputs = _tensor_of(x).requires_grad_()
            return _array_of(torch.autograd.grad(self._forward(inputs).sum(), inputs)[0])

    def theta_gradient(
        self, theta: ArrayLike, x: ArrayLike, weights: ArrayLike = 1.0
    ) -> np.ndarray:
        """The gradient by θ of Σ weights·output. With ∂ℓ/∂output as `weights`, that is ∇ℓ."""
        import torch

        self._load(theta)
        with torch.enable_grad():
            output = self._forward(self._inputs(x))
            factors = np.asarray(weights, dtype=float)
            if factors.size not in (1, output.numel()):
                raise ValueError(
                    f"weights must be one number, or one for each output {tuple(output.shape)}, "
                    f"got the shape {factors.shape}"
                )
            total = (output.reshape(-1) * _tensor_of(factors.ravel())).sum()
            parts = torch.autograd.grad(total, _weights_of(self._module), materialize_grads=True)
        return _array_of(torch.cat([part.reshape(-1) for part in parts]))

    def module(self, theta: ArrayLike) -> "torch.nn.Module":
        """A float64 copy of the module with θ as its weights, to keep or to deploy."""
        self._load(theta)
        return copy.deepcopy(self._module)

    def _bind(self) -> None:
        """Make every weight a view of one array, so that loading a θ is one copy."""
        import torch

        self._theta = self.theta0.copy()
        weights = _weights_of(self._module)
        pieces = torch.from_numpy(self._theta).split([weight.numel() for weight in weights])
        for weight, piece in zip(weights, pieces, strict=True):
            weight.data = piece.view(weight.shape)

    def _load(self, theta: ArrayLike) -> None:
        if np.shape(theta) != self._theta.shape:
            raise ValueError(
                f"theta must have the module's {self._theta.size} weights, got the shape "
                f"{np.shape(theta)}"
            )
        self._theta[:] = theta

    def _inputs(self, x: ArrayLike) -> "torch.Tensor":
        """Whole numbers are real numbers too, unless the module looks them up."""
        inputs = _tensor_of(x)
        return inputs.long() if self._looks_up and np.asarray(x).dtype.kind in "iu" else inputs

    def _forward(self, inputs: "torch.Tensor") -> "torch.Tensor":
        import torch

        output = self._module(inputs)
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"the module must return one tensor, got {type(output).__name__}")
        return output

    def __repr__(self) -> str:
        return f"TorchModel({' '.join(repr(self._module).split())})"

    def __reduce__(self) -> tuple[object, ...]:
        return TorchModel, (self.module(self.theta0),)  # a copy needs views of its own


def _weights_of(module: "torch.nn.Module") -> list["torch.nn.Parameter"]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _tensor_of(x: ArrayLike) -> "torch.Tensor":
    import torch

    return torch.from_numpy(np.array(x, dtype=float, order="C"))


def _array_of(tensor: "torch.Tensor") -> np.ndarray:
    return tensor.detach().numpy().copy()  # an output may be a view of the weights
