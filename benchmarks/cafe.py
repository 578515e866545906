"""Shops that break the assumptions of the sales model: the café, and random ones like it."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

# Demand over that at the usual prices, given the elasticity there times the rise in price.
CURVES = {
    "linear": lambda rise: np.maximum(1 - rise, 0),
    "exponential": lambda rise: np.exp(-rise),
    "logistic": lambda rise: 2 / (1 + np.exp(2 * rise)),
}


class Trade(NamedTuple):
    """A shop's items and customers. The arrays have an entry for each item, except `week`."""

    usual_prices: np.ndarray
    cost: np.ndarray
    volume: np.ndarray
    elasticity: np.ndarray
    """In the long run, at the usual prices."""
    switching: np.ndarray
    """How each item's demand answers each other's price."""
    curve: str
    at_once: float
    """The share of the response that comes on the day. Above 1, the rest is a rebound."""
    habit_days: int
    week: np.ndarray
    season: np.ndarray
    holidays: dict[int, float]
    growth: float
    """A year's, as a factor."""
    weather: float
    luck: float
    dispersion: float
    """The shape of the negative binomial. The smaller, the noisier."""


CAFE = Trade(  # coffee, sandwich, cake and hamper
    usual_prices=np.array([3.0, 6.5, 4.2, 24.0]),
    cost=np.array([1.1, 3.2, 2.0, 11.0]),
    volume=np.array([220.0, 80.0, 45.0, 2.5]),
    elasticity=np.array([0.9, 1.2, 3.2, 1.6]),
    switching=0.25 * np.array([[0, 0, -0.4, 0], [0, 0, 1, 0], [-1, 1, 0, 0], [0, 0, 0, 0]]),
    curve="linear",
    at_once=0.55,
    habit_days=21,
    week=np.array([0.8, 0.85, 0.9, 0.95, 1.15, 1.5, 0.85]),
    season=np.array([-0.05, -0.1, -0.22, 0.1]),
    holidays={0: 0.4, 44: 1.6, 95: 1.8, 96: 1.8, 185: 0.5, 327: 1.7, 355: 2.0, 356: 2.2, 357: 2.4},
    growth=1.12,
    weather=0.06,
    luck=0.02,
    dispersion=80,
)


def random_trade(seed):
    rng = np.random.default_rng([seed, 78])
    items = rng.integers(2, 7)
    prices, volume = np.exp(rng.uniform([[0.7], [1.5]], [[3.3], [5.5]], (2, items)))
    revenue, others = prices * volume, (1 - np.eye(items)) / (items - 1)
    sway = np.minimum(revenue / revenue[:, None], 1) ** rng.choice([0.5, 1])
    unlike = rng.normal(0, rng.uniform(0.05, 0.45), items)
    return Trade(
        usual_prices=prices.round(2),
        cost=prices * rng.uniform(0.3, 0.7, items),
        volume=volume,
        elasticity=np.clip(rng.lognormal(0.75, 0.25) * np.exp(unlike), 0.7, 4.5),
        switching=rng.normal(0.2, 0.3, (items, items)) * others * sway,
        curve=rng.choice(list(CURVES)),
        at_once=rng.uniform(0.3, 1.4 if rng.random() < 0.3 else 0.8),
        habit_days=rng.integers(5, 35),
        week=rng.lognormal(0, 0.2, 7),
        season=rng.normal(0, 0.1) + rng.normal(0, 0.06, items),
        holidays={day: rng.lognormal(0.2, 0.6) for day in rng.integers(365, size=10)},
        growth=rng.lognormal(0, 0.12),
        weather=rng.uniform(0.02, 0.09),
        luck=rng.uniform(0, 0.025),
        dispersion=np.exp(rng.uniform(2.5, 5)),
    )


class Cafe:
    """A shop, day by day.

    Demand is not a power of the price. It answers partly at once and partly to the plain mean of
    recent prices. Some items replace each other and some go together. Trade has a trend, a weekly
    pattern, holidays, weather, and a season and runs of luck for each item. Counts are negative
    binomial. The shop is shut on 2% of days, each item is sold out on 1%, and slow sellers often
    sell none. Results come 1 to 3 days late, and 5% never do.
    """

    def __init__(self, seed, trade=CAFE, already_right=False):
        self.rng, self.trade, self.cost = np.random.default_rng([seed, 77]), trade, trade.cost
        usual = trade.usual_prices
        self.low, self.high = (np.round(usual * side, 2) for side in (0.8, 1.2))
        self.best = minimize(
            lambda prices: -self.profit(prices), usual, bounds=np.c_[self.low, self.high]
        ).x.round(2)
        self.old = self.best if already_right else usual
        self.recent = np.tile(self.old, (trade.habit_days, 1))
        self.day, self.first_day = 0, self.rng.integers(365)
        self.weather, self.luck = 0.0, np.zeros(len(usual))
        self.expected = self.expected_at_old = 0.0

    def demand(self, prices, habit):
        trade = self.trade
        felt = (trade.at_once * prices + (1 - trade.at_once) * habit) / trade.usual_prices - 1
        return trade.volume * CURVES[trade.curve](trade.elasticity * felt - trade.switching @ felt)

    def profit(self, prices):
        """A day's profit in the long run, at a level of 1."""
        return (prices - self.cost) @ self.demand(prices, prices)

    def gain(self, prices):
        return self.profit(prices) / self.profit(self.old) - 1

    @property
    def gain_so_far(self):
        return self.expected / self.expected_at_old - 1

    def sell(self, prices):
        """The day's units, and the days until they are known: None for never."""
        rng, trade, items = self.rng, self.trade, len(prices)
        date = (self.first_day + self.day) % 365
        self.recent[self.day % trade.habit_days] = prices
        self.weather = 0.6 * self.weather + rng.normal(0, trade.weather)
        self.luck = 0.8 * self.luck + rng.normal(0, trade.luck, items)
        wave = np.cos(2 * np.pi * date / 365)
        level = trade.week[self.day % 7] * trade.holidays.get(date, 1)
        level *= trade.growth ** (self.day / 365)
        level = level * np.exp(self.weather + self.luck + trade.season * wave)
        level = level * (rng.random() > 0.02) * (rng.random(items) > 0.01)
        mean = level * self.demand(prices, self.recent.mean(axis=0))
        self.expected += (prices - self.cost) @ mean
        self.expected_at_old += (self.old - self.cost) @ (level * self.demand(self.old, self.old))
        self.day += 1
        units = rng.poisson(mean * rng.gamma(trade.dispersion, 1 / trade.dispersion, items))
        return units, None if rng.random() < 0.05 else int(rng.integers(1, 4))
