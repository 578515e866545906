"""The built-in problems. Each one's docstring is its specification."""

from perfenv.problems.credit import Credit
from perfenv.problems.gaussian_mean import GaussianMean
from perfenv.problems.gridworld import Gridworld
from perfenv.problems.parking import Parking
from perfenv.problems.pricing import Pricing
from perfenv.problems.promotion import Promotion
from perfenv.problems.quartic import Quartic
from perfenv.problems.queue import Queue
from perfenv.problems.recommender import Recommender
from perfenv.problems.regression import Regression
from perfenv.problems.retail import Retail
from perfenv.problems.ride_share import RideShare
from perfenv.problems.wide_regression import WideRegression

__all__ = [
    "Credit",
    "GaussianMean",
    "Gridworld",
    "Parking",
    "Pricing",
    "Promotion",
    "Quartic",
    "Queue",
    "Recommender",
    "Regression",
    "Retail",
    "RideShare",
    "WideRegression",
]
