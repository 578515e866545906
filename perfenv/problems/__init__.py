"""The built-in problems. Each one's docstring is its specification."""

from perfenv.problems.pricing import Pricing
from perfenv.problems.quartic import Quartic
from perfenv.problems.regression import Regression
from perfenv.registry import register

register("perfenv/Quartic-v0", Quartic)
register("perfenv/Pricing-v0", Pricing)
register("perfenv/Regression-v0", Regression)
