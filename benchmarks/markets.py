"""Families of simulated shops, in which the truth about profit is known.

All are the same four items. They differ in how demand answers prices.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import pdtr

USUAL = np.array([3.0, 4.5, 2.5, 4.0])
COST = np.array([1.2, 1.8, 0.8, 2.0])
SHARES = np.array([0.10, 0.14, 0.06, 0.08])
YEAR = 365
_ODDS = SHARES / (1 - SHARES.sum())
_SAME_NEST = np.kron(np.eye(2), np.ones((2, 2)))


def logit(rise):
    odds = _ODDS * np.exp(-rise)
    return odds / (1 + odds.sum())


def nested_logit(rise, likeness=0.5):
    """Two nests of two close substitutes."""
    within = _ODDS * np.exp(-rise / likeness)
    odds = within * (_SAME_NEST @ within / (_SAME_NEST @ _ODDS)) ** (likeness - 1)
    return odds / (1 + odds.sum())


def close_substitutes(rise):
    """One nest, so a rise in all prices loses far fewer sales than a rise in one."""
    within = _ODDS * np.exp(-rise / 0.4)
    odds = within * (within.sum() / _ODDS.sum()) ** -0.6
    return odds / (1 + odds.sum())


def linear(rise):
    relative = rise / USUAL
    return SHARES * np.maximum(1 - [1.0, 2.9, 0.9, 3.2] * relative + 0.3 * relative.mean(), 0)


def constant_elasticity(rise):
    return SHARES * (1 + rise / USUAL) ** -np.array([2.6, 1.2, 2.4, 1.5])


class Family(NamedTuple):
    shares: object = logit
    """Of the visitors who buy each item, given how far its felt price is above the usual one."""
    visitors: float = 1000
    """A day's."""
    lag: float = 1
    """In days."""
    at_once: float = 0.4
    """The share of the response that needs no lag. Above 1, shoppers remember a price."""
    left_digit: float = 0
    """The share of a price's cents that shoppers overlook."""
    stock: float = np.inf
    """Each item's daily stock, over its usual sales."""
    promotions: float = 0
    """The chance that an item's week is promoted, which nobody records."""
    shift: tuple = (1, 1)
    """Factors on the visitors, and on how much prices matter, from a random day."""
    shocks: float = 0
    """The spread of luck that lasts for weeks."""
    season: float = 0
    """The swing of the year, and that of the week."""
    growth: float = 1
    """A year's, as a factor."""
    peak: float = 1
    """A factor on the visitors for 24 days, as before Christmas."""
    steepness: float = 1
    """A factor on how much prices matter."""
    already_right: bool = False
    cost_rise: float = 1
    """A factor on the costs, from a random day."""


FAMILIES = {
    f"{name}{', lag of a week' * (lag > 1)}": Family(shares, lag=lag)
    for name, shares in {
        "Logit": logit,
        "Nested logit": nested_logit,
        "Linear": linear,
        "Constant elasticity": constant_elasticity,
    }.items()
    for lag in (1, 7)
} | {
    "Left digit": Family(left_digit=0.4),
    "Stock cap": Family(stock=1.15),
    "Unrecorded promotions": Family(promotions=0.08),
    "Visitors fall by 30%": Family(shift=(0.7, 1)),
    "Prices matter half as much": Family(shift=(1, 0.5)),
    "Costs rise by 40%": Family(cost_rise=1.4),
    "Already right": Family(already_right=True),
    "Already right, left digit": Family(linear, left_digit=0.4, already_right=True),
    "Already right, remembered price": Family(lag=7, at_once=1.8, already_right=True),
    "Growth and seasons": Family(season=0.15, growth=1.25),
    "A Christmas peak": Family(peak=1.6),
    "Close substitutes": Family(close_substitutes, steepness=2),
    "Busy, lag of ten days": Family(nested_logit, visitors=30_000, lag=10, at_once=0),
    "Lag of a month": Family(constant_elasticity, lag=30),
    "Slow lag, lasting shocks": Family(lag=14, shocks=0.1),
}


@functools.cache
def best_prices(family):
    market = Market(0, family._replace(already_right=False))
    bounds = np.c_[0.5 * USUAL, 1.6 * USUAL] * 100
    found = differential_evolution(
        lambda cents: -market.profit(cents / 100), bounds, integrality=True, tol=1e-6, rng=0
    )
    return found.x / 100


class Market:
    """A shop of one family, day by day. It has the members of `cafe.Cafe` that a run needs."""

    def __init__(self, seed, family):
        self.rng, self.family, self.cost = np.random.default_rng([seed, 79]), family, COST
        self.day, self.change = 0, self.rng.integers(YEAR // 4, 3 * YEAR // 4)
        self.old = best_prices(family) if family.already_right else USUAL
        self.low, self.high = (np.round(self.old * side, 2) for side in (0.75, 1.25))
        self.phase = self.rng.uniform(0, 2 * np.pi) if family.season else 0
        self.festival = self.rng.integers(YEAR) if family.peak != 1 else 0
        self.habit, self.luck, self.boost = self.old, self.rng.normal(0, family.shocks), 1
        self.expected = self.expected_at_old = 0.0

    def demand(self, prices, habit):
        family = self.family
        crowd, weight = family.shift if self.day > self.change else (1, 1)
        felt = family.at_once * prices + (1 - family.at_once) * habit
        rise = felt - USUAL - family.left_digit * (prices % 1 - USUAL % 1)
        return family.visitors * crowd * family.shares(family.steepness * weight * rise)

    def sold(self, mean):
        """The mean of a Poisson count that the stock cuts off."""
        if np.isinf(self.family.stock):
            return mean
        stock = np.round(self.family.stock * self.family.visitors * SHARES)
        return mean * pdtr(stock - 1, mean) + stock * (1 - pdtr(stock, mean))

    def profit(self, prices):
        return (prices - self.cost) @ self.sold(self.demand(prices, prices))

    def gain(self, prices):
        return self.profit(prices) / self.profit(self.old) - 1

    def sell(self, prices):
        """The day's units, and the days until they are known."""
        rng, family = self.rng, self.family
        if self.day == self.change:
            self.cost = COST * family.cost_rise
        if self.day % 7 == 0:
            self.boost = np.where(rng.random(4) < family.promotions, rng.uniform(1.3, 2.2, 4), 1)
        self.day += 1
        self.habit = self.habit + (prices - self.habit) / family.lag
        self.luck = 0.95 * self.luck + rng.normal(0, family.shocks * (1 - 0.95**2) ** 0.5)
        waves = np.sin(2 * np.pi * self.day / np.array([7, YEAR]) + self.phase)
        level = self.boost * np.exp(self.luck) * family.growth ** (self.day / YEAR)
        level = level * np.prod(1 + family.season * waves)
        level = level * family.peak ** (0 <= (self.day - self.festival) % YEAR < 24)
        mean = level * self.demand(prices, self.habit)
        self.expected += (prices - self.cost) @ self.sold(mean)
        at_old = level * self.demand(self.old, self.old)
        self.expected_at_old += (self.old - self.cost) @ self.sold(at_old)
        return np.minimum(rng.poisson(mean), np.round(family.stock * family.visitors * SHARES)), 1
