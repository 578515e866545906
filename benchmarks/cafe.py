"""A second shop, which breaks the assumptions of the sales model. See `Cafe`."""

import numpy as np
from scipy.optimize import minimize

ITEMS = ["coffee", "sandwich", "cake", "hamper"]
COST = np.array([1.1, 3.2, 2.0, 11.0])
USUAL_PRICES = np.array([3.0, 6.5, 4.2, 24.0])
VOLUME = np.array([220.0, 80.0, 45.0, 2.5])
SLOPE = np.array([0.9, 1.2, 3.2, 1.6])  # the long-run elasticity at the usual prices
SWITCHING = 0.25 * np.array([[0, 0, -0.4, 0], [0, 0, 1, 0], [-1, 1, 0, 0], [0, 0, 0, 0]])
WEEK = np.array([0.8, 0.85, 0.9, 0.95, 1.15, 1.5, 0.85])
OWN_SEASON = np.array([0.05, 0.0, -0.12, 0.2])
HOLIDAYS = {0: 0.4, 44: 1.6, 95: 1.8, 96: 1.8, 185: 0.5, 327: 1.7, 355: 2.0, 356: 2.2, 357: 2.4}
AT_ONCE, HABIT_DAYS = 0.55, 21


class Cafe:
    """Four items, day by day.

    Demand is linear in the price, not a power of it. It answers partly at once and partly to the
    plain mean of three weeks' prices. Some items replace each other and some go together. Trade
    grows 12% a year, with a weekly pattern, holidays, weather, and a season and runs of luck for
    each item. Counts are negative binomial. The shop is shut on 2% of days, each item is sold out
    on 1%, and the hamper often sells none. Results come 1 to 3 days late, and 5% never do.
    """

    def __init__(self, seed, already_right=False):
        self.rng = np.random.default_rng([seed, 77])
        self.low, self.high = (np.round(USUAL_PRICES * side, 2) for side in (0.8, 1.2))
        self.best = minimize(
            lambda prices: -self.profit(prices), USUAL_PRICES, bounds=np.c_[self.low, self.high]
        ).x.round(2)
        self.old = self.best if already_right else USUAL_PRICES
        self.recent = np.tile(self.old, (HABIT_DAYS, 1))
        self.day, self.first_day = 0, self.rng.integers(365)
        self.weather, self.luck = 0.0, np.zeros(len(ITEMS))
        self.expected = self.expected_at_old = 0.0

    def demand(self, prices, habit):
        felt = (AT_ONCE * prices + (1 - AT_ONCE) * habit) / USUAL_PRICES - 1
        return VOLUME * np.maximum(1 - SLOPE * felt + SWITCHING @ felt, 0)

    def profit(self, prices):
        """A day's profit in the long run, at a level of 1."""
        return (prices - COST) @ self.demand(prices, prices)

    def gain(self, prices):
        return self.profit(prices) / self.profit(self.old) - 1

    @property
    def gain_so_far(self):
        return self.expected / self.expected_at_old - 1

    def sell(self, prices):
        """The day's units, and the days until they are known: None for never."""
        rng, date = self.rng, (self.first_day + self.day) % 365
        self.recent[self.day % HABIT_DAYS] = prices
        self.weather = 0.6 * self.weather + rng.normal(0, 0.06)
        self.luck = 0.8 * self.luck + rng.normal(0, 0.02, len(ITEMS))
        wave = np.cos(2 * np.pi * date / 365)
        level = WEEK[self.day % 7] * HOLIDAYS.get(date, 1) * 1.12 ** (self.day / 365)
        level = level * np.exp(self.weather + self.luck + (OWN_SEASON - 0.1) * wave)
        level = level * (rng.random() > 0.02) * (rng.random(len(ITEMS)) > 0.01)
        mean = level * self.demand(prices, self.recent.mean(axis=0))
        self.expected += (prices - COST) @ mean
        self.expected_at_old += (self.old - COST) @ (level * self.demand(self.old, self.old))
        self.day += 1
        units = rng.poisson(mean * rng.gamma(80, 1 / 80, len(ITEMS)))
        return units, None if rng.random() < 0.05 else int(rng.integers(1, 4))
