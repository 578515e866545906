"""The statistics of SB3's `VecNormalize`, without which a model trained under it is misled."""

import dataclasses
import os
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from perfenv.core.contracts import Sample
from perfenv.core.files import FilePath
from perfenv.core.samples import first_part

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecNormalize

Statistics: TypeAlias = "VecNormalize | FilePath | Normalising | Literal[False]"
"""A `VecNormalize`, the file that its `save` wrote, or False to say that there was none."""
ATTRIBUTE = "perfenv_normalising"
_WHOLE = ""


@dataclasses.dataclass(frozen=True)
class Normalising:
    """What `VecNormalize` does to observations, frozen. By default that is nothing."""

    moments: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """The mean and the standard deviation of each normalised key, or of the `_WHOLE`."""
    clip: float = 0.0

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        from stable_baselines3.common.vec_env import VecNormalize

        given: object = statistics
        if isinstance(given, str | os.PathLike):
            try:
                given = pickle.loads(Path(given).read_bytes())  # as VecNormalize.load does
            except (EOFError, pickle.UnpicklingError):
                raise ValueError(f"{statistics} was not written by VecNormalize.save") from None
        if isinstance(given, cls):
            return given
        if given is False or (isinstance(given, VecNormalize) and not given.norm_obs):
            return cls()
        if not isinstance(given, VecNormalize):
            raise ValueError(
                "statistics must be a VecNormalize, the file that it saved, or False; "
                f"got {statistics!r}"
            )
        running = given.obs_rms if isinstance(given.obs_rms, dict) else {_WHOLE: given.obs_rms}
        moments = {
            key: [own.mean.tolist(), np.sqrt(own.var + given.epsilon).tolist()]
            for key, own in running.items()
        }
        return cls(moments, float(given.clip_obs))

    @classmethod
    def of_model(cls, model: "BaseAlgorithm", *, if_unsure: Self | None = None) -> Self | None:
        """What the model itself shows. None if it needs statistics, or may, and holds none."""
        from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

        if (live := model.get_vec_normalize_env()) is not None:
            return cls.of(live)
        if ATTRIBUTE in vars(model):
            return cls(**vars(model)[ATTRIBUTE])
        # SB3 saves the last observation from before VecNormalize, and the float32 one from after.
        before, after = model._last_original_obs, model._last_obs
        if before is None:
            return cls()
        if not isinstance(model, OffPolicyAlgorithm):
            return None
        # These keep both in any case.
        if after is None:
            return if_unsure
        if first_part(before).dtype != first_part(after).dtype:
            return None
        return cls() if model.env is not None or first_part(after).dtype != "f4" else if_unsure

    def fits(self, space: Any) -> bool:
        """Whether these are the statistics of observations with the shapes of `space`."""
        parts = getattr(space, "spaces", {_WHOLE: space})
        return all(
            key in parts and np.shape(mean) == parts[key].shape
            for key, (mean, _) in self.moments.items()
        )

    def __call__(self, observation: Sample) -> Sample:
        if _WHOLE in self.moments:
            return self._normalised(observation, _WHOLE)
        if not self.moments:
            return observation
        return observation | {key: self._normalised(observation[key], key) for key in self.moments}

    def _normalised(self, values: np.ndarray, key: str) -> np.ndarray:
        mean, deviation = map(np.asarray, self.moments[key])
        return np.clip((values - mean) / deviation, -self.clip, self.clip).astype(np.float32)
