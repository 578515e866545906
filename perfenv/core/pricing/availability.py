"""Which zeros in a shop's sales are no demand, and which are a shut shop or an empty shelf."""

import numpy as np

# An item that sells this many on an ordinary day does not sell none by chance.
_PLENTY = 10


def informative(units: np.ndarray) -> np.ndarray:
    """Which results say something about demand: all but those of a shut shop or an empty shelf.

    A run of zeros in one item counts, because too high a price looks just like that.
    """
    known = ~np.isnan(units)
    sold = np.where(known, units, 0)
    usual = sold.sum(axis=0) / np.maximum((sold > 0).sum(axis=0), 1)
    shut = (sold.sum(axis=1) == 0) & (known @ usual >= _PLENTY) & (known.sum(axis=1) > 1)
    fair = np.pad(np.where(known & ~shut[:, None], units, usual), ((1, 1), (0, 0)), "reflect")
    sold_out = (sold == 0) & (np.minimum(fair[:-2], fair[2:]) >= _PLENTY)
    return known & ~shut[:, None] & ~sold_out
