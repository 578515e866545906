from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.arguments import number, rate, table, whole_number
from perfenv.core.constraints import Simplex
from perfenv.core.problem import Problem, polytope, validate

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down and left, in rows and columns
_STEP, _MAX_STEPS = 0.3, 1000  # of the search for the optimum


@dataclass(frozen=True)
class Gridworld(Problem):
    """Performative reinforcement learning: a policy's favourite moves get congested.

    The setting is that of Mandal, Triantafyllou and Radanovic, "Performative Reinforcement
    Learning" (2023). θ is a policy table of shape (size², 4), under `Simplex`. Its row
    size·i + j has the chances of going up, right, down and left from row i and column j.

    - Chain: Each move from each cell fails with a chance f, and f' = f + γ(cθ² − f), with c
      `congestion`.
    - Sample: One walk under θ, from the top left corner to the bottom right one, as (its number of
      moves, 1 if it arrived and else 0). The walker stays put if a move fails or meets a wall.
    - Loss: Minus the walk's discounted return. Arriving pays 1 and ends the walk, and any other
      move costs `move_cost`.
    - Risk: By dynamic programming, with f = cθ².

    The loss depends on θ only through the walk, so retraining never moves. The best policy is
    random, since a move that is always chosen fails four times in five.

    Args:
        size: The cells along each side, from 2 to 50.
        horizon: The most moves in a walk. By default min(6(size − 1), 5·size): 12 for a size of 3,
            and 40 for 8.
        congestion: c, the chance that a move fails if it is always chosen.
        move_cost: What a move costs, unless it arrives.
        discount: The factor on each later move's reward.
        mixing_rate: γ, the share of the way to its new law that the chain covers in a step.
        theta0: The policy at the start. By default every move is as likely.
        bounds: The least and the most chance of a move. With (0.01, 1), every move keeps 1%.
    """

    size: int = 3
    horizon: Any = None
    congestion: float = 0.8
    move_cost: float = 0.05
    discount: float = 0.9
    mixing_rate: float = 0.2
    theta0: Any = None
    bounds: Any = (0.0, 1.0)
    leads_to: np.ndarray = field(init=False, repr=False, compare=False)
    constraints = Simplex()
    compiled = True

    def __post_init__(self) -> None:
        size = whole_number("size", self.size, 2, 50)
        horizon = min(6 * (size - 1), 5 * size) if self.horizon is None else self.horizon
        theta0 = table("theta0", 0.25 if self.theta0 is None else self.theta0, (size**2, 4))
        cells = np.array(list(np.ndindex(size, size)))
        self.derive(
            size=size,
            horizon=whole_number("horizon", horizon, maximum=1000),
            congestion=number("congestion", self.congestion, "[0, 1]"),
            move_cost=number("move_cost", self.move_cost, "[0, inf)"),
            discount=number("discount", self.discount, "(0, 1]"),
            mixing_rate=rate("mixing_rate", self.mixing_rate),
            theta0=tuple(map(tuple, theta0.tolist())),
            leads_to=np.clip(cells[:, None] + MOVES, 0, size - 1) @ (size, 1),
        )
        validate(self)

    def initial_state(self, rng: np.random.Generator) -> np.ndarray:
        return self.congestion * np.square(self.theta0)

    def transition(
        self, state: np.ndarray, theta: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return state + self.mixing_rate * (self.congestion * theta**2 - state)

    def observe(self, state: np.ndarray, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cell, goal, moves = 0, len(theta) - 1, 0
        while cell != goal and moves < self.horizon:
            move = rng.choice(4, p=theta[cell] / theta[cell].sum())
            if rng.random() >= state[cell, move]:
                cell = self.leads_to[cell, move]
            moves += 1
        return np.array([float(moves), float(cell == goal)])

    def loss(self, theta: np.ndarray, sample: np.ndarray) -> float:
        moves, arrived = sample[0], sample[1]
        cost, weight = 0.0, 1.0
        for _ in range(int(moves - arrived)):
            cost += weight * self.move_cost
            weight *= self.discount
        return cost - weight * arrived

    def loss_gradient(self, theta: np.ndarray, sample: np.ndarray) -> np.ndarray:
        return np.zeros(theta.shape)

    def risk(self, theta: ArrayLike) -> float:
        return self._plan(self._successes(self._table(theta)))[0]

    def risk_gradient(self, theta: ArrayLike) -> np.ndarray:
        policy = self._table(theta)
        return self._advantages(policy) * self._success_slopes(policy)

    @property
    def stable_point(self) -> np.ndarray:
        """Retraining rests at every θ, and so stays at the start."""
        return np.array(self.theta0)

    @property
    def optimum(self) -> np.ndarray:
        """The end of a projected gradient descent from even chances: the best policy known."""
        return self._descent.copy()

    @cached_property
    def _descent(self) -> np.ndarray:
        allowed, step = polytope(self), _STEP
        theta = allowed.project(self._table(0.25))  # a `theta0` that never arrives has no slope
        risk = self.risk(theta)
        for _ in range(_MAX_STEPS):
            # Each row steps as far as any other, however rarely its cell is visited.
            slope = self._advantages(theta)
            slope /= abs(slope).max(axis=1, keepdims=True) + 1e-300
            moved = allowed.project(theta - step * slope * self._success_slopes(theta))
            if (gain := risk - self.risk(moved)) > 0:
                theta, risk = moved, risk - gain
            else:
                step /= 2
            if abs(gain) < 1e-11:
                break
        return theta

    def _table(self, theta: ArrayLike) -> np.ndarray:
        return table("theta", theta, self.leads_to.shape)

    def _successes(self, policy: np.ndarray) -> np.ndarray:
        """The chance that each move is chosen and does not fail."""
        return policy * (1 - self.congestion * policy**2)

    def _success_slopes(self, policy: np.ndarray) -> np.ndarray:
        return 1 - 3 * self.congestion * policy**2

    def _advantages(self, policy: np.ndarray) -> np.ndarray:
        """The slope of the risk in each move's chance of success: the policy gradient theorem."""
        successes, total = self._successes(policy), np.zeros(policy.shape)
        visits = np.eye(1, len(policy))[0]  # the discounted chance of being in each cell
        for advantages in self._plan(successes)[1]:
            total += visits[:, None] * advantages
            flows = visits[:, None] * successes
            arrivals = np.bincount(self.leads_to.ravel(), flows.ravel())
            visits = self.discount * (visits - flows.sum(axis=1) + arrivals)
            visits[-1] = 0
        return total

    def _plan(self, successes: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """The expected loss, and at each time what each successful move adds to that of staying."""
        losses, advantages = np.zeros(len(successes)), []
        for _ in range(self.horizon):  # backwards from the last move
            landing = self.move_cost + self.discount * losses
            landing[-1] = -1
            advantages.append(landing[self.leads_to] - landing[:, None])
            losses = landing + (successes * advantages[-1]).sum(axis=1)
        return float(losses[0]), advantages[::-1]
