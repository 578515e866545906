"""A study's results over all its envs: which runs count, and the figures that they give."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from perfenv.core.arguments import unknown
from perfenv.study import aggregates
from perfenv.study.env_results import EnvResults
from perfenv.study.shares import Shares, shares_of

Figures = tuple[float, float, float]
"""An estimate, and the low and high ends of its range."""


class Overall:
    """Figures compare only on the same envs, so these are over those that all `agents` ran.

    By default the agents are all of them. But where that would leave under half of the envs, those
    that ran on the fewest are set aside.

    Attributes:
        every_env: Those left out too.
        envs: Those that count.
        scores: For each agent that counts, an array of seeds × `envs`.

    Raises:
        ValueError: If an agent is unknown, or no env counts.
    """

    def __init__(self, envs: Sequence[EnvResults], agents: Iterable[str] | None = None) -> None:
        known = list(dict.fromkeys(agent for own in envs for agent in own.rows.agent.unique()))
        self.agents = known if agents is None else _checked(agents, known)
        self.every_env = list(map(shares_of, envs))
        scaled = [own for own in self.every_env if not own.no_scale]
        if not scaled:
            reasons = (f"on {own.results.title}, {own.no_scale}" for own in self.every_env)
            raise ValueError(f"no env has a starting excess to remove: {'; '.join(reasons)}")
        ran = pd.DataFrame(
            [np.isin(self.agents, own.runs.agent.unique()) for own in scaled], columns=self.agents
        )
        while agents is None and 2 * ran.all(axis=1).sum() < len(scaled):
            ran = ran.loc[:, ran.sum() > ran.sum().min()]
        self.envs = [own for own, common in zip(scaled, ran.all(axis=1), strict=True) if common]
        if ran.empty or not self.envs:
            raise ValueError(
                "the agents have too few finished envs in common: finish the study, or give "
                "`agents` that ran on the same envs"
            )
        self.scores = {agent: _by_seed(self.envs, agent) for agent in ran}
        # The variants of a sweep draw the same noise under one seed, so they are not independent.
        self._strata = [own.results.env["env"] for own in self.envs]

    @property
    def shared_noise(self) -> bool:
        return any(own.results.env["shared_noise"] for own in self.envs)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """What `Study.aggregate` returns."""
        lost = pd.concat([own.runs for own in self.envs]).groupby("agent").lost.sum()
        rows = [
            (agent, *self._ranged(aggregates.interquartile_mean(own, self._strata)), *own.shape)
            for agent, own in self.scores.items()
        ]
        rows += [
            (agent, *[math.nan] * 3, 0, 0) for agent in self.agents if agent not in self.scores
        ]
        table = pd.DataFrame(rows, columns=["agent", "iqm", "low", "high", "seeds", "envs"])
        table["lost"] = [lost[agent] if agent in self.scores else 0 for agent in table.agent]
        return table.sort_values(["iqm", "agent"], ascending=[False, True], ignore_index=True)

    def improvement(self, first: str, second: str) -> Figures:
        if first == second:
            return 0.5, 0.5, 0.5
        if first > second:  # the same resamples, whichever is named first
            estimate, low, high = self.improvement(second, first)
            return 1 - estimate, 1 - high, 1 - low
        figures = aggregates.improvement(self.scores[first], self.scores[second], self._strata)
        estimate, low, high = self._ranged(figures).tolist()
        return estimate, low, high

    def profile(self, agent: str, thresholds: np.ndarray) -> np.ndarray:
        return self._ranged(aggregates.profile(self.scores[agent], self._strata, thresholds))

    def _ranged(self, figures: np.ndarray) -> np.ndarray:
        """Seeds that share one noise are not independent draws, so they give no range."""
        if self.shared_noise:
            figures[1:] = math.nan
        return figures


def _checked(agents: Iterable[str], known: list[str]) -> list[str]:
    names = [agents] if isinstance(agents, str) else list(agents)
    if not names:
        raise ValueError("agents must name at least one agent")
    for name in names:
        if name not in known:
            raise unknown("agent", name, known)
    return list(dict.fromkeys(names))


def _by_seed(envs: list[Shares], agent: str) -> np.ndarray:
    """In an unfinished study, as many of the first runs as are done on every env."""
    columns = [own.runs.score[own.runs.agent == agent].to_numpy() for own in envs]
    return np.column_stack([own[: min(map(len, columns))] for own in columns])
