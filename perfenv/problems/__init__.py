"""The built-in problems. Each one's docstring is its specification."""

from perfenv.problems.credit import Credit
from perfenv.problems.gaussian_mean import GaussianMean
from perfenv.problems.parking import Parking
from perfenv.problems.pricing import Pricing
from perfenv.problems.promotion import Promotion
from perfenv.problems.quartic import Quartic
from perfenv.problems.regression import Regression
from perfenv.problems.ride_share import RideShare
from perfenv.registry import register

register("perfenv/Quartic-v0", Quartic)
register("perfenv/Pricing-v0", Pricing)
register("perfenv/Regression-v0", Regression)
register("perfenv/GaussianMean-v0", GaussianMean)
register("perfenv/Parking-v0", Parking)
register("perfenv/Credit-v0", Credit)
register("perfenv/RideShare-v0", RideShare)
register("perfenv/Promotion-v0", Promotion)
