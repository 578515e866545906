"""The contract that every agent keeps."""

import copy
import inspect
from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base.hints import hints_of, hints_of_copies
from agents.base.oracle import Oracle
from agents.base.persistence import Persistent
from agents.base.region import Region
from agents.saving import storage
from perfenv.core.arguments import whole_number
from perfenv.core.code_dependencies import CodeDependencies
from perfenv.core.constraints import Constraints
from perfenv.core.contracts import Loss, LossGradient, Sample
from perfenv.core.episodes import Objective
from perfenv.core.errors import DivergedError, UnsuitableError
from perfenv.core.exposure import OfTheta
from perfenv.core.files import FilePath
from perfenv.core.samples import first_part
from perfenv.core.vector_envs import AnyEnv, cannot_learn_on_copies, vector_of

# Sets an agent's stream apart from that of an env, or any of a vector env's, with the same seed.
_STREAM = (0xA6E27, 0)
_NEEDS_A_LOSS = ("loss", "gradient")


class Agent(Persistent):
    """The base class of all agents: an ask-and-tell optimiser of a model θ in a Box.

    Args:
        space: The env's action space, a Box of floats.
        theta0: The start. By default the middle of the box, or 0 clipped to an open box.
        seed: Of the agent's random stream, which differs from that of an env with the same seed.
        constraints: `perfenv.Simplex()`, a `scipy.optimize.LinearConstraint` on the flat θ, or a
            list of them.
        loss: ℓ(θ, sample), for an agent that needs it.
        loss_gradient: ∇ℓ(θ, sample). Without it, an agent that needs it takes differences of ℓ.

    Raises:
        UnsuitableError: If the agent cannot learn in this space or under these constraints, or
            lacks the loss that it needs.
        ValueError: If `theta0` is not allowed, or a setting is out of range.
    """

    needs: ClassVar[Literal["reward", "samples", "loss", "gradient"]] = "reward"
    """The reward alone; the samples too; those and ℓ; or those and ∇ℓ (else differences of ℓ)."""
    search_space: ClassVar[dict[str, tuple[float, float]]] = {}
    """The settings worth tuning, each with a range to search on a log scale."""
    keeps_constraints: ClassVar[bool] = False
    """Whether it takes `constraints=` and pinned coordinates. If not, it refuses them."""
    remedy: ClassVar[str] = "lower its step size, or bound the action space"
    """What a `DivergedError` advises."""
    region: Region
    """Where θ may go."""

    def __init__(
        self,
        space: gym.spaces.Box,
        theta0: ArrayLike | None = None,
        *,
        seed: int | None = None,
        constraints: Constraints = None,
        loss: Loss | None = None,
        loss_gradient: LossGradient | None = None,
    ) -> None:
        self.region = Region(space, theta0, constraints)
        if self.region.constrained and not self.keeps_constraints:
            raise self._cannot_keep_constraints()
        self._rng = _stream(None if seed is None else whole_number("seed", seed, 0, 1e39))
        self._blown_up = False
        self._connect(loss, loss_gradient)

    @classmethod
    def for_env(cls, env: AnyEnv, *, objective: Objective | None = None, **options: Any) -> Self:
        """Make an agent for an env, with what the env's problem declares.

        That is the start, the constraints, the loss and the mixing rate, unless a wrapper has
        changed what they mean.

        Args:
            env: Any Gymnasium env with a Box of actions. `DFOLambda`, `DFOPlus`, `SPSA` and `CMA`
                also take a vector env of them, Gymnasium's or Stable-Baselines3's.
            objective: What to seek: the "return" of an episode, or the reward of a "step". By
                default, the return once an episode has terminated.
            **options: The constructor's arguments, which override what the env declares.

        Returns:
            A new agent.

        Raises:
            UnsuitableError: If this agent cannot learn on this env.
        """
        if (vector := vector_of(env)) is None:
            hints = hints_of(env, with_loss=cls.needs in _NEEDS_A_LOSS)
        elif cls.takes_copies:
            hints = hints_of_copies(vector)
        else:
            raise cannot_learn_on_copies(cls)
        one = vector or env
        known: dict[str, Any] = {"theta0": hints.theta0}
        if cls.needs in _NEEDS_A_LOSS:
            known["loss"] = hints.loss
            if "loss" not in options:  # the problem's gradient is not that of the caller's loss
                known["loss_gradient"] = hints.loss_gradient
        if "mixing_rate" in inspect.signature(cls).parameters:
            known["mixing_rate"] = hints.mixing_rate
        if hints.exposure is not None and "exposure" not in options:
            offered = {"exposure": hints.exposure, "exposure_jacobian": hints.exposure_jacobian}
            known |= {name: own for name, own in offered.items() if _takes(cls, name)}
        if hints.constraints is not None:
            known["constraints"] = hints.constraints
        known |= options
        if not takes_constraints(cls) and known.pop("constraints", None):
            raise cls._cannot_keep_constraints()
        agent = cls(cast(gym.spaces.Box, one.action_space), known.pop("theta0"), **known)
        agent._sample_shape = one.observation_space.shape
        if (first := first_part(one.observation_space)) is not one.observation_space:
            agent._first_rank = len(first.shape or ())
        if known.get("mixing_rate") and "mixing_rate" not in options:
            agent._count_in_episodes_later(known, hints.independent_episodes)
        agent.objective = objective or hints.objective
        agent.set_env(env)
        return agent

    def set_env(self, env: AnyEnv) -> None:
        """Go on learning on this env, which may have another number of copies. `run` calls it.

        Args:
            env: One env or a vector env, with the agent's actions.

        Raises:
            UnsuitableError: If it is a vector env, and this agent learns only on one env.
            ValueError: If its actions have another shape.
        """
        vector = vector_of(env)
        if (vector or env).action_space.shape != self.region.shape:
            raise ValueError(f"env must have actions of shape {self.region.shape}, as the agent")
        self._spread_over(vector)
        self._watch(vector or env)

    @abstractmethod
    def ask(self) -> np.ndarray:
        """Choose the θ to deploy. It is the same one until `tell` is called.

        Returns:
            A new array, within the bounds and the constraints. On a vector env, a row to a copy.

        Raises:
            DivergedError: If θ has blown up.
        """

    @abstractmethod
    def tell(
        self,
        reward: float,
        sample: Sample = None,
        terminated: bool | None = None,
        truncated: bool | None = None,
    ) -> None:
        """Learn from what `env.step(self.ask())` returned.

        On a vector env each argument has an entry for each copy, and the last two may be SB3's
        `dones` and `infos`.

        Args:
            reward: Minus the loss: a number, or an array of one.
            sample: The observation. An agent that needs only rewards ignores it.
            terminated: Whether the episode terminated. It may be left out on an env that never
                terminates, or after `for_env`.
            truncated: Whether it was truncated, likewise.

        Raises:
            ValueError: If the reward or a needed sample is not finite. Nothing is then learnt.
            DivergedError: If θ has blown up.
        """

    def reseeded(self, seed: int) -> Self:
        """Copy the agent, with another random stream.

        Args:
            seed: That of the copy.

        Returns:
            The copy. If the agent is as its constructor left it, it is as if made with this seed.
        """
        twin = copy.deepcopy(self)
        if self._was_made_with("seed") and not self.samples and self._is_as_made():
            twin._start_again(seed=seed)
        else:
            twin._rng.bit_generator.state = _stream(seed).bit_generator.state
        return twin

    @property
    @abstractmethod
    def theta(self) -> np.ndarray:
        """The current recommendation: never a probe, and never the luckiest value seen."""

    @property
    def status(self) -> str:
        """One clause on what the agent is waiting for before it moves θ, or else ""."""
        return ""

    def predict(
        self,
        observation: Sample = None,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Give `theta` as a Stable-Baselines3 model would, for `evaluate_policy` and the like.

        Args:
            observation: One sample, or a batch of them. Only their number matters.
            state: Ignored.
            episode_start: Ignored.
            deterministic: Ignored.

        Returns:
            `theta`, or a row of it for each sample of a batch; and None.
        """
        theta, rows = self.region.action(self.theta), self._batch_size(observation)
        return theta if rows is None else np.repeat(theta[np.newaxis], rows, axis=0), None

    def save(self, path: FilePath) -> None:
        """Write a versioned file, with no pickle, from which `agents.load` resumes exactly.

        Args:
            path: The file, which is replaced atomically.

        Raises:
            TypeError: If a subclass has added an attribute that is not made of numbers, text and
                arrays.
        """
        storage.write(self, path)

    def _is_as_made(self) -> bool:
        """Whether its constructor gives this very agent, from the same stream."""
        agents, digests = [copy.deepcopy(self) for _ in range(3)], []
        for twin in agents[1:]:
            twin._start_again(seed=getattr(self._rng.bit_generator.seed_seq, "entropy", None))
        for contents in (agent._to_file() for agent in agents):
            parts = [*contents.pop("undeclared").items(), *contents.items()]
            digests.append({(name, CodeDependencies(part).digest) for name, part in parts})
        own, first, second = digests
        return first & second <= own  # what differs between those two, such as a time, is no edit

    @classmethod
    def _cannot_keep_constraints(cls) -> UnsuitableError:
        if cls.keeps_constraints:
            return UnsuitableError(
                f"this env has constraints, so {cls.__name__}.__init__ must take `constraints=None`"
                " and pass it on to super().__init__"
            )
        return UnsuitableError(
            f"{cls.__name__} cannot keep to constraints or pinned coordinates: choose an agent "
            "that can, such as DFOPlus"
        )

    def _connect(self, loss: Loss | None, loss_gradient: LossGradient | None) -> None:
        if self.needs not in _NEEDS_A_LOSS:
            return
        if loss is None and (self.needs == "loss" or loss_gradient is None):
            wanted = "loss=" if self.needs == "loss" else "loss_gradient= or loss="
            raise UnsuitableError(
                f"{type(self).__name__} needs {wanted}, a function of (theta, sample), or an "
                "unwrapped perfenv env to take it from. Agents such as DFOLambda need only rewards."
            )
        self._oracle = Oracle(self.region, loss, loss_gradient)
        self._oracle.warn_if_slow_for(self)

    def _expose(self, exposure: OfTheta | None, jacobian: OfTheta | None) -> None:
        """Take back the functions that a file cannot hold. Most agents have no use for them."""

    def _require_sound(self) -> None:
        if self._blown_up:
            name = type(self).__name__
            raise DivergedError(f"{name} diverged after {self.samples} samples: {self.remedy}")


def takes_constraints(cls: type[Agent]) -> bool:
    """Whether it keeps to constraints, and its constructor can be given them."""
    parameters = inspect.signature(cls).parameters.values()
    return cls.keeps_constraints and any(
        own.name == "constraints" or own.kind is own.VAR_KEYWORD for own in parameters
    )


def _takes(cls: type, name: str) -> bool:
    """Whether its constructor names this argument, or passes keywords on to one that does."""
    parameters = inspect.signature(cls).parameters
    passes_on = any(own.kind is own.VAR_KEYWORD for own in parameters.values())
    parents = [base for base in cls.__bases__ if issubclass(base, Agent)]
    return name in parameters or (passes_on and any(_takes(base, name) for base in parents))


def _stream(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_STREAM))


def load(
    path: FilePath,
    env: AnyEnv | None = None,
    *,
    loss: Loss | None = None,
    loss_gradient: LossGradient | None = None,
    exposure: OfTheta | None = None,
    exposure_jacobian: OfTheta | None = None,
) -> Any:
    """Read an agent that `Agent.save` wrote, in this release or an earlier one.

    A file holds no code, so an agent that needs ℓ must be given it again.

    Args:
        path: The file.
        env: The env to go on with, whose problem gives ℓ. It may be a vector env.
        loss: ℓ(θ, sample), in place of the env's.
        loss_gradient: ∇ℓ(θ, sample), in place of the env's.
        exposure: For `Guided`, h(θ), in place of the env's.
        exposure_jacobian: That of this `exposure`.

    Returns:
        The agent, ready to go on learning.

    Raises:
        ValueError: If the file is damaged or from a later release, the env has other actions, or
            the agent needs ℓ and has none.
    """
    agent = storage.read(path)
    if env is not None:
        agent.set_env(env)
    if isinstance(env, gym.Env):
        hints = hints_of(env, with_loss=loss is None and loss_gradient is None)
        if loss is None and loss_gradient is None:
            loss, loss_gradient = hints.loss, hints.loss_gradient
        if exposure is None:
            exposure = hints.exposure
            exposure_jacobian = exposure_jacobian or hints.exposure_jacobian
    if agent.needs in _NEEDS_A_LOSS and loss is None and loss_gradient is None:
        raise ValueError(f"a saved {type(agent).__name__} needs its loss: pass env= or loss=")
    agent._connect(loss, loss_gradient)
    agent._expose(exposure, exposure_jacobian)
    return agent
