"""The fixed maps between a problem's own units and those that a neural policy likes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from perfenv.compiled.projection import CompiledPolytope, confine
from perfenv.core.arguments import brief
from perfenv.core.constraints import Polytope
from perfenv.core.contracts import Sample
from perfenv.core.errors import UnsuitableError
from perfenv.core.extent import extent_of
from perfenv.core.problem import polytope, start
from perfenv.core.samples import Layout
from perfenv.envs.pilot import MixedActions, Pilot
from perfenv.envs.stepping import problem_behind
from perfenv.storage.versions import require_readable

FORMAT = 3
ATTRIBUTE = "perfenv_scaling"
"""SB3 saves every attribute of a model and of its spaces, so a scaling travels under this name."""

_OBSERVABLE = (Box, Discrete, MultiBinary, MultiDiscrete, gym.spaces.Tuple, gym.spaces.Dict)


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Actions map piecewise linearly: −1 to `low`, 0 to `theta0` and 1 to `high`.

    A policy sees (sample − `sample_offset`)/`sample_scale`, or `blind_input` if it is `blind`,
    and earns (reward − `reward_offset`)/`reward_scale`. Discrete actions are only counted from
    `low`, and Discrete samples become one-hot vectors.
    """

    low: np.ndarray
    theta0: np.ndarray
    high: np.ndarray
    sample_offset: np.ndarray | float = 0.0
    sample_scale: np.ndarray | float = 1.0
    reward_offset: float = 0.0
    reward_scale: float = 1.0
    blind: bool = False
    blind_input: float = 0.0
    """`fitted` makes it 1, as 0 leaves an actor's hidden layers dead. Format 1 had 0."""
    constraints: tuple[np.ndarray, ...] | None = None
    """The matrix, and its lower and upper limits. θ is projected to keep them."""
    layout: Layout | None = None
    """How a tuple or dict becomes one row."""
    discrete: bool = False
    """Whether the actions are."""
    categories: tuple[int, int] | None = None
    """The first value of a Discrete sample, and how many it has."""

    @classmethod
    def of_actions(cls, env: gym.Env) -> Self:
        """The map of actions alone, onto the smallest box that holds all that `env` allows."""
        space, problem = env.action_space, problem_behind(env)
        if isinstance(space, Discrete):
            first = np.array(space.start, space.dtype)
            return cls(first, first, np.array(first + space.n - 1, space.dtype), discrete=True)
        if not isinstance(space, Box):
            raise UnsuitableError(
                f"a policy needs a finite Box of actions, or Discrete ones, got {space}"
            )
        low, high, constraints = space.low, space.high, None
        if problem is not None and len((allowed := polytope(problem)).matrix):
            extent = extent_of(allowed, start(problem))
            low, high = extent.low.reshape(space.shape), extent.high.reshape(space.shape)
            constraints = allowed.matrix, allowed.lower, allowed.upper
        box = Polytope.of(low, high)  # which knows the largest float32 for an open side
        if not np.isfinite([box.low, box.high]).all():
            raise UnsuitableError(
                f"a policy needs a finite box of actions, got {brief(space)}: set bounds="
            )
        theta0 = (low + high) / 2 if problem is None else start(problem).reshape(space.shape)
        return cls(low, theta0.astype(space.dtype), high, constraints=constraints)

    def pilot(self, make: Callable[[], gym.Env]) -> Pilot:
        """A trial of these actions, on an env from `make`."""
        spare = make()
        if not isinstance(spare.observation_space, _OBSERVABLE):
            spare.close()
            raise UnsuitableError(
                "a policy needs a Box of observations, Discrete ones, or a Tuple or Dict of them, "
                f"got {spare.observation_space}"
            )
        if self.discrete:
            return Pilot.run(MixedActions(spare), np.asarray)
        return Pilot.run(spare, self.theta)

    def fitted(self, pilot: Pilot, *, blind: bool = False) -> Self:
        """With the scales of samples and rewards that `pilot` found."""
        # A policy must resolve the noise within a hold, yet not saturate across the box.
        noise, spread = pilot.sample_noise, pilot.sample_spread
        sample_scale = np.sqrt(np.maximum(noise, spread / 10) * spread)
        # With a long discount, a critic learns far better from rewards near 0 where the policy
        # ends up. But an offset is paid at each step, so it would reward short or long episodes.
        typical = float(np.median(pilot.losses))
        offset, scale = -pilot.lowest_loss, typical - float(pilot.losses.min())
        if pilot.episodes:  # and returns of about ten
            length = sum(pilot.episodes) / len(pilot.episodes)
            offset, scale = 0.0, max(scale, abs(typical)) * max(1, length / 10)
        return dataclasses.replace(
            self,
            sample_offset=pilot.sample_mean,
            sample_scale=np.where(sample_scale > 0, sample_scale, 1.0),
            reward_offset=offset,
            reward_scale=scale or 1.0,
            blind=blind,
            blind_input=1.0,
            layout=None if pilot.layout is None else _layout_from(_layout_json(pilot.layout)),
            categories=pilot.categories,
        )

    def unscaled(self) -> Self:
        """With samples and rewards left in the env's own units."""
        zeros = np.zeros_like(self.sample_offset)
        return dataclasses.replace(
            self, sample_offset=zeros, sample_scale=zeros + 1, reward_offset=0.0, reward_scale=1.0
        )

    @property
    def inputs(self) -> int | None:
        """How many numbers a policy sees. None where the samples were not measured."""
        if self.blind or self.categories:
            return self.categories[1] if self.categories and not self.blind else 1
        return np.size(self.sample_offset) if np.ndim(self.sample_offset) else None

    def theta(self, action: np.ndarray) -> np.ndarray:
        if self.discrete:
            return (self.low + action).astype(self.low.dtype)
        half_width = np.where(action < 0, self.theta0 - self.low, self.high - self.theta0)
        theta = (self.theta0 + action * half_width).astype(self.low.dtype)
        if self.constraints is None:
            return np.minimum(np.maximum(theta, self.low), self.high)  # removes rounding alone
        rows = theta.reshape(-1, self.low.size).astype(float)
        for row in rows:  # compiled, since scoring a policy projects a quarter of a million
            confine(self._allowed, row, 0.0)
        return rows.reshape(theta.shape).astype(theta.dtype)

    def observation(self, samples: Sample) -> np.ndarray:
        """For a batch of samples. A batch of tuples is a tuple of batches, as from a vector env."""
        if self.layout is not None:
            parts = self.layout.parts(samples)
            samples = np.hstack([np.reshape(part, (len(part), -1)) for part in parts])
        return self._scaled(samples)

    def observation_of(self, sample: Sample) -> np.ndarray:
        row = np.asarray(sample) if self.layout is None else self.layout.flatten(sample)
        return self._scaled(row[None])[0]

    def is_batch(self, samples: Sample) -> bool:
        if self.layout is None:
            return np.ndim(samples) != np.ndim(self.sample_offset)
        return np.ndim(self.layout.parts(samples)[0]) > len(self.layout.leaves[0].shape)

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        rows, layout = fields.pop("constraints"), fields.pop("layout")
        return {name: np.asarray(value).tolist() for name, value in fields.items()} | {
            "format": FORMAT,
            "dtype": self.low.dtype.name,
            "constraints": rows and [part.tolist() for part in rows],
            "layout": layout and _layout_json(layout),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `to_json`. Earlier formats lack only fields whose defaults they had."""
        fields = dict(stored)
        require_readable(fields.pop("format", 1), FORMAT, "this policy")
        dtype, rows, layout = (fields.pop(key, None) for key in ("dtype", "constraints", "layout"))
        fields |= {name: np.array(fields[name], dtype) for name in ("low", "theta0", "high")}
        fields |= {name: np.array(fields[name]) for name in ("sample_offset", "sample_scale")}
        fields["constraints"] = rows and tuple(np.array(part, float) for part in rows)
        fields["categories"] = (categories := fields.get("categories")) and tuple(categories)
        return cls(**fields, layout=layout and _layout_from(layout))

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        if self.blind:
            return np.full((len(rows), 1), self.blind_input, np.float32)
        if self.categories:
            first, count = self.categories
            return (np.reshape(rows, (-1, 1)) - first == np.arange(count)).astype(np.float32)
        scaled = (rows - self.sample_offset) / self.sample_scale
        return scaled.reshape(len(rows), -1).astype(np.float32)

    @functools.cached_property
    def _allowed(self) -> CompiledPolytope:
        assert self.constraints is not None
        low, high = self.low.ravel(), self.high.ravel()
        matrix, lower, upper = self.constraints
        return CompiledPolytope(Polytope(low, high, matrix, lower, upper), high - low)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Without what is cached, which earlier releases kept in another form."""
        vars(self).update({name: own for name, own in state.items() if name != "_allowed"})


def _layout_json(layout: Layout) -> dict[str, Any]:
    """Without the user's classes, which a saved policy must not need."""
    children = list(map(_layout_json, layout.children))
    return {"shape": list(layout.shape), "keys": list(layout.keys), "children": children}


def _layout_from(stored: dict[str, Any]) -> Layout:
    children = tuple(map(_layout_from, stored["children"]))
    container = dict if children else None
    return Layout(
        tuple(stored["shape"]), np.dtype(float), container, tuple(stored["keys"]), children
    )
