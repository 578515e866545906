"""A Stable-Baselines3 model together with its scaling."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.contracts import Sample
from perfenv.core.files import FilePath, replacing
from perfenv.envs import normalising
from perfenv.envs.normalising import Normalising, Statistics
from perfenv.envs.scaling import ATTRIBUTE, Scaling
from perfenv.envs.training_env import outer_wrappers, unknown_vec_wrappers

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy

Memory = tuple[np.ndarray, ...] | None
"""The hidden state of a recurrent model."""


class Policy:
    """A Stable-Baselines3 model that was trained on a `PolicyWrapper`, in the env's own units.

    It takes raw samples and gives θ, so it can act on the unwrapped env or enter a study.

    Args:
        model: The trained model, or its policy network.
        scaling: That wrapper's `scaling`, where the model does not hold it.
        statistics: The `VecNormalize` round that wrapper or its file, where the model does not
            hold it. False says that there was none.

    Raises:
        ValueError: If the scaling or the statistics are missing, or the model was trained under
            other wrappers that change its samples or actions.
    """

    def __init__(
        self,
        model: "BaseAlgorithm | BasePolicy",
        scaling: Scaling | None = None,
        statistics: "Statistics | None" = None,
    ) -> None:
        from stable_baselines3.common.base_class import BaseAlgorithm

        found = Normalising() if statistics is None else Normalising.of(statistics)
        if isinstance(model, BaseAlgorithm):
            if scaling is None and (unknown := unknown_vec_wrappers(model)):
                raise ValueError(
                    f"the model was trained under {unknown[0]}, which a Policy cannot repeat. If "
                    "that changes neither samples nor actions, pass scaling="
                )
            if outer := outer_wrappers(model):
                raise ValueError(
                    f"the model was trained with {outer[0]} round its PolicyWrapper, which a "
                    "Policy cannot repeat: put it within"
                )
            if statistics is None:
                found = normalising_of(model, vouched=bool(scaling) or ATTRIBUTE in vars(model))
            scaling = scaling or scaling_of(model)
            if scaling and scaling.blind and _last_saw_zero(model) and not found.moments:
                scaling = dataclasses.replace(scaling, blind_input=0.0)
        if scaling is None:
            raise ValueError(
                "the model has no PolicyWrapper, or another wrapper round that: pass scaling=, "
                "that wrapper's scaling"
            )
        if (size := scaling.inputs) and model.observation_space.shape != (size,):
            raise ValueError(
                f"the model sees {model.observation_space}, where this scaling gives {size} "
                "numbers: a Policy cannot repeat wrappers, such as VecFrameStack, round its own"
            )
        self.model, self.scaling, self.normalising = model, scaling, found

    @property
    def network(self) -> "BasePolicy":
        from stable_baselines3.common.policies import BasePolicy

        return self.model if isinstance(self.model, BasePolicy) else self.model.policy

    def predict(
        self,
        observation: Sample,
        state: Memory = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Memory]:
        """Choose θ, with the signature of an SB3 model's `predict`.

        Args:
            observation: One raw sample, or a batch of them.
            state: For a recurrent model, the memory that the last call returned.
            episode_start: True where an episode has just begun, which clears that memory.
            deterministic: Whether to take the policy's mean, and not a draw.

        Returns:
            θ or the Discrete action, or one for each sample of a batch; and the model's memory.
        """
        scaling = self.scaling
        batch = scaling.is_batch(observation)
        seen = (
            scaling.observation(observation) if batch else scaling.observation_of(observation)[None]
        )
        starts = None if episode_start is None else np.full(len(seen), episode_start)
        actions, state = self.model.predict(self.normalising(seen), state, starts, deterministic)
        thetas = scaling.theta(actions)
        return thetas if batch else thetas[0], state

    def save(self, path: FilePath) -> None:
        """Write SB3's own format, with the scaling and the statistics inside.

        Args:
            path: The file, which is replaced atomically. Without a suffix it gets ".zip".
        """
        setattr(self.model, ATTRIBUTE, self.scaling.to_json())
        setattr(self.model, normalising.ATTRIBUTE, dataclasses.asdict(self.normalising))
        with replacing(path if Path(path).suffix else f"{path}.zip") as file:  # as SB3 names it
            self.model.save(file)  # type: ignore[arg-type]

    @classmethod
    def load(
        cls,
        algorithm: type["BaseAlgorithm"],
        path: FilePath,
        statistics: "Statistics | None" = None,
    ) -> Self:
        """Read a file that `save` wrote, or SB3's `save` after training on a `PolicyWrapper`.

        Args:
            algorithm: The model's class, such as `PPO`.
            path: The file.
            statistics: As for the constructor.

        Returns:
            The policy, on the CPU.

        Raises:
            ValueError: If the file has no scaling, or is from a later release.
        """
        return cls(algorithm.load(Path(path), device="cpu"), statistics=statistics)


def scaling_of(model: "BaseAlgorithm") -> Scaling | None:
    """The scaling that was saved with a model, or else that of the spaces it was trained on."""
    if ATTRIBUTE in vars(model):
        return Scaling.from_json(vars(model)[ATTRIBUTE])
    source = model if model.env is None else model.env
    marks = [
        vars(space).get(ATTRIBUTE) for space in (source.action_space, source.observation_space)
    ]
    return Scaling.from_json(marks[0]) if marks[0] and marks[1] else None


def normalising_of(model: "BaseAlgorithm", *, vouched: bool = False) -> Normalising:
    """If the user has `vouched` for its units, only a model that surely needs more is refused."""
    found = Normalising.of_model(model, if_unsure=Normalising() if vouched else None)
    if found is None:
        raise ValueError(
            "this model may have been trained under VecNormalize, whose statistics SB3 saves "
            "apart. Give `statistics`: that VecNormalize or its file, or False if there was none"
        )
    return found


def _last_saw_zero(model: "BaseAlgorithm") -> bool:
    """As a blind model of release 0.1 did, whatever scaling it is given today."""
    return isinstance(model._last_obs, np.ndarray) and not model._last_obs.any()
