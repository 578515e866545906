"""The distributions of a compiled generator, with NumPy's checks and its broadcasting.

Numba's own methods take only numbers and check none, so a bad rate draws 0 or never returns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload, overload_method
from numba.np.random import _constants, distributions, generator_core, random_methods

from perfenv.compiled.generators import GeneratorType, advance, is_inline, numbas, peek, with_sign
from perfenv.compiled.kernels import INLINED, function_from, helper, is_left_out

_WIDTHS, _LIMITS = _constants.wi_double, _constants.ki_double.astype(np.int64)
_MAX_POISSON = 9.2e18

# Each with its parameters, what they must satisfy, and any faster way to one draw.
_DISTRIBUTIONS = {
    "beta": ("a b", "a > 0 and b > 0"),
    "binomial": ("n p", "n >= 0 and 0 <= p <= 1", "numbas(rng).binomial(int(n), p)"),
    "chisquare": ("df", "df > 0"),
    "exponential": ("scale=1.0", "not scale < 0"),
    "f": ("dfnum dfden", "dfnum > 0 and dfden > 0"),
    "gamma": ("shape scale=1.0", "shape >= 0 and not scale < 0"),
    "geometric": ("p", "0 < p <= 1"),
    "gumbel": ("loc=0.0 scale=1.0", "not scale < 0", "loc - scale * _log_exponential(rng)"),
    "laplace": ("loc=0.0 scale=1.0", "not scale < 0"),
    "logistic": ("loc=0.0 scale=1.0", "not scale < 0"),
    "lognormal": ("mean=0.0 sigma=1.0", "not sigma < 0", "np.exp(mean + sigma * normal(rng))"),
    "logseries": ("p", "0 <= p < 1"),
    "negative_binomial": ("n p", "n > 0 and 0 < p <= 1"),
    "noncentral_chisquare": ("df nonc", "df > 0 and nonc >= 0"),
    "noncentral_f": ("dfnum dfden nonc", "dfnum > 0 and dfden > 0 and nonc >= 0"),
    "normal": ("loc=0.0 scale=1.0", "not scale < 0", "loc + scale * normal(rng)"),
    "pareto": ("a", "a > 0"),
    "poisson": ("lam=1.0", f"0 <= lam <= {_MAX_POISSON}"),
    "power": ("a", "a > 0"),
    "random": ("", "True", "uniform(rng)"),
    "rayleigh": ("scale=1.0", "not scale < 0"),
    "standard_cauchy": ("", "True"),
    "standard_exponential": ("", "True"),
    "standard_gamma": ("shape", "shape >= 0"),
    "standard_normal": ("", "True", "normal(rng)"),
    "standard_t": ("df", "df > 0"),
    "triangular": ("left mode right", "left <= mode <= right and left < right"),
    "uniform": (
        "low=0.0 high=1.0",
        "0 <= high - low < np.inf",
        "low + (high - low) * uniform(rng)",
    ),
    "wald": ("mean scale", "mean > 0 and scale > 0"),
    "weibull": ("a", "a >= 0"),
    "zipf": ("a", "a > 1"),
}
_WHOLE = ("binomial", "geometric", "logseries", "negative_binomial", "poisson", "zipf")
_TAKE_A_DTYPE = ("random", "standard_exponential", "standard_gamma", "standard_normal")


@helper
def uniform(rng: Any) -> float:
    if not is_inline(rng):
        return generator_core.next_double(numbas(rng).bit_generator)
    bits = peek(rng)
    advance(rng)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@helper
def normal(rng: Any) -> float:
    """The ziggurat's first try, which nearly always succeeds. If not, Numba's draws it again."""
    if is_inline(rng):
        bits = np.int64(peek(rng))
        layer, size = np.uint8(bits), (bits >> 9) & (2**52 - 1)
        if size < _LIMITS[layer]:
            advance(rng)
            return with_sign(size * _WIDTHS[layer], bits >> 8)
    return distributions.random_standard_normal(numbas(rng).bit_generator)


@helper
def _log_exponential(rng: Any) -> float:
    draw = 0.0
    while draw == 0:
        draw = uniform(rng)
    return np.log(-np.log(1 - draw))


@helper
def up_to(rng: Any, most: int) -> Any:
    """A whole number from 0 to `most`."""
    bits = numbas(rng).bit_generator
    if most == 0:
        return 0
    if most < 2**32 - 1:
        return np.int64(random_methods.buffered_bounded_lemire_uint32(bits, most))
    if most == 2**32 - 1:
        return np.int64(generator_core.next_uint32(bits))
    return np.int64(random_methods.bounded_lemire_uint64(bits, np.uint64(most)))


def is_many(argument: Any) -> bool:
    return isinstance(argument, types.Array | types.BaseTuple | types.List)


def _spread(values: Any, shape: Any) -> Any:
    """`values` with one entry to a draw, in one axis."""


@overload(_spread, jit_options=INLINED)
def _(values, shape):
    if isinstance(values, types.Array) and values.ndim == len(shape) == 1:
        return _spread_vector  # by far the commonest case, and much quicker to compile
    return lambda values, shape: np.broadcast_to(np.asarray(values), shape).flatten()


def _spread_vector(values, shape):
    if len(values) not in (1, shape[0]):
        raise ValueError("the arguments of a draw have shapes that cannot be broadcast together")
    return values


def _source(name: str, names: list[str], signature: str, types_given: dict[str, Any]) -> str:
    """The method for arguments of these types."""
    _, condition, *faster = _DISTRIBUTIONS[name]
    call = f"numbas(rng).{name}({', '.join(names)}"
    check = f"if not ({condition}): raise ValueError('rng.{name} needs {condition}')"
    draw = faster[0] if faster else f"{call})"
    many, size = [n for n in names if is_many(types_given[n])], types_given["size"]
    if extras := [n for n in ("dtype", "method") if not is_left_out(types_given.get(n))]:
        call += f"{', ' * bool(names)}size=size, {', '.join(f'{n}={n}' for n in extras)})"
        return f"def method({signature}):\n {check}\n return {call}"
    if not many and is_left_out(size):
        return f"def method({signature}):\n {check}\n return {draw}"
    shapes = [f"np.asarray({n}).shape" for n in many]
    if not is_left_out(size):
        shape = "size"
    elif all(getattr(types_given[n], "ndim", 0) == 1 for n in many):
        shape = f"max({', '.join(f'len({n})' for n in many)}, 0)"
    else:
        shape = shapes[0] if len(many) == 1 else f"np.broadcast_shapes({', '.join(shapes)})"
    arguments = [f"all_{n}[min(i, len(all_{n}) - 1)]" if n in many else n for n in names]
    return "\n ".join(
        [
            f"def method({signature}):",
            f"out = np.empty({shape}, np.{'int64' if name in _WHOLE else 'float64'})",
            *(f"all_{n} = _spread({n}, out.shape)" for n in many),
            f"for i in range(out.size): out.flat[i] = rng.{name}({', '.join(arguments)})",
            "return out",
        ]
    )


def _add_method(name: str) -> None:
    parameters = _DISTRIBUTIONS[name][0].split()
    names = [parameter.partition("=")[0] for parameter in parameters]
    extras = ["dtype=None"] * (name in _TAKE_A_DTYPE) + ["method=None"] * ("d_exp" in name)
    signature = ", ".join(["rng", *parameters, "size=None", *extras])

    def choose(types_given: dict[str, Any]) -> Callable[..., Any]:
        return function_from(_source(name, names, signature, types_given), globals())

    # Numba matches a call against the signature of this function, so it must be the method's own.
    typer = function_from(f"def {name}({signature}): return choose(locals())", {"choose": choose})
    overload_method(GeneratorType, name, jit_options=INLINED)(typer)


for _name in _DISTRIBUTIONS:
    _add_method(_name)


@overload_method(GeneratorType, "integers", jit_options=INLINED)
def _integers(rng, low, high=None, size=None, dtype=None, endpoint=False):
    limits = "0, low" if is_left_out(high) else "low, high"
    if not is_left_out(dtype):
        body = f"return numbas(rng).integers({limits}, size, dtype, endpoint)"
    elif is_left_out(size):
        body = f"return _between(rng, {limits}, endpoint)"
    else:
        body = (
            "out = np.empty(size, np.int64)\n"
            f" for i in range(out.size): out.flat[i] = _between(rng, {limits}, endpoint)\n"
            " return out"
        )
    head = "def integers(rng, low, high=None, size=None, dtype=None, endpoint=False):"
    return function_from(f"{head}\n {body}", globals())


@helper
def _between(rng: Any, low: int, high: int, endpoint: bool) -> int:
    most = int(high) - int(low) - (0 if endpoint else 1)
    if most < 0:
        raise ValueError("rng.integers needs low < high")
    return int(low) + up_to(rng, most)
