"""The least of a convex quadratic within the region."""

import numpy as np

from agents.core.region import Region


def newton_point(
    region: Region, theta: np.ndarray, axes: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """The allowed θ + scales·(axes·z) with the least slopes·z + ½‖z‖².

    The columns of `axes` span the directions in which θ can move.
    """
    goal = theta - region.scales * (axes @ slopes)
    if ((region.low <= goal) & (goal <= region.high)).all() and not region.constrained:
        return goal
    basis = region.basis
    # Square axes are wanted. The constraints themselves forbid any move along those added.
    across = np.linalg.norm(axes) * (np.eye(region.size) - basis @ basis.T)
    return region.polytope.nearest(goal, region.scales[:, None] * (axes @ basis.T + across))
