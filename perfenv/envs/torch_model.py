"""A PyTorch module as the model that a problem deploys. torch is imported only when one is made."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import torch


class TorchModel:
    """A PyTorch module as a pure function of a flat vector of weights.

    θ is the parameters that require a gradient, flattened in the order of `module.parameters()`.
    The model works on a float64 copy of the module in evaluation mode, so that small differences
    of θ are not lost to rounding, and dropout draws nothing. Each call starts from the buffers and
    attributes that the module was given with, BatchNorm's statistics among them. Spectral norms
    are exact at every θ. The module itself is never changed.

    Each method returns a NumPy array, unless θ is a tensor or another argument requires a gradient.
    It then returns a float64 tensor, which torch can differentiate by any of them.

    Args:
        module: A `torch.nn.Module` that takes one tensor and returns one.

    Raises:
        ValueError: If part of the module is made from its weights and could not follow θ.

    Example:
        >>> import torch
        >>> model = TorchModel(torch.nn.Linear(2, 1))
        >>> model([1.0, 2.0, 0.5], [[1.0, 1.0], [0.0, 1.0]])
        array([[3.5],
               [2.5]])
    """

    def __init__(self, module: "torch.nn.Module") -> None:
        import torch

        from perfenv.core import precision
        from perfenv.envs.torch_support import copies, derived

        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, got {module!r}")
        derived.require_theta_is_all(module)
        self._module = copies.copy_of(module).cpu().double()
        self._module.eval()
        weights = _weights_of(self._module)
        if not weights:
            raise ValueError("module has no parameters that require a gradient, so there is no θ")
        self.theta0: np.ndarray = torch.cat([w.detach().reshape(-1) for w in weights]).numpy()
        """The module's weights as it was given."""
        self.theta0.flags.writeable = False
        tables = torch.nn.Embedding, torch.nn.EmbeddingBag
        self._looks_up = any(isinstance(layer, tables) for layer in module.modules())
        self._mode = precision.Float64Mode if precision.needs_mode(module) else None
        self._snapshot = copies.Snapshot(self._module)
        self._updates = derived.updates_of(self._module)
        self._bind()

    def __call__(self, theta: ArrayLike, x: ArrayLike) -> Any:
        """Evaluate the module with θ as its weights.

        Args:
            theta: The weights.
            x: The module's input.

        Returns:
            The output, in float64.

        Raises:
            ValueError: If θ has the wrong size.
        """
        import torch

        if (tensor := self._take(theta, x)) is not None:
            return self._output(x, tensor).clone()  # it may be a view of θ
        with torch.no_grad():
            return _array_of(self._output(x))

    def input_gradient(self, theta: ArrayLike, x: ArrayLike) -> Any:
        """The gradient of the outputs' sum by the input: the way that strategic users move.

        Args:
            theta: The weights.
            x: The module's input.

        Returns:
            An array shaped as `x`.

        Raises:
            ValueError: If the module looks `x` up or detaches it.
        """
        tensor = self._take(theta, x)

        def total(inputs: "torch.Tensor") -> "torch.Tensor":
            # The first layer may work in place, and θ may have been made in inference mode.
            return self._forward(inputs.clone(), None if tensor is None else tensor.clone()).sum()

        try:
            gradient = _gradient(total, _tensor_of(x), tensor)
        except (RuntimeError, IndexError) as error:
            self._output(x, tensor)  # which raises, if the fault is not the gradient's
            raise ValueError(
                "the output has no gradient by x: the module looks x up, as an embedding does, "
                "or detaches it. Take differences of `model(theta, x)` instead"
            ) from error
        return _array_of(gradient) if tensor is None else gradient

    def theta_gradient(self, theta: ArrayLike, x: ArrayLike, weights: ArrayLike = 1.0) -> Any:
        """The gradient by θ of Σ weights·output: a vector-Jacobian product.

        Args:
            theta: The module's weights.
            x: The module's input.
            weights: One number, or one for each output. With ∂ℓ/∂output, the result is ∇ℓ.

        Returns:
            A vector as long as θ.

        Raises:
            ValueError: If the output has no gradient, or `weights` has the wrong size.
        """
        tensor = self._take(theta, x, weights)

        def total(point: "torch.Tensor") -> "torch.Tensor":
            output, factors = self._output(x, point), _tensor_of(weights)
            if not output.requires_grad:
                raise ValueError(
                    "the output has no gradient by θ: take `detach` and `no_grad` out of `forward`"
                )
            if factors.numel() not in (1, output.numel()):
                raise ValueError(
                    f"weights must be one number, or one for each output {tuple(output.shape)}, "
                    f"got the shape {tuple(factors.shape)}"
                )
            return (output.reshape(-1) * factors.reshape(-1)).sum()

        if tensor is None:
            return _array_of(_gradient(total, _tensor_of(theta)))
        return _gradient(total, tensor, x, weights)

    def module(self, theta: ArrayLike) -> "torch.nn.Module":
        """Make a module to keep or to deploy.

        Args:
            theta: Its weights.

        Returns:
            A float64 copy of the module.
        """
        from perfenv.envs.torch_support.copies import copy_of

        if (tensor := self._take(theta)) is not None:
            self._take(_array_of(tensor))
        self._refresh()
        return copy_of(self._module)

    def _bind(self) -> None:
        """Make every weight a view of one array, so that loading a θ is one copy."""
        import torch

        self._theta = self.theta0.copy()
        weights = _weights_of(self._module)
        pieces = torch.from_numpy(self._theta).split([weight.numel() for weight in weights])
        for weight, piece in zip(weights, pieces, strict=True):
            weight.data = piece.view(weight.shape)
        self._weights, self._sizes = weights, [weight.numel() for weight in weights]
        self._slots = [
            (layer._parameters, name, weight)
            for layer in self._module.modules()
            for name, weight in layer._parameters.items()
            if weight is not None and weight.requires_grad
        ]

    def _take(self, theta: Any, *others: object) -> "torch.Tensor | None":
        """θ as a tensor, if the answer is to be one. Otherwise θ is loaded into the module."""
        import torch

        if (shape := tuple(np.shape(theta))) != self._theta.shape:
            raise ValueError(
                f"theta must have the module's {self._theta.size} weights, got the shape {shape}"
            )
        if isinstance(theta, torch.Tensor):
            return theta.double()
        if any(map(_is_tracked, others)):
            return _tensor_of(theta)
        self._theta[:] = theta
        return None

    def _refresh(self) -> None:
        """Undo what earlier calls left in the module, and derive again what depends on θ."""
        self._snapshot.restore()
        for update in self._updates:
            update()

    def _output(self, x: Any, theta: "torch.Tensor | None" = None) -> "torch.Tensor":
        """Whole numbers are real numbers too, unless the module looks them up."""
        import torch

        inputs = _tensor_of(x)
        as_indices = self._looks_up and (
            not (x.is_floating_point() or x.dtype == torch.bool)
            if isinstance(x, torch.Tensor)
            else np.asarray(x).dtype.kind in "iu"
        )
        try:
            return self._forward(inputs.long() if as_indices else inputs, theta)
        except (RuntimeError, IndexError) as error:
            if not ((inputs := _tensor_of(x)) % 1).any():
                with contextlib.suppress(RuntimeError, IndexError):
                    return self._forward(inputs if as_indices else inputs.long(), theta)
            if "double" not in str(error).lower():
                raise
            raise TypeError(
                "TorchModel works in float64, and the module needs another type somewhere. Give "
                "whole numbers to an embedding, and the plain module rather than TorchScript. "
                f"torch says: {error}"
            ) from error

    def _forward(self, inputs: "torch.Tensor", theta: "torch.Tensor | None") -> "torch.Tensor":
        """With no `theta`, under the one that is loaded."""
        import torch

        pieces, slots = {}, () if theta is None else self._slots
        if theta is not None:
            for weight, piece in zip(self._weights, theta.split(self._sizes), strict=True):
                view = piece if weight.ndim == 1 else piece.view(weight.shape)
                # A user's own layer may clip its weights in place.
                pieces[id(weight)] = view.clone() if self._mode else view
        try:  # as `torch.func.functional_call` does, at a fraction of its cost
            for table, name, weight in slots:
                table[name] = pieces[id(weight)]
            self._refresh()
            # The mode also finds a weight that the module keeps elsewhere, as in a list.
            with self._mode(pieces) if self._mode else contextlib.nullcontext():
                output = self._module(inputs)
        finally:
            for table, name, weight in slots:
                table[name] = weight
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"the module must return one tensor, got {type(output).__name__}")
        return output

    def __repr__(self) -> str:
        return f"TorchModel({' '.join(repr(self._module).split())})"

    def __reduce__(self) -> tuple[object, ...]:
        from perfenv.envs.torch_support.copies import strip_parametrized_classes

        strip_parametrized_classes(module := self.module(self.theta0))
        return _unpickle, (module,)  # a copy needs views of its own


def _unpickle(module: "torch.nn.Module") -> TorchModel:
    from perfenv.envs.torch_support.copies import restore_parametrized_classes

    restore_parametrized_classes(module)
    return TorchModel(module)


def _weights_of(module: "torch.nn.Module") -> list["torch.nn.Parameter"]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _gradient(
    total: Callable[["torch.Tensor"], "torch.Tensor"], point: "torch.Tensor", *others: object
) -> "torch.Tensor":
    """It is differentiable in turn, if `point` or one of the `others` that it depends on is."""
    import torch

    if torch._C._are_functorch_transforms_active():  # which forbid the faster way below
        return torch.func.grad(total)(point)
    is_tracked = torch.is_grad_enabled() and any(map(_is_tracked, (point, *others)))
    with torch.inference_mode(False), torch.enable_grad():
        point = point.clone().requires_grad_()
        return torch.autograd.grad(total(point), point, create_graph=is_tracked)[0]


def _is_tracked(value: object) -> bool:
    return getattr(value, "requires_grad", False)


def _tensor_of(x: Any) -> "torch.Tensor":
    """A float64 copy."""
    import torch

    if isinstance(x, torch.Tensor):
        return x.to(torch.float64, copy=True)
    return torch.from_numpy(np.array(x, dtype=float, order="C"))


def _array_of(tensor: "torch.Tensor") -> np.ndarray:
    return tensor.detach().numpy().copy()  # an output may be a view of the weights
