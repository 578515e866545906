"""Choosing, shuffling and sharing out on a compiled generator, draw for draw as NumPy does."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload, overload_method

from perfenv.compiled.distributions import binomial, uniform, up_to
from perfenv.compiled.generators import NUMPYS, GeneratorType, bitgen, numbas
from perfenv.compiled.kernels import INLINED, function_from, helper, is_left_out

# How far from 1 NumPy lets probabilities sum, for `choice` and for `multinomial`.
_CHOICE_ROUNDING, _MULTINOMIAL_ROUNDING = float(np.sqrt(np.finfo(float).eps)), 1e-12
_FLOAT32_ROUNDING = float(np.sqrt(np.finfo(np.float32).eps))
# NumPy changes its method of drawing without replacement at these sizes, and for small alphas.
_LARGE_POOL, _LARGE_SHARE, _SMALL_ALPHA = 10_000, 50, 0.1
_beta, _gamma, _interval = NUMPYS["beta"], NUMPYS["standard_gamma"], NUMPYS["interval"]


def _method(name: str) -> Any:
    return overload_method(GeneratorType, name, jit_options=INLINED)


def _array(values: Any) -> Any:
    """`np.asarray`, at no cost for an array."""


@overload(_array, jit_options=INLINED)
def _(values):
    if isinstance(values, types.Array):
        return lambda values: values
    return lambda values: np.asarray(values)


@_method("choice")
def _choice(rng, a, size=None, replace=True, p=None):
    counted = isinstance(a, types.Integer)
    lines = [f"count = {'a' if counted else 'len(a)'}"]
    if is_left_out(p):
        one, distinct = "up_to(rng, count - 1)", "_distinct(rng, count, out)"
    else:
        lines += ["shares = _array(p)", "total = _checked_total(shares, count)"]
        one, distinct = "_weighted(rng, shares, total)", "_distinct_weighted(rng, shares, out)"
    if is_left_out(size):
        lines += ["_require_a_pool(count)", f"chosen = {one}"]
    else:
        lines += ["chosen = np.empty(size, np.int64)", "out = chosen.reshape(chosen.size)"]
        lines += ["if len(out): _require_a_pool(count)"]
        lines += ["if replace:", f" for i in range(len(out)): out[i] = {one}"]
        lines += [] if is_left_out(replace) else [f"else: {distinct}"]
    lines += [f"return {'chosen' if counted else '_array(a)[chosen]'}"]
    head = "def choice(rng, a, size=None, replace=True, p=None):"
    return function_from("\n ".join([head, *lines]), globals())


@helper
def _require_a_pool(count: int) -> None:
    if count < 1:
        raise ValueError("rng.choice needs something to choose from")


@helper
def _checked_total(p: np.ndarray, count: int) -> float:
    if len(p) != count:
        raise ValueError("rng.choice needs a and p of the same size")
    total = 0.0
    for i in range(count):
        if not p[i] >= 0:
            raise ValueError("rng.choice needs probabilities that are not negative or NaN")
        total += p[i]
    if abs(total - 1) > (_CHOICE_ROUNDING if p.itemsize == 8 else _FLOAT32_ROUNDING):
        raise ValueError("rng.choice needs probabilities that sum to 1")
    return total


@helper
def _weighted(rng: Any, p: np.ndarray, total: float) -> int:
    draw, below = uniform(rng), 0.0
    for i in range(len(p) - 1):
        below += p[i]
        if draw < below / total:
            return i
    return len(p) - 1


@helper
def _distinct(rng: Any, count: int, out: np.ndarray) -> None:
    """Floyd's algorithm, or for a large share of a large pool, the tail of a shuffle."""
    size = len(out)
    if size > count:
        raise ValueError("rng.choice cannot take more than there is without replacement")
    if count > _LARGE_POOL and size > count // _LARGE_SHARE:
        pool = np.arange(count)
        _shuffle_tail(rng, pool, max(count - size, 1))
        for i in range(size):
            out[i] = pool[count - size + i]
        return
    is_sparse = count > size**2  # so searching those drawn is quicker than marking the pool
    taken = np.zeros(0 if is_sparse else count, np.bool_)
    for i, last in enumerate(range(count - size, count)):
        drawn = up_to(rng, last)
        if is_sparse:
            out[i] = last if drawn in out[:i] else drawn
        else:
            out[i] = last if taken[drawn] else drawn
            taken[out[i]] = True
    _shuffle_tail(rng, out, 1)


@helper
def _shuffle_tail(rng: Any, items: np.ndarray, first: int) -> None:
    for i in range(len(items) - 1, first - 1, -1):
        j = up_to(rng, i)
        items[i], items[j] = items[j], items[i]


@helper
def _distinct_weighted(rng: Any, p: np.ndarray, out: np.ndarray) -> None:
    """Draw as many as are missing, keep the new ones, and repeat without them."""
    left, found = p.astype(np.float64), 0
    if np.count_nonzero(left) < len(out):
        raise ValueError("rng.choice needs as many positive probabilities as it takes")
    while found < len(out):
        before, total = left.copy(), left.sum()
        for _ in range(len(out) - found):
            drawn = _weighted(rng, before, total)
            if left[drawn]:
                out[found], left[drawn] = drawn, 0
                found += 1


@_method("multinomial")
def _multinomial(rng, n, pvals, size=None):
    if is_left_out(size):
        return lambda rng, n, pvals, size=None: _share_out(rng, int(n), _array(pvals))

    def rows(rng, n, pvals, size=None):
        out = np.empty((size, len(pvals)), np.int64)
        for row in range(size):
            for i, count in enumerate(_share_out(rng, int(n), _array(pvals))):
                out[row, i] = count
        return out

    return rows


@helper
def _share_out(rng: Any, n: int, p: np.ndarray) -> np.ndarray:
    total = 0.0
    for i in range(len(p)):
        if not 0 <= p[i] <= 1 or total > 1 + _MULTINOMIAL_ROUNDING:
            raise ValueError("rng.multinomial needs probabilities in [0, 1] that sum to 1 at most")
        total += p[i]
    if n < 0 or not len(p):
        raise ValueError("rng.multinomial needs n >= 0, and some probabilities")
    counts, rest = np.zeros(len(p), np.int64), 1.0
    for i in range(len(p) - 1):
        counts[i] = binomial(rng, n, p[i] / rest)
        n, rest = n - counts[i], rest - p[i]
        if n <= 0:
            return counts
    counts[-1] = n
    return counts


@_method("dirichlet")
def _dirichlet(rng, alpha, size=None):
    if is_left_out(size):
        return lambda rng, alpha, size=None: _shares(rng, _array(alpha))

    def rows(rng, alpha, size=None):
        out = np.empty((size, len(alpha)))
        for row in range(size):
            for i, share in enumerate(_shares(rng, _array(alpha))):
                out[row, i] = share
        return out

    return rows


@helper
def _shares(rng: Any, alpha: np.ndarray) -> np.ndarray:
    shares, all_small, all_zero, total = np.zeros(len(alpha)), True, True, 0.0
    for i in range(len(alpha)):
        if alpha[i] < 0:
            raise ValueError("rng.dirichlet needs alpha >= 0")
        all_small, all_zero = all_small and alpha[i] < _SMALL_ALPHA, all_zero and alpha[i] == 0
    if all_small:  # gamma draws could all be 0, so break a stick instead
        return shares if all_zero else _stick_breaking(rng, alpha, shares)
    for i in range(len(alpha)):
        shares[i] = _gamma(bitgen(rng), alpha[i])
        total += shares[i]
    for i in range(len(alpha)):
        shares[i] *= 1 / total
    return shares


@helper
def _stick_breaking(rng: Any, alpha: np.ndarray, shares: np.ndarray) -> np.ndarray:
    later, rest = np.zeros(len(alpha) + 1), 1.0
    for i in range(len(alpha) - 1, -1, -1):
        later[i] = later[i + 1] + alpha[i]
    for i in range(len(alpha) - 1):
        piece = _beta(bitgen(rng), alpha[i], later[i + 1])
        shares[i], rest = rest * piece, rest * (1 - piece)
        if later[i + 1] == 0:
            break
    shares[-1] = rest
    return shares


@_method("multivariate_normal")
def _multivariate_normal(rng, mean, cov, size=None):
    if is_left_out(size):
        return lambda rng, mean, cov, size=None: _correlated(rng, _array(mean), _array(cov), 1)[0]
    return lambda rng, mean, cov, size=None: _correlated(rng, _array(mean), _array(cov), size)


@helper
def _correlated(rng: Any, mean: np.ndarray, cov: np.ndarray, count: int) -> np.ndarray:
    if cov.shape != (len(mean), len(mean)):
        raise ValueError("rng.multivariate_normal needs a square cov as long as the mean")
    axes, variances, _ = np.linalg.svd(cov.astype(np.float64))
    out = np.zeros((count, len(mean)))
    for row in range(count):
        for j in range(len(mean)):
            draw = rng.standard_normal() * np.sqrt(variances[j])
            out[row, j] += mean[j]
            for i in range(len(mean)):
                out[row, i] += axes[i, j] * draw
    return out


@_method("permutation")
def _permutation(rng, x, axis=None):
    if not is_left_out(axis):
        return lambda rng, x, axis=None: numbas(rng).permutation(x, axis)
    if isinstance(x, types.Integer):
        return lambda rng, x, axis=None: _shuffled(rng, np.arange(x))
    return lambda rng, x, axis=None: _array(x)[_shuffled(rng, np.arange(len(x)))]


@_method("shuffle")
def _shuffle(rng, x, axis=0):
    if getattr(x, "ndim", 1) > 1:
        return lambda rng, x, axis=0: numbas(rng).shuffle(x, axis)

    def in_place(rng, x, axis=0):
        _shuffled(rng, x)

    return in_place


@helper
def _shuffled(rng: Any, items: np.ndarray) -> np.ndarray:
    for i in range(len(items) - 1, 0, -1):
        j = _interval(bitgen(rng), i)
        items[i], items[j] = items[j], items[i]
    return items
