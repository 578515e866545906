"""What the model expects of the price coefficients before any sales: a mixture of kinds of shop."""

from typing import NamedTuple

import numpy as np

from perfenv.core.pricing.shop import Shop


class Spread(NamedTuple):
    """Standard deviations of the part that all items share, and of each item's own."""

    shared: float
    own: float


class _Kind(NamedTuple):
    alike: bool
    """Whether the items answer much alike. If not, each margin hints at its own elasticity."""
    bent: bool
    """Whether demand curves bend, as exponential and linear ones do."""
    already_right: bool
    """Whether the old prices are about the best. Allowing for this keeps such a shop from harm."""


_KINDS = (
    _Kind(alike=True, bent=False, already_right=False),
    _Kind(alike=True, bent=True, already_right=False),
    _Kind(alike=False, bent=False, already_right=False),
    _Kind(alike=False, bent=True, already_right=False),
    _Kind(alike=True, bent=False, already_right=True),
    _Kind(alike=False, bent=True, already_right=True),
)
# Lags from 2 to 36 periods. A faster response counts as immediate, and a slower one as drift.
MIXING_RATES = np.array([0.028, 0.045, 0.07, 0.12, 0.22, 0.45])
# For `long_run`, `cross` and `later`. Elasticities in shops mostly lie between −1 and −5.
_ALIKE = (Spread(1.5, 0.3), Spread(0.25, 0.1), Spread(2.0, 0.3))
_UNALIKE = (Spread(1.2, 1.0), Spread(0.25, 0.25), Spread(2.0, 0.8))
_TYPICAL = -2.3
# The mean and spread of `bend`. At an elasticity of −2, exponential demand has −1 and linear −3.
_STRAIGHT, _BENT = (0.0, Spread(0.2, 0.1)), (-1.5, Spread(0.7, 1.2))
# The slope of log profit at a price that is about right: some 3% from the best.
_NEARLY_FLAT = 0.15
_STEEPEST_GUESS = 4.0  # a thinner margin says more about a rival than about demand
# A log's prices were not set at random, so its errors are widened, by a factor and a margin.
_DOUBT, _DOUBT_MARGIN = 1.5, 0.5


def implied_elasticity(price: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """That at which each price would be the best, were the item sold alone (Lerner's rule)."""
    return -1 / np.maximum(1 - cost / price, 1 / _STEEPEST_GUESS)


def price_priors(shop: Shop, usual: np.ndarray) -> tuple[np.ndarray, ...]:
    """By kind: precision × mean, the precision, and for each γ the log density's constant.

    The coefficients are `long_run`, `cross`, `later` and `bend`. `usual` is each item's mean units.
    """
    priors = [_prior(shop, usual, kind) for kind in _KINDS]
    return tuple(np.array(part) for part in zip(*priors, strict=True))


def precision_of(spreads: np.ndarray, items: int) -> tuple[np.ndarray, float]:
    """The prior precision of terms with these spreads, and the log of its determinant."""
    shared, own = spreads.T[..., None, None] ** 2
    blocks = (np.eye(items) - shared / (own + items * shared)) / own
    matrix = np.zeros((len(blocks), items, len(blocks), items))
    matrix[np.arange(len(blocks)), :, np.arange(len(blocks))] = blocks
    log_determinant = -((items - 1) * np.log(own) + np.log(own + items * shared)).sum()
    return matrix.reshape(len(blocks) * items, -1), float(log_determinant)


def _prior(shop: Shop, usual: np.ndarray, kind: _Kind) -> tuple[np.ndarray, ...]:
    items, implied = len(shop.old), implied_elasticity(shop.old, shop.cost)
    bend, spread = _BENT if kind.bent else _STRAIGHT
    precision = precision_of(np.array([*(_ALIKE if kind.alike else _UNALIKE), spread]), items)[0]
    long_run = np.full(items, _TYPICAL) if kind.alike else (implied + _TYPICAL) / 2
    pull = precision @ np.concatenate([long_run, np.zeros(2 * items), np.full(items, bend)])
    if kind.already_right:
        # Profit is flat in an item's price where its own elasticity and its spillover offset that.
        profits = np.maximum((shop.old - shop.cost) * usual, 0)
        profits = profits + profits.mean() / 100 if profits.any() else np.ones(items)
        spillover = (1 - np.eye(items)) * profits / profits[:, None] / max(items - 1, 1)
        slopes = np.hstack([np.eye(items), spillover, np.zeros((items, 2 * items))])
        precision = precision + slopes.T @ slopes / _NEARLY_FLAT**2
        pull = pull + slopes.T @ implied / _NEARLY_FLAT**2
    surprise = np.zeros(len(MIXING_RATES))
    constant = np.linalg.slogdet(precision)[1] - pull @ np.linalg.solve(precision, pull)
    if (belief := shop.belief) is not None:  # as if observed, so that it weighs the kinds too
        nothing = np.full(items, np.inf)
        errors = np.concatenate([belief.long_run_se, nothing, belief.later_se, nothing])
        shown = np.concatenate([belief.long_run, np.zeros(items), belief.later, np.zeros(items)])
        trust = 1 / ((_DOUBT * errors) ** 2 + _DOUBT_MARGIN**2)
        precision, pull = precision + np.diag(trust), pull + trust * shown
        surprise = np.log(MIXING_RATES / belief.mixing_rate) ** 2
    return pull, precision, (constant - surprise) / 2
