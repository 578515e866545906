"""Families of simulated shops, in which the truth about profit is known.

All are the same four items, with 1,000 visitors a day. They differ in how demand answers prices.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

USUAL = np.array([3.0, 4.5, 2.5, 4.0])
COST = np.array([1.2, 1.8, 0.8, 2.0])
SHARES = np.array([0.10, 0.14, 0.06, 0.08])
VISITORS, YEAR = 1000, 365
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


def linear(rise):
    relative = rise / USUAL
    return SHARES * np.maximum(1 - [1.0, 2.9, 0.9, 3.2] * relative + 0.3 * relative.mean(), 0)


def constant_elasticity(rise):
    return SHARES * (1 + rise / USUAL) ** -np.array([2.6, 1.2, 2.4, 1.5])


class Family(NamedTuple):
    shares: object = logit
    """Of the visitors who buy each item, given how far its felt price is above the usual one."""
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
    already_right: bool = False
    cost_rise: float = 1
    """A factor on the costs, from a random day."""


FAMILIES = {
    f"{name}{', lag of a week' * (lag > 1)}": Family(shares, lag)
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
    "Slow lag, lasting shocks": Family(lag=14, shocks=0.1),
}


class Market:
    """A shop of one family, day by day. It has the members of `cafe.Cafe` that a run needs."""

    def __init__(self, seed, family):
        self.rng, self.family, self.cost = np.random.default_rng([seed, 79]), family, COST
        self.day, self.change = 0, self.rng.integers(YEAR // 4, 3 * YEAR // 4)
        self.low, self.high = (np.round(USUAL * side, 2) for side in (0.75, 1.25))
        self.old = self.best() if family.already_right else USUAL
        if family.already_right:
            self.low, self.high = (np.round(self.old * side, 2) for side in (0.75, 1.25))
        self.habit, self.luck, self.boost = self.old, self.rng.normal(0, family.shocks), 1
        self.expected = self.expected_at_old = 0.0

    def best(self):
        starts = np.random.default_rng(0).uniform(self.low, self.high, (6, len(USUAL)))
        found = [
            minimize(
                lambda own: -self.profit(own),
                start,
                method="Powell",
                bounds=np.c_[self.low, self.high],
            ).x
            for start in starts
        ]
        return max((np.floor(own * 100 + 1e-6) / 100 for own in found), key=self.profit)

    def demand(self, prices, habit):
        family = self.family
        visitors, weight = family.shift if self.day > self.change else (1, 1)
        felt = family.at_once * prices + (1 - family.at_once) * habit
        rise = felt - USUAL - family.left_digit * (prices % 1 - USUAL % 1)
        return VISITORS * visitors * family.shares(weight * rise)

    def sold(self, mean):
        """The mean of a Poisson count that the stock cuts off."""
        if np.isinf(self.family.stock):
            return mean
        from scipy.special import pdtr

        stock = np.round(self.family.stock * VISITORS * SHARES)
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
        level = self.boost * np.exp(self.luck)
        mean = level * self.demand(prices, self.habit)
        self.expected += (prices - self.cost) @ self.sold(mean)
        at_old = level * self.demand(self.old, self.old)
        self.expected_at_old += (self.old - self.cost) @ self.sold(at_old)
        return np.minimum(rng.poisson(mean), np.round(family.stock * VISITORS * SHARES)), 1
