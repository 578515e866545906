"""Agents that keep one θ deployed for many samples. Their logic is plain NumPy."""

from abc import ABCMeta, abstractmethod
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.base.agent import Agent
from agents.base.hold import Hold, Progress
from agents.base.oracle import Oracle
from agents.base.rewards import losses_of
from perfenv.compiled.holding import Sampler
from perfenv.core.arguments import brief, whole_number
from perfenv.core.contracts import Sample

_PROPERTIES = ("theta", "iterate", "probe", "rng", "oracle", "hold", "samples")
_ARRAY, _FLOAT = np.ndarray, np.dtype(float)


class _Constructing(ABCMeta):
    """Tells an agent when the constructor of its last subclass has returned."""

    def __call__(cls, *arguments: Any, **settings: Any) -> Any:
        for name in _PROPERTIES:
            if not isinstance(getattr(cls, name), property):
                raise TypeError(_name_is_taken(cls, name))
        agent = super().__call__(*arguments, **settings)
        agent._end_construction()
        return agent


class HoldingAgent(Agent, metaclass=_Constructing):
    """The base class of methods that hold one θ for some samples, and think in NumPy in between.

    A subclass calls `deploy` in its constructor. When that *hold* ends, `learn` gets its data,
    moves `theta` and calls `deploy` again. `perfenv.run` takes the holds in compiled code. The
    subclass's own attributes are saved with the agent, if they are numbers, text and arrays, or
    lists, tuples and dicts of those.

    Args:
        space: As for `Agent`.
        theta0: As for `Agent`.
        **shared: The other arguments of `Agent`.

    Raises:
        RuntimeError: If the subclass's constructor, or later its `learn`, does not call `deploy`.
    """

    keeps_constraints = True
    __hold: Hold  # mangled, because a subclass may well have a `_hold` of its own

    def __init__(
        self, space: gym.spaces.Box, theta0: ArrayLike | None = None, **shared: Any
    ) -> None:
        super().__init__(space, theta0, **shared)
        start = self.region.start
        self.__hold = Hold(self.region, Progress(start.copy(), start, 0, np.zeros(1), None, 0), 0)
        self.__hold.lent = True

    def deploy(self, probe: ArrayLike, *, wait: int = 0, batch: int = 1) -> None:
        """Begin the next hold.

        Args:
            probe: The θ to hold, flat or in the space's shape. The nearest allowed θ is held.
            wait: The samples to drop, while the population settles.
            batch: The samples to keep after those, for `learn`.

        Raises:
            ValueError: If the probe has another shape or is not finite, or a count is not whole.
        """
        if type(wait) is not int or type(batch) is not int or wait < 0 or batch < 1:
            wait, batch = whole_number("wait", wait, 0), whole_number("batch", batch)
        hold = self.__hold
        is_plain = type(probe) is _ARRAY and probe.shape == hold.shape and probe.dtype is _FLOAT
        hold.given[...] = probe if is_plain else self.__flat("probe", probe)
        if not hold.call(hold.to_held, 0.0):
            self.__nearest()  # the cause may be that θ has blown up
            raise ValueError(f"probe must be finite, got {brief(probe)}")
        hold.left, hold.batch = wait + batch, batch
        hold.probe = hold.losses = hold.samples = None

    @abstractmethod
    def learn(self, losses: np.ndarray, samples: Sample) -> None:
        """Learn from the hold that has just ended, and `deploy` the next.

        Args:
            losses: Those of its batch, in order. Both arrays are the subclass's to keep.
            samples: None if the agent `needs` only rewards, and otherwise an entry for each loss.
                A tuple or dict comes as one row, with its parts end to end.
        """

    @property
    def theta(self) -> np.ndarray:
        """The recommendation, in the space's shape.

        The constructor and `learn` may assign it, which copies, or edit it in place. When they
        return it moves to the nearest allowed θ. Anywhere else, reading it gives a copy.
        """
        hold = self.__hold
        theta = hold.iterate if hold.lent else self.__nearest().copy()
        return theta if hold.is_flat else theta.reshape(self.region.shape)

    @theta.setter
    def theta(self, theta: ArrayLike) -> None:
        hold = self.__hold
        if not hold.lent:
            if not np.isfinite(flat := self.__flat("theta", theta)).all():
                raise ValueError(f"theta must be finite, got {brief(theta)}")
            hold.iterate = flat
            flat[...] = self.__nearest()
        elif type(theta) is _ARRAY and theta.shape == hold.shape and theta.dtype is _FLOAT:
            hold.iterate = theta if theta is hold.iterate else theta.copy()
        elif not self.__is_iterate(theta):
            hold.iterate = self.__flat("theta", theta)

    @property
    def iterate(self) -> np.ndarray:
        """`theta` as a flat vector, which may be assigned, or edited in place."""
        return self.__hold.iterate

    @iterate.setter
    def iterate(self, theta: ArrayLike) -> None:
        if not self.__is_iterate(theta):
            self.__hold.iterate = self.__flat_for("iterate", theta)

    def __is_iterate(self, theta: object) -> bool:
        """As after `self.theta -= step`. The array then stays, since an optimiser may hold it."""
        own = self.__hold.iterate
        return theta is own or (
            type(theta) is _ARRAY
            and theta.base is own
            and (theta.shape, theta.flags.c_contiguous) == (self.region.shape, True)
        )

    @property
    def probe(self) -> np.ndarray:
        """A copy of the flat θ that is held. In `learn`, until `deploy`, it gave the data."""
        if (hold := self.__hold).probe is None:
            hold.probe = hold.held.copy()
        return hold.probe

    @probe.setter
    def probe(self, probe: ArrayLike) -> None:
        hold = self.__hold
        hold.probe, hold.left = self.__flat_for("probe", probe), 0  # so `deploy` must follow

    @property
    def rng(self) -> np.random.Generator:
        """The agent's random stream, which `seed` sets and `save` keeps."""
        return self._rng

    @rng.setter
    def rng(self, rng: np.random.Generator) -> None:
        if not isinstance(getattr(rng, "bit_generator", None), np.random.PCG64):
            raise TypeError(f"rng is seeded already, and must stay a default_rng, got {rng!r}")
        self._rng = rng

    @property
    def oracle(self) -> Oracle:
        """If it `needs` ℓ, the means `oracle.loss(theta, samples)` and `.gradient(...)`."""
        if not hasattr(self, "_oracle"):
            raise AttributeError('an agent has an oracle only if it says needs = "loss"')
        return self._oracle

    @property
    def hold(self) -> int:
        """How many more samples the agent wants at the θ of `ask`."""
        if self._copies is not None:
            self._require_plain_env("hold")
        return self.__hold.left

    @hold.setter
    def hold(self, _: object) -> None:
        raise AttributeError(_name_is_taken(type(self), "hold"))

    @property
    def samples(self) -> int:
        return self.__hold.told

    @samples.setter
    def samples(self, _: object) -> None:
        raise AttributeError(_name_is_taken(type(self), "samples"))

    def ask(self) -> np.ndarray:
        if not (hold := self.__hold).left or self._blown_up:
            self.__refuse()
        if self._copies is not None:
            return self._ask_copies(self._copies, hold.held)
        return self.region.action(hold.held)

    def tell(
        self,
        reward: float,
        sample: Sample = None,
        terminated: bool | None = None,
        truncated: bool | None = None,
    ) -> None:
        if self._copies is not None:
            self._tell_copies(self._copies, reward, terminated, truncated)
        elif (loss := self._loss_to_learn(reward, terminated, truncated)) is not None:
            self._take_loss(loss, sample)

    def tell_many(self, rewards: ArrayLike, samples: Sample = None) -> None:
        """Learn from several steps at once, exactly as one `tell` for each would.

        Args:
            rewards: At most `hold` of them.
            samples: One for each reward, if the agent needs samples.

        Raises:
            ValueError: If there are too many rewards, or one is not finite.
        """
        self._require_sound()
        if count := len(losses := losses_of(rewards, self.hold)):
            rows = None if self.needs == "reward" else self._checked_samples(samples, count).copy()
            self.__take(losses, rows)

    def take_hold(self, sampler: Sampler, most: int) -> int:
        """Do for `perfenv.run` what `ask` and `tell_many` would, without their copies and checks.

        Args:
            sampler: The env's compiled loop.
            most: The most samples to take.

        Returns:
            How many it took.
        """
        if not (left := (hold := self.__hold).left) or self._blown_up:
            self.__refuse()
        sampler.proposal[...] = hold.held
        if (count := sampler.take(left if left < most else most)) <= 0:
            return sampler.tell_singly(-count)
        rows = None
        if self.needs != "reward":
            rows = self._checked_samples(sampler.samples(count), count)
        self.__take(sampler.losses[:count].copy(), rows)
        return count

    def __take(self, losses: np.ndarray, rows: np.ndarray | None) -> None:
        """Both are checked, and its own."""
        hold, count = self.__hold, len(losses)
        if hold.tiny is not None:
            hold.count_tiny(losses)
        if not hold.left == count >= hold.batch:
            hold.keep(losses, rows)
        elif count == hold.batch:
            hold.losses, hold.samples = losses, rows
        else:  # copies, so that a subclass which keeps them does not keep all that was waited out
            hold.losses = losses[-hold.batch :].copy()
            hold.samples = None if rows is None else rows[-hold.batch :].copy()
        hold.left -= count
        hold.told += count
        if not hold.left:
            self.__finish(hold, count)

    def _take_loss(self, loss: float, sample: Sample = None) -> None:
        """`tell_many` for one, without its arrays."""
        if not (left := (hold := self.__hold).left) or self._blown_up:
            self.__refuse()
        if hold.tiny is not None and loss:
            hold.count_tiny(np.array([loss]))
        place = hold.batch - left
        if self.needs != "reward":
            rows = self._checked_samples(sample[None] if type(sample) is _ARRAY else [sample], 1)
            if place >= 0:
                hold.keep_samples(rows, place + 1)
        if place >= 0:
            if hold.losses is None:
                hold.losses = np.zeros(hold.batch)
            hold.losses[place] = loss
        hold.left = left - 1
        hold.told += 1
        if left == 1:
            self.__finish(hold, 1)

    def __finish(self, hold: Hold, count: int) -> None:
        hold.lent, hold.probe = True, None
        try:
            self.learn(hold.losses, hold.samples)  # type: ignore[arg-type]
            if not hold.left:
                raise _must_deploy(type(self), "learn")
        except BaseException:  # the user's code failed, or Ctrl-C: these samples can be told again
            if not (hold.left or self._blown_up):
                hold.left, hold.told = count, hold.told - count
            raise
        finally:
            hold.lent = False
        hold.iterate[...] = self.__nearest()

    def _end_construction(self) -> None:
        if not (hold := self.__hold).left:
            raise _must_deploy(type(self), "__init__")
        hold.iterate[...], hold.lent = self.__nearest(), False

    def _start_again(self, **changes: Any) -> None:
        super()._start_again(**changes)
        self._end_construction()

    def _count_samples(self, samples: int) -> None:
        self.__hold.told += samples

    def _progress(self) -> Progress:
        return self.__hold.progress()

    def _resume(self, progress: Progress) -> None:
        if not ((progress.hold or self._blown_up) and len(progress.losses)):
            raise ValueError("progress must have a hold under way")
        self.__hold = Hold(self.region, progress)

    def __nearest(self) -> np.ndarray:
        """The allowed θ nearest to `iterate`, in an array that the next call overwrites."""
        hold = self.__hold
        hold.given[...] = hold.iterate
        if not hold.call(hold.to_nearest, 0.0) or self._blown_up:
            self._blown_up = True
            self._require_sound()
        return hold.nearest

    def __refuse(self) -> NoReturn:
        self._require_sound()
        raise RuntimeError("assigning probe does not hold it: call deploy(probe)")

    def __flat(self, name: str, theta: Any) -> np.ndarray:
        """As a new array."""
        array, shape, flat = np.asarray(theta), self.region.shape, self.__hold.shape
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be an array of numbers, got {theta!r:.80}")
        if array.shape not in (shape, flat) and (array.ndim or flat != (1,)):
            raise ValueError(f"{name} must have the space's shape {shape}, got {array.shape}")
        return array.ravel().astype(float)

    def __flat_for(self, name: str, theta: Any) -> np.ndarray:
        """What is no array was meant for an attribute of the subclass's own."""
        if type(theta) is not _ARRAY and not np.ndim(theta):
            raise AttributeError(_name_is_taken(type(self), name))
        return self.__flat(name, theta)


def _must_deploy(cls: type, method: str) -> RuntimeError:
    return RuntimeError(
        f"{cls.__name__}.{method} must call self.deploy(probe, wait=..., batch=...), to say what "
        "to hold next"
    )


def _name_is_taken(cls: type, name: str) -> str:
    return f"HoldingAgent uses the name {name!r}: give {cls.__name__}'s own attribute another"
