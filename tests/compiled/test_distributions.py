"""A compiled generator against NumPy's, draw for draw."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from perfenv.compiled import Kernel, Struct, helper
from perfenv.compiled.kernels import function_from

# Each gives a number or an array. `v` is (0.2, 0.3, 0.5), and `x` a number.
DRAWS = [
    "standard_normal()", "standard_normal(3)", "random()", "random((2, 2))", "normal(v, x)",
    "normal(size=2)", "uniform(-x, v)", "lognormal(0.1, x)", "exponential(x)", "gumbel(1, x)",
    "poisson(40 * v)", "binomial(200, v)", "binomial(9, x / 4)", "gamma(x, 2.0)", "beta(x, 0.4)",
    "negative_binomial(3, 0.4)", "geometric(0.1)", "standard_t(4)", "laplace()", "logistic()",
    "integers(7)", "integers(-3, 3, 2)", "integers(2**40)", "integers(1, 6, endpoint=True)",
    "choice(5)", "choice(3, p=v)", "choice(v, 4, p=v)", "choice(9, 4, replace=False)",
    "choice(3, 2, replace=False, p=v)", "choice(12000, 300, replace=False)[:2]",
    "multinomial(50, v)", "multinomial(5, v, 2)", "dirichlet(5 * v)", "dirichlet(v / 10)",
    "permutation(6)", "permutation(v)", "multivariate_normal(v, np.diag(v) + 0.1)",
]  # fmt: skip
REFUSED = [
    "poisson(-x)", "poisson(v - x)", "poisson(x * np.nan)", "gamma(x * np.nan)", "normal(0, -x)",
    "binomial(3, x)", "exponential(-x)", "beta(0, x)", "integers(0)", "choice(3, p=v * x)",
    "choice(2, p=v)", "multinomial(3, v + 0.4)", "dirichlet(-v)", "choice(2, 3, replace=False)",
]  # fmt: skip


def struct_with(rng):
    return Struct(rng=rng, v=np.array([0.2, 0.3, 0.5]), x=1.5, out=np.zeros(len(DRAWS)))


@functools.cache
def body():
    lines = ["def body(s, which):", "rng, v, x = s.rng, s.v, s.x"]
    lines += [f"if which == {i}: rng.{draw}" for i, draw in enumerate(REFUSED)]
    lines += [f"s.out[{i}] = weigh(rng.{draw})" for i, draw in enumerate(DRAWS)]

    def weigh(values):
        total = 0.0
        for i, value in enumerate(np.asarray(values).flat):
            total += (i + 1) * value
        return total

    names = {"np": np, "weigh": helper(weigh), "__name__": __name__}
    return function_from("\n ".join([*lines, "return 0.0"]), names)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.Philox])
def test_the_draws_are_numpys_and_bad_arguments_are_refused(bits):
    compiled, plain = (struct_with(np.random.Generator(bits(1))) for _ in range(2))
    call = Kernel(body(), compiled).call
    for _ in range(300):
        call(compiled.address, -1)
        body()(plain, -1)
        assert_allclose(compiled.out, plain.out, rtol=1e-9)
    assert compiled.rng.random() == plain.rng.random()
    for which, draw in enumerate(REFUSED):
        with pytest.raises(ValueError, match=f"rng.{draw.partition('(')[0]} "):
            call(compiled.address, which)
        if not draw.startswith("gamma"):  # NumPy gives NaN there, and Numba never returns
            with pytest.raises(ValueError):  # noqa: PT011
                body()(plain, which)
