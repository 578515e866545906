"""An env whose action is a policy, so that agents of one θ can search what SB3 searches."""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsFloat, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.arguments import real_number
from perfenv.core.constraints import MAX_SIZE, Constraints, Polytope
from perfenv.core.contracts import Sample
from perfenv.core.episodes import Objective
from perfenv.envs.chain import Chain
from perfenv.envs.copies import Copier
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback.chain import FeedbackChain, Parameters
from perfenv.envs.feedback.inner import Inner
from perfenv.envs.feedback.pilot import run_pilot
from perfenv.envs.feedback.policy import FeedbackPolicy, hidden_weights, layer_sizes, require_few
from perfenv.envs.stepping import CHAIN_ENVS, bare_chain

# How far all the weights at their limits swing θ, in half-widths. A chain that never ends is run
# near its best fixed θ, and wide probes unsettle it. An episode may need all the range there is.
_SWING, _EPISODIC_SWING = 1 / 3, 3.0
# The running mean lags the chain by this factor: it follows a new bias, but not the noise.
_CENTRING_LAGS = 10
_USUAL_RATE = 0.1
# Agents wait until 1% of a transient is left. The rate declared makes that one episode.
_LEFT_AFTER_WAITING = 0.01


@dataclass(frozen=True)
class Search:
    """What `for_env` reads of a `Feedback` env, as it would of a problem."""

    theta0: np.ndarray
    mixing_rate: float | None
    constraints: Constraints
    objective: Objective | None = None
    independent_episodes: bool = False


class Feedback(gym.Env[Sample, np.ndarray]):
    """An env for direct policy search: its action is the parameters of a policy on `env`.

    One step is one step of `env`. So any agent that needs only rewards can learn a policy.

    The parameters are a bias in θ's own units, then weights on the standardised last sample. They
    start as the constant `theta0`. The θ deployed is the nearest that the bounds and constraints
    allow. For Discrete actions they give a score for each, and the highest is taken. Where
    episodes end, the parameters at an episode's first step hold until its last.

    For Discrete actions, and where episodes terminate, samples are standardised by fixed
    constants, from a seeded pilot of 2,000 random steps on a copy of `env`. Elsewhere the
    statistics are running ones.

    Args:
        env: Any Gymnasium env with Box or Discrete actions. Its samples, rewards and `info` pass
            through.
        hidden: The sizes of tanh layers between the sample and θ.
        swing: How far the weights can move θ, in half-widths of its box for a typical sample. By
            default 1/3, or 3 for Discrete actions and where episodes end.

    Raises:
        UnsuitableError: If the actions are neither Discrete nor a Box of floats, the samples have
            no fixed size, or the policy would have over a million parameters.
    """

    action_space: gym.spaces.Box

    def __init__(self, env: gym.Env, hidden: Sequence[int] = (), *, swing: float | None = None):
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be one gymnasium.Env, got {env!r}")
        if isinstance(hidden, str) or not isinstance(hidden, Sequence):
            raise ValueError(f"hidden must be a list of layer sizes, such as (8,), got {hidden!r}")
        self.observation_space = env.observation_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        inner = Inner(env)
        sizes = layer_sizes(inner.sample_space, hidden)
        require_few(sum(n * (m + 1) for m, n in itertools.pairwise([*sizes, inner.theta0.size])))
        pilot = run_pilot(env, inner)
        self._known_to_end = self._ends = pilot.episode_steps is not None
        if swing is None:
            swing = _EPISODIC_SWING if self._ends or inner.is_discrete else _SWING
        theta0, low, high = _start_and_box(inner, sizes, real_number("swing", swing, above=0))
        self.action_space = gym.spaces.Box(low, high, dtype=np.float64)
        rate = inner.mixing_rate
        if pilot.episode_steps is not None:
            rate = 1 - _LEFT_AFTER_WAITING ** (1 / (pilot.episode_steps - 0.5))
        # With Discrete actions a goal may first be reached late, when no agent can start again.
        has_returns = self._ends and (inner.is_discrete or pilot.moments is not None)
        self.problem = Search(
            theta0,
            rate,
            _on_the_bias(inner.allowed, theta0.size),
            "return" if has_returns else None,
            pilot.independent_episodes,
        )
        centring = 0.0 if self._ends else (rate or _USUAL_RATE) / _CENTRING_LAGS
        self._first = FeedbackPolicy(
            env.action_space,
            inner.sample_space,
            inner.allowed,
            inner.units,
            hidden,
            centring,
            pilot.moments,
        ).with_parameters(theta0)
        self._act_on(env, self._first)
        self.has_reset = self._mid_episode = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sample, dict[str, Any]]:
        """Reset the inner env.

        Args:
            seed: If given, any running statistics of the samples start afresh too.
            options: Passed to the inner env.

        Returns:
            The inner env's sample and `info`.
        """
        sample, info = self.env.reset(seed=seed, options=options)
        super().reset(seed=seed)
        if seed is not None:
            self._policy.take_statistics(self._first)
            self._ends = self._known_to_end
        self._policy.see(sample)
        self.has_reset, self._mid_episode = True, False
        return sample, info

    def step(self, action: ArrayLike) -> tuple[Sample, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take one step of the inner env, under the policy with these parameters.

        Args:
            action: The policy's parameters.

        Returns:
            What the inner env's `step` returned.

        Raises:
            ValueError: If `action` is not in `action_space`.
        """
        if not self.has_reset:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if self._mid_episode:
            self._parameters.checked(action)
        else:
            self._parameters.deploy(action)
        sample, reward, terminated, truncated, info = self.env.step(self._policy.act())
        self._policy.see(sample)
        self._mid_episode = self._ends
        self._ends = self._ends or bool(terminated or truncated)
        return sample, reward, terminated, truncated, info

    def policy(self, parameters: ArrayLike) -> FeedbackPolicy:
        """The policy that these parameters stand for, to use on the inner env itself.

        Args:
            parameters: An action of this env, such as an agent's `theta`.

        Returns:
            A policy of its own, which starts from the samples' statistics as they are now.
        """
        return self._policy.with_parameters(self._parameters.checked(parameters))

    def fork(self, env: gym.Env | None = None) -> Self:
        """A copy on which to score parameters, without disturbing this env's run.

        Args:
            env: The env for it to act on, which must then be reset first. By default, a copy of
                this one's.

        Returns:
            A `Feedback` whose `reset` returns to the running statistics as they are now.

        Raises:
            ValueError: If `env` has other spaces than the inner env.
        """
        twin = copy.copy(self)
        vars(twin).pop("step", None)  # an agent may be watching this one's
        if env is None:
            env = Copier(self.env)()
        elif (env.action_space, env.observation_space) == (
            self.env.action_space,
            self.observation_space,
        ):
            twin.has_reset = False
        else:
            raise ValueError("env must have the spaces of the env that the policy was made for")
        twin._first, twin._np_random = copy.deepcopy(self._policy), None
        twin._act_on(env, self._policy)
        return twin

    @property
    def offered(self) -> tuple[object, ...]:
        """What `for_env` reads from another process."""
        return self.action_space, *vars(self.problem).values()

    def running_chain(self) -> FeedbackChain:
        """The chain that the compiled engine steps.

        Returns:
            The inner chain under the policy.
        """
        if not self.has_reset:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        assert self.chain is not None
        cast(PerformativeEnv, self.env.unwrapped).running_chain()
        return self.chain

    def render(self) -> Any:
        """Render the inner env.

        Returns:
            Its frame.
        """
        return self.env.render()

    def close(self) -> None:
        """Close the inner env."""
        self.env.close()

    def _act_on(self, env: gym.Env, policy: FeedbackPolicy) -> None:
        self.env, self._policy = env, copy.deepcopy(policy)
        self._parameters = Parameters(self._policy, self.action_space)
        inner = bare_chain(env)
        compiled = isinstance(inner, Chain) and inner.kernel is not None
        self.chain = FeedbackChain(self._parameters, inner) if inner and compiled else None


CHAIN_ENVS.append(Feedback)


def acted_on(env: gym.Env) -> gym.Env:
    """The env under any `Feedback`, or else `env` itself."""
    return acted_on(env.unwrapped.env) if isinstance(env.unwrapped, Feedback) else env


def _start_and_box(inner: Inner, sizes: list[int], swing: float) -> tuple[np.ndarray, ...]:
    hidden_start, hidden_limit = hidden_weights(sizes)
    moves = inner.units * (inner.allowed.low < inner.allowed.high)
    limit = np.append(hidden_limit, np.repeat(swing * moves / math.sqrt(sizes[-1]), sizes[-1]))
    theta0 = np.concatenate([inner.theta0, hidden_start, np.zeros(moves.size * sizes[-1])])
    return theta0, np.append(inner.allowed.low, -limit), np.append(inner.allowed.high, limit)


def _on_the_bias(allowed: Polytope, size: int) -> Constraints:
    """The same constraints, so that no agent loses its way where the projection hides the slope."""
    if not len(allowed.matrix) or size > MAX_SIZE:
        return None
    from scipy.optimize import LinearConstraint

    matrix = np.pad(allowed.matrix, ((0, 0), (0, size - allowed.low.size)))
    return LinearConstraint(matrix, allowed.lower, allowed.upper)
