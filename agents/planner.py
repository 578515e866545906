"""A pricing agent for hundreds of periods, which fits a model of demand."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base import settings
from agents.base.hints import hints_of
from agents.base.hold import Progress
from agents.base.holding import HoldingAgent
from agents.base.size_limit import ON_REWARDS_ALONE
from agents.parts.vectors import rounding
from agents.saving.state import Count, Shape, Vector
from perfenv.core.arguments import real_number
from perfenv.core.errors import UnsuitableError
from perfenv.core.periods import LENGTHS
from perfenv.shop.model import controls, rule
from perfenv.shop.model import shop as shops
from perfenv.shop.model.demand import MEMORY
from perfenv.shop.model.shop import History, Shop

_ByPeriod = Annotated[np.ndarray, Shape("periods", "d")]
# Until the rewards have shown an item's cost, it is taken to be this share of the old price.
_COST_GUESS = 0.5
# In standard errors: how clear the rewards' unit must be, and how far from that of the prices.
_CLEAR = 4


@dataclass(frozen=True)
class Settings:
    seed: Count
    max_step: float
    season: Count
    probe_periods: Count
    control: float = 0.0


@dataclass
class State:
    """The latest periods, and the prices that the probe under way heads for."""

    prices: _ByPeriod
    units: _ByPeriod
    profits: Annotated[np.ndarray, Shape("periods")]
    target: Vector


def _reward_unit(state: State) -> float | None:
    """What one unit of the prices adds to the reward, such as 100 for cents. None while unclear.

    It is the coefficient of the revenue, in a regression of the reward on that and the units sold.
    """
    revenues = (state.prices * state.units).sum(axis=1)
    both = np.column_stack([revenues, state.profits])
    units, centred = state.units - state.units.mean(axis=0), both - both.mean(axis=0)
    fit, _, rank, _ = np.linalg.lstsq(units, centred)
    revenue, profit = (centred - units @ fit).T
    freedom, spread = len(units) - rank - 2, float(np.linalg.norm(revenue))
    if freedom < 1 or spread <= rounding(abs(revenues).max()) * len(units):
        return None
    unit = float(revenue @ profit) / spread**2
    margin = _CLEAR * float(np.linalg.norm(profit - unit * revenue)) / spread / freedom**0.5
    if unit < -_CLEAR * margin:
        raise UnsuitableError(
            "Planner needs rewards that are profits, but these fall as revenue rises"
        )
    if unit <= margin:
        return None
    return unit if abs(unit - 1) > margin else 1.0


class Planner(HoldingAgent):
    """Model-based dynamic pricing: a Bayesian demand model, with randomised price probes.

    θ holds the prices, a sample the units sold at each, and the reward is the profit in any unit,
    from which it infers the unit costs. Time is cut into blocks of `probe_periods`. Before each, it
    regresses log sales on the prices, their lag, the season and drift, and finds the prices with
    the best long-run profit under the posterior mean. It then charges each a little more or less,
    by a coin, in proportion to that price's standard error. A random share `control` of the blocks
    is spent at the old prices, and it aims at those if they clearly do better.

    `perfenv.Live` follows the same rule, so a rehearsal with this agent pays for the controls too.

    Args:
        space: The bounds of the prices, which must be finite and above 0.
        theta0: The old prices.
        seed: That of the probes and the control blocks.
        max_step: The largest change between periods, as a share of the price.
        season: The periods in a cycle, or None where there is none.
        probe_periods: How long each probe lasts, and so how often the model is fitted.
        control: The share of periods that are spent at the old prices.
        constraints: Must be None, as it keeps only the bounds.

    Raises:
        UnsuitableError: If the bounds are not such prices, there are over 50, or there are
            constraints.
        ValueError: If a setting is out of range.
    """

    needs = "samples"
    keeps_constraints = False
    search_space: ClassVar = {"probe_periods": (3, 40)}
    _settings: Settings
    _state: State

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        max_step: float = shops.DEFAULT_MAX_STEP,
        season: int | None = shops.PERIOD_DEFAULTS["day"].season,
        probe_periods: int = shops.PERIOD_DEFAULTS["day"].probe_periods,
        control: float = shops.DEFAULT_CONTROL,
        constraints: object = None,
    ) -> None:
        super().__init__(space, theta0, seed=seed, constraints=constraints)
        region = self.region
        if not (region.closed and region.low.min() > 0):
            raise UnsuitableError("Planner sets prices, so the bounds must be finite and above 0")
        if region.size > shops.MAX_ITEMS:
            raise UnsuitableError(
                f"Planner takes at most {shops.MAX_ITEMS} items, not {region.size}. "
                f"Use {ON_REWARDS_ALONE}."
            )
        if not 0 < (max_step := real_number("max_step", max_step)) <= 1:
            raise ValueError(f"max_step is a share, such as 0.05, in (0, 1]; got {max_step:g}")
        self._settings = Settings(
            seed=int(self.rng.integers(2**63) if seed is None else seed),
            max_step=max_step,
            season=settings.count("season", 1 if season is None else season),
            probe_periods=settings.count("probe_periods", probe_periods),
            control=controls.checked_share(control),
        )
        nothing = np.zeros((0, region.size))
        first = rule.aim(self._shop(), History(nothing, nothing), 0)
        self._state = State(nothing, nothing, np.zeros(0), first.probe)
        self._step_from(region.start)

    @classmethod
    def defaults_for(cls, env: gym.Env) -> dict[str, Any]:
        """The settings that suit the length of the env's periods.

        Args:
            env: Its problem's `period_days` is taken for a day, a week or a month, whichever is
                nearest. Without one, a period is a day.

        Returns:
            `season` and `probe_periods`.
        """
        days = hints_of(env, with_loss=False).period_days if isinstance(env, gym.Env) else None
        days = 1 if days is None else real_number("period_days", days, above=0)
        nearest = min(shops.PERIOD_DEFAULTS, key=lambda name: abs(math.log(LENGTHS[name] / days)))
        return shops.PERIOD_DEFAULTS[nearest]._asdict()

    @classmethod
    def for_env(cls, env: gym.Env, **options: Any) -> Self:
        """Build a planner for an env, with the settings of `defaults_for`.

        Args:
            env: One whose action is the prices, and whose sample is the units sold at each.
            **options: Arguments of the constructor, which override those taken from the env.

        Returns:
            The agent.

        Raises:
            UnsuitableError: If a sample is not one quantity for each price.
        """
        agent = super().for_env(env, **cls.defaults_for(env) | options)
        if agent._sample_shape is None or np.prod(agent._sample_shape) != agent.region.size:
            raise UnsuitableError("Planner needs samples that are one quantity sold for each price")
        return agent

    @property
    def status(self) -> str:
        """A note that the first fit is still to come, or else ""."""
        waiting = self.samples < self._settings.probe_periods
        return f"its first fit comes after {self._settings.probe_periods} samples" * waiting

    def _checked_samples(self, samples: object, count: int) -> np.ndarray:
        shape = self._sample_shape
        rows = super()._checked_samples(samples, count)
        if rows[0].size != self.region.size or rows.min() < 0:
            self._sample_shape = shape
            raise ValueError("a sample must hold one quantity sold, at least 0, for each price")
        return rows

    def learn(self, losses: np.ndarray, samples: np.ndarray) -> None:
        before, count = self._state, len(losses)
        state = State(
            np.vstack([before.prices, np.tile(self.probe, (count, 1))])[-MEMORY:],
            np.vstack([before.units, samples.reshape(count, -1)])[-MEMORY:],
            np.append(before.profits, -losses)[-MEMORY:],
            before.target,
        )
        if self.samples % self._settings.probe_periods == 0:
            history = History(state.prices, state.units)
            self.iterate, state.target = rule.aim(self._shop(state), history, self.samples)
        self._state = state
        self._step_from(self.probe)

    def _step_from(self, last: np.ndarray) -> None:
        prices, length = rule.step(self._shop(), self._state.target, last, self.samples)
        self.deploy(prices, batch=length)

    def _shop(self, state: State | None = None) -> Shop:
        """With a `state`, the costs are the least change to the guess that explains its profits."""
        region = self.region
        cost = _COST_GUESS * region.start
        if state is not None and (unit := _reward_unit(state)):
            unexplained = ((state.prices - cost) * state.units).sum(axis=1) - state.profits / unit
            # Differences from the mean, so that a fixed cost a period does no harm.
            units = state.units - state.units.mean(axis=0)
            cost = cost + np.linalg.lstsq(units, unexplained - unexplained.mean())[0]
        return Shop(region.start, cost, region.low, region.high, **vars(self._settings))

    def _resume(self, progress: Progress) -> None:
        super()._resume(progress)
        if not (self._settings.season and self._settings.probe_periods):
            raise ValueError("season and probe_periods must be at least 1")
        controls.checked_share(self._settings.control)
