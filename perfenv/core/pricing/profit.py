"""What prices are worth under the model's draws: the best ones, their gain, and the past's."""

from typing import NamedTuple

import numpy as np

from perfenv.core.pricing.model import Draws, others, response
from perfenv.core.pricing.shop import History, Shop, lagged, nearest_allowed

# Prices tried for each item. In a range of ±20% they are 1% apart, which loses under 0.01%.
_GRID = 41
# A tie goes to the old price. This share of the gains survives being added to another item's.
_TIE = 1e-10
_CELLS_AT_ONCE = 100_000  # so that the arrays stay in the cache


class Choice(NamedTuple):
    recommended: np.ndarray
    rivals: np.ndarray
    """The prices that each draw would have chosen."""


class Gain(NamedTuple):
    """Long-run profit over that at the old prices, less 1, with its 95% range."""

    estimate: float
    low: float
    high: float


def long_run_profit(shop: Shop, draws: Draws, prices: np.ndarray) -> np.ndarray:
    """By draw and item."""
    x = np.log(prices / shop.old)
    return (prices - shop.cost) * draws.volume * np.exp(response(draws, x, x))


def choose(shop: Shop, draws: Draws) -> Choice:
    """The best prices within the bounds and the order, for the average of the draws.

    Not the best on average: profit is convex in an elasticity, so doubt alone would then send a
    price to a bound. Each item's price is searched alone, with its effect on the others' profit
    taken as linear about the last round's choice.
    """
    draws = Draws._make(map(np.concatenate, zip(_average(draws), draws, strict=True)))
    grid = np.sort(np.vstack([np.linspace(shop.low, shop.high, _GRID), shop.old]), axis=0).T
    x = np.log(grid / shop.old[:, None])
    curves = np.exp(draws.long_run[..., None] * x + draws.bend[..., None] * x**2)
    own = (grid - shop.cost[:, None]) * curves - (shop.old - shop.cost)[:, None]
    prices = shop.old
    for _ in range(2):
        volume = draws.volume * np.exp(draws.cross * others(draws.sway * np.log(prices / shop.old)))
        spillover = draws.sway * others(draws.cross * long_run_profit(shop, draws, prices))
        spillover *= volume > 0  # an item with no sales on record keeps its price
        gains = volume[..., None] * own + spillover[..., None] * x
        gains -= _TIE * (abs(gains).max() or 1) * abs(x)
        prices = _best_on_grid(shop, grid, gains[:1])[0]
    return Choice(nearest_allowed(shop, prices), _best_on_grid(shop, grid, gains[1:]))


def gain(shop: Shop, draws: Draws, choice: Choice) -> Gain:
    """The gain at the recommended prices, less the winner's curse.

    Prices picked for looking good flatter themselves. As in a bootstrap, that is measured by how
    much more each draw expects of its own choice than the draws do on average. The prior has
    already taken off some of it, so the range allows for anything from none to all.
    """
    gains = _gains(shop, draws, choice.recommended)
    flattery = _gains(shop, draws, choice.rivals) - _gains(shop, _average(draws), choice.rivals)
    optimism = np.clip(flattery.mean(), 0, gains.std())
    low, high = np.quantile(gains, [0.025, 0.975])
    estimate = np.clip(gains.mean() - optimism / 2, low - optimism, high)
    return Gain(float(estimate), float(low - optimism), float(high))


def earned(shop: Shop, draws: Draws, history: History) -> np.ndarray:
    """By draw: the profit of the recorded periods, less what the old prices would have made."""
    x, units = np.log(history.prices / shop.old), np.nan_to_num(history.units)
    change = np.full(len(draws.volume), ((history.prices - shop.cost) * units).sum())
    for rate in np.unique(draws.mixing_rate):
        h, matching = lagged(x, rate), np.flatnonzero(draws.mixing_rate == rate)
        for rows in np.array_split(matching, 1 + len(matching) * x.size // _CELLS_AT_ONCE):
            effect = response(Draws._make(field[rows, None] for field in draws), x, h)
            change[rows] -= (units * np.exp(-effect)).sum(axis=1) @ (shop.old - shop.cost)
    return change


def _average(draws: Draws) -> Draws:
    return Draws._make(field.mean(axis=0, keepdims=True) for field in draws)


def _gains(shop: Shop, draws: Draws, prices: np.ndarray) -> np.ndarray:
    before = draws.volume @ (shop.old - shop.cost)
    change = long_run_profit(shop, draws, prices).sum(axis=1) - before
    return change / np.where(before == 0, np.inf, abs(before))


def _best_on_grid(shop: Shop, grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row of `values` (row, item, point), the best prices that keep the order."""
    values, links = values.copy(), list(zip(shop.order, shop.order[1:], strict=False))
    for cheaper, dearer in links:  # dynamic programming, up the chain and back down
        room = np.searchsorted(grid[cheaper], grid[dearer], side="right")
        best_below = np.maximum.accumulate(values[:, cheaper], axis=1)[:, room - 1]
        values[:, dearer] += np.where(room > 0, best_below, -np.inf)
    prices = grid[np.arange(len(grid)), values.argmax(axis=2)]
    for cheaper, dearer in reversed(links):
        allowed = np.where(grid[cheaper] <= prices[:, [dearer]], values[:, cheaper], -np.inf)
        prices[:, cheaper] = grid[cheaper, allowed.argmax(axis=1)]
    return prices
