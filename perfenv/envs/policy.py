"""A Stable-Baselines3 model together with its scaling."""

import os
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from perfenv.envs.scaling import Scaling

if TYPE_CHECKING:
    from stable_baselines3.common.policies import BasePolicy

# SB3 saves every attribute of a model, so the scaling travels inside its own zip file.
_ATTRIBUTE = "perfenv_scaling"


class Policy:
    """Maps raw samples to θ, as a model trained on a `PolicyWrapper` does."""

    def __init__(self, model: Any, scaling: Scaling | None = None) -> None:
        scaling = scaling or scaling_of(model)
        if scaling is None:
            raise ValueError(
                "the model has no PolicyWrapper: pass scaling=, that wrapper's scaling"
            )
        self.model, self.scaling = model, scaling

    @property
    def network(self) -> "BasePolicy":
        from stable_baselines3.common.policies import BasePolicy

        return self.model if isinstance(self.model, BasePolicy) else self.model.policy

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """θ for one sample, or a row of θ for each of a batch."""
        samples = np.asarray(observation)
        single = samples.ndim == self.scaling.sample_offset.ndim
        seen = self.scaling.observation(samples[None] if single else samples)
        thetas = self.scaling.theta(self.model.predict(seen, deterministic=deterministic)[0])
        return thetas[0] if single else thetas, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write SB3's own format, with the scaling inside."""
        setattr(self.model, _ATTRIBUTE, self.scaling.to_json())
        self.model.save(path)

    @classmethod
    def load(cls, algorithm: Any, path: str | os.PathLike[str]) -> Self:
        """For example `Policy.load(PPO, "policy.zip")`."""
        return cls(algorithm.load(path, device="cpu"))


def scaling_of(model: Any) -> Scaling | None:
    """The scaling that was saved with a model, or else that of the env it was trained on."""
    if hasattr(model, _ATTRIBUTE):
        return Scaling.from_json(getattr(model, _ATTRIBUTE))
    env = model.get_env()
    return env.get_attr("scaling")[0] if env is not None and env.has_attr("scaling") else None
