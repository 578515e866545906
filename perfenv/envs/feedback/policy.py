"""The policy that a vector of parameters stands for: a bias, plus a network on the last sample."""

import copy
import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from perfenv.compiled import Kernel, Struct, helper
from perfenv.compiled.projection import CompiledPolytope, confine
from perfenv.core.arguments import vector, whole_number
from perfenv.core.constraints import Polytope
from perfenv.core.contracts import Sample
from perfenv.core.errors import UnsuitableError
from perfenv.core.files import FilePath, write_atomically
from perfenv.envs.feedback.coding import action_of, features_of, rows_of
from perfenv.storage.pickles import feedback_policy_from_format_1
from perfenv.storage.spaces import space_from_json, space_to_json
from perfenv.storage.versions import damage_reported, migrated, require_readable

FORMAT = 3
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: feedback_policy_from_format_1,
    2: lambda stored: stored | {"first_action": None, "fixed": False},
}
_KIND = "perfenv feedback policy"
# The arrays that change after a policy is made.
_ARRAYS = ("parameters", "mean", "variance", "sample")

# A variance is taken over about the last quarter of the run, which forgets the first wide probes.
_RECENCY = 4.0
# Standard deviations. A freak sample, or a probe that unsettles the chain, must not throw θ far.
_MAX_FEATURE = 2.0
# Fixed statistics are those of random actions, and a good policy may go much farther.
_MAX_FIXED_FEATURE = 5.0
_MAX_PARAMETERS = 10**6
# A hidden unit's weights start with variance 1/inputs, and may grow to twice their start's limit.
_HIDDEN_START, _HIDDEN_LIMIT = math.sqrt(3), 2 * math.sqrt(3)

Memory = tuple[np.ndarray, ...]
"""The running statistics of each copy of an env: counts, means and variances, a row to a copy."""


class FeedbackPolicy:
    """A linear policy, or a small neural one, on the last sample. `Feedback.policy` makes one.

    Call it with each sample in turn, for the next action, or use `predict` as with a
    Stable-Baselines3 model. It can be copied, pickled and saved.

    With x the standardised sample, each hidden layer makes x ← tanh(Ax + c). Then θ is the nearest
    allowed point to b + Wx. The parameters are b, then each layer's rows in turn, W last. A row of
    a hidden layer ends with its entry of c. For Discrete actions b + Wx has a score for each, and
    the first with the highest is taken.

    Args:
        action_space: A Discrete, or a Box that gives θ's shape and precision.
        sample_space: The space by which a sample is flattened into features.
        allowed: The bounds and constraints on θ. Scores have none.
        units: The unit of each coordinate, in which the nearest allowed point is found.
        hidden: The sizes of the tanh layers.
        centring: The least weight of a sample in the running mean.
        moments: A fixed mean and variance for each feature, in place of running ones.
    """

    def __init__(
        self,
        action_space: spaces.Space,
        sample_space: spaces.Space,
        allowed: Polytope,
        units: np.ndarray,
        hidden: Sequence[int],
        centring: float,
        moments: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        if isinstance(action_space, spaces.Discrete):
            allowed = Polytope.of(np.full(units.size, -np.inf), np.full(units.size, np.inf))
        self._action_space, self._sample_space = action_space, sample_space
        self._allowed, self._units = allowed, units
        sizes = layer_sizes(sample_space, hidden)
        weights = sum(n * (m + 1) for m, n in itertools.pairwise(sizes))
        self.struct = Struct(
            parameters=np.zeros(units.size * (1 + sizes[-1]) + weights),
            sizes=np.array(sizes, np.int64),
            centring=centring,
            polytope=CompiledPolytope(allowed, units),
            fixed=moments is not None,
            count=0.0,
            mean=np.zeros(sizes[0]),
            variance=np.zeros(sizes[0]),
            sample=np.zeros(sizes[0]),
            layers=np.zeros((len(sizes), max(sizes))),
            theta=np.zeros(units.size),
        )
        if moments is not None:
            self.struct.mean[:], self.struct.variance[:] = moments

    def __call__(self, sample: Sample) -> Any:
        """Choose the next action, and add the sample to any running statistics.

        Args:
            sample: The env's latest observation.

        Returns:
            The θ to deploy, within the bounds and constraints, or a Discrete action.

        Raises:
            ValueError: If the sample has another size, or is not finite.
        """
        self.see(sample)
        return self.act()

    def predict(
        self,
        observation: Sample,
        state: Memory | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, Memory | None]:
        """Choose actions as a Stable-Baselines3 model would. The policy itself is left unchanged.

        Args:
            observation: One sample, or a vector env's batch of them.
            state: What the last call returned: each copy's running statistics. Without it, all
                start from the policy's own.
            episode_start: For each copy, whether to start from the policy's own again.
            deterministic: Ignored: the policy draws nothing.

        Returns:
            The action, or one for each sample of a batch; and the state for the next call, which
            is None if the statistics are fixed.

        Raises:
            ValueError: If a sample has another size or is not finite, or `state` or
                `episode_start` is for another number of copies.
        """
        batch = rows_of(self._sample_space, observation)
        samples, s = [observation] if batch is None else batch, self.struct
        own, seen = (s.count, s.mean.copy(), s.variance.copy()), s.sample.copy()
        counts, means, variances = memory = _recalled(own, state, episode_start, len(samples))
        actions = []
        try:
            for row, sample in enumerate(samples):
                s.count, s.mean[:], s.variance[:] = counts[row], means[row], variances[row]
                actions.append(self(sample))
                counts[row], means[row], variances[row] = s.count, s.mean, s.variance
        finally:
            (s.count, s.mean[:], s.variance[:]), s.sample[:] = own, seen
        return actions[0] if batch is None else np.array(actions), None if s.fixed else memory

    def save(self, path: FilePath) -> None:
        """Write the policy and its statistics as versioned JSON, which holds no pickle.

        Args:
            path: The file, which is replaced atomically.

        Raises:
            TypeError: If the samples' space is of a kind that Gymnasium does not define, or has
                keys that are not text, numbers or tuples of them.
        """
        contents = self.__getstate__() | {"sample_space": space_to_json(self._sample_space)}
        write_atomically(path, json.dumps({"kind": _KIND} | contents, default=lambda x: x.tolist()))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a policy that `save` wrote. It needs neither its env nor the problem's classes.

        Args:
            path: The file.

        Returns:
            A policy that goes on exactly as the saved one would.

        Raises:
            ValueError: If the file is damaged, is something else, or is from a later release.
        """
        policy = cls.__new__(cls)
        with damage_reported(f"{path} is not a whole file written by a feedback policy's `save`"):
            contents = json.loads(Path(path).read_bytes())
            if contents["kind"] != _KIND:
                raise ValueError(f"it is a {contents['kind']}")
            require_readable(contents["format"], FORMAT, path)
            contents["sample_space"] = space_from_json(contents["sample_space"])
            policy.__setstate__(contents)
        return policy

    def see(self, sample: Sample) -> None:
        """The first half of a call: take in a sample.

        Args:
            sample: The env's latest observation.
        """
        row, features = features_of(self._sample_space, sample), self.struct.sample
        if row.size != features.size:
            raise ValueError(f"sample must have {features.size} numbers, got {row.size}")
        features[:] = row

    def act(self) -> Any:
        """The second half of a call: add the sample last seen to any running statistics.

        Returns:
            The action for that sample.
        """
        self.kernel.call(self.struct.address, 0.0)
        return action_of(self._action_space, self.struct.theta)

    @functools.cached_property
    def kernel(self) -> Kernel:
        """`act`, for compiled loops."""
        return Kernel(_act, self.struct)

    def take_statistics(self, other: Self) -> None:
        """Replace the running statistics.

        Args:
            other: The policy whose statistics to copy.
        """
        self.struct.count = other.struct.count
        self.struct.mean[:], self.struct.variance[:] = other.struct.mean, other.struct.variance

    def with_parameters(self, parameters: np.ndarray) -> Self:
        """Copy the policy, with its running statistics.

        Args:
            parameters: Those of the copy.

        Returns:
            The copy.
        """
        twin = copy.deepcopy(self)
        twin.struct.parameters[:] = parameters
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The stored format, of files and pickles alike."""
        allowed, s, actions = self._allowed, self.struct, self._action_space
        is_discrete = isinstance(actions, spaces.Discrete)
        return {
            "format": FORMAT,
            "shape": s.theta.shape if is_discrete else actions.shape,
            "dtype": np.dtype(actions.dtype).name,
            "first_action": getattr(actions, "start", None),
            "sample_space": self._sample_space,
            **{key: getattr(allowed, key) for key in ("low", "high", "matrix", "lower", "upper")},
            "units": self._units,
            "hidden": s.sizes[1:],
            **{key: getattr(s, key) for key in ("centring", "fixed", "count", *_ARRAYS)},
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        version = require_readable(stored.get("format", 1), FORMAT, "this feedback policy")
        stored = migrated(stored, version, _MIGRATIONS)
        # The kernel checks no index, so each array must have the length that the others imply.
        size, rows = math.prod(stored["shape"]), len(stored["lower"])
        shapes = {"low": size, "high": size, "matrix": (rows, size), "lower": rows, "upper": rows}
        sides: Any = {key: np.array(stored[key], float).reshape(own) for key, own in shapes.items()}
        first, dtype = stored["first_action"], stored["dtype"]
        FeedbackPolicy.__init__(
            self,
            spaces.Box(-np.inf, np.inf, stored["shape"], dtype)
            if first is None
            else spaces.Discrete(size, start=whole_number("first_action", first, -(2**63), 2**63)),
            stored["sample_space"],
            Polytope(**sides),
            vector("units", stored["units"], size),
            stored["hidden"],
            float(stored["centring"]),
        )
        self.struct.count, self.struct.fixed = stored["count"], bool(stored["fixed"])
        for key in _ARRAYS:
            array = getattr(self.struct, key)
            array[:] = np.reshape(stored[key], array.shape)


def _recalled(
    own: tuple[Any, ...], state: Memory | None, episode_start: ArrayLike | None, copies: int
) -> Memory:
    """New arrays, with `own` for each copy that starts afresh and `state` for the rest."""
    memory = tuple(np.repeat([part], copies, axis=0) for part in own)
    starts = np.zeros(copies, bool) if episode_start is None else np.ravel(episode_start) != 0
    if starts.size != copies:
        raise ValueError(f"episode_start must have {copies} entries, got {starts.size}")
    if state is not None:
        if list(map(np.shape, state)) != [part.shape for part in memory]:
            raise ValueError(f"state must be what predict last returned for these {copies} copies")
        for part, kept in zip(memory, state, strict=True):
            part[~starts] = np.asarray(kept)[~starts]
    return memory


def require_few(parameters: int) -> None:
    if parameters > _MAX_PARAMETERS:
        raise UnsuitableError(
            f"a policy may have up to {_MAX_PARAMETERS:,} parameters, got {parameters:,}"
        )


def layer_sizes(sample_space: spaces.Space, hidden: Sequence[int]) -> list[int]:
    """The number of features, and then of each hidden layer's units."""
    return [spaces.flatdim(sample_space), *(whole_number("a size in hidden", n) for n in hidden)]


def hidden_weights(sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The hidden weights' start and limit. From 0, no single weight would affect the loss."""
    scales = [np.full(n * (m + 1), (m + 1) ** -0.5) for m, n in itertools.pairwise(sizes)]
    scale = np.concatenate([np.empty(0), *scales])
    start = np.random.default_rng(0).uniform(-_HIDDEN_START, _HIDDEN_START, scale.size)
    return start * scale, _HIDDEN_LIMIT * scale


def _act(s: Struct) -> float:
    _standardise(s)
    at, last = len(s.theta), len(s.sizes) - 1
    for layer in range(last):
        for unit in range(s.sizes[layer + 1]):
            total = _weighted_sum(s, layer, at) + s.parameters[at + s.sizes[layer]]
            s.layers[layer + 1, unit] = math.tanh(total)
            at += s.sizes[layer] + 1
    for i in range(len(s.theta)):
        s.theta[i] = s.parameters[i] + _weighted_sum(s, last, at + i * s.sizes[last])
    confine(s.polytope, s.theta, 0.0)
    return 0.0


@helper
def _standardise(s: Struct) -> None:
    for j in range(len(s.sample)):
        if not math.isfinite(s.sample[j]):
            raise ValueError("a feedback policy needs finite samples")
    s.count += 1
    recent = _RECENCY / (s.count + _RECENCY - 1)
    limit = _MAX_FIXED_FEATURE if s.fixed else _MAX_FEATURE
    for j in range(len(s.sample)):
        if not s.fixed:
            s.mean[j] += max(recent, s.centring) * (s.sample[j] - s.mean[j])
            s.variance[j] += recent * ((s.sample[j] - s.mean[j]) ** 2 - s.variance[j])
        deviation = s.sample[j] - s.mean[j]
        feature = deviation / math.sqrt(s.variance[j]) if s.variance[j] > 0 else 0.0
        s.layers[0, j] = min(max(feature, -limit), limit)


@helper
def _weighted_sum(s: Struct, layer: int, at: int) -> float:
    total = 0.0
    for j in range(s.sizes[layer]):
        total += s.parameters[at + j] * s.layers[layer, j]
    return total
