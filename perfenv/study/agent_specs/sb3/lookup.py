"""The ways of naming an SB3 algorithm or a trained model."""

import os
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from perfenv.core.extras import require_extra
from perfenv.envs.policy import Policy
from perfenv.study.agent_specs.base import AgentSpec, SearchSpace
from perfenv.study.agent_specs.sb3.algorithm_spec import AlgorithmSpec
from perfenv.study.agent_specs.sb3.families import SECONDS_PER_SAMPLE
from perfenv.study.agent_specs.sb3.trained_spec import TrainedSpec

NAMES = {
    algorithm.lower() + suffix: f"Stable-Baselines3's {algorithm}, seeing {sees}."
    for algorithm in SECONDS_PER_SAMPLE
    for suffix, sees in (("", "the sample"), ("-blind", "a constant"))
    if not (suffix and algorithm == "DQN")
}
"""Those that a study accepts, each with a line about it."""


@runtime_checkable
class Algorithm(Protocol):
    """How an algorithm, or a model of it, is known without importing torch."""

    def learn(self, total_timesteps: int) -> object: ...
    def predict(self, observation: Any) -> object: ...


def spec_of(
    source: Any, label: str | None, settings: dict[str, Any], search: SearchSpace | None, base: Path
) -> AgentSpec:
    """The spec of one of `NAMES`, an algorithm's class, a trained model or a `Policy`."""
    if isinstance(file := settings.get("hyperparams"), str | os.PathLike):
        require_extra("yaml", "sb3", "hyperparams")
        settings = settings | {"hyperparams": base / file}
    if isinstance(source, str):
        require_extra("stable_baselines3", "sb3", source)
        name, _, blind = source.partition("-")
        implied = {"blind": True} if blind else {}
        return AlgorithmSpec(label or source, name.upper(), implied | settings, search)
    if isinstance(source, type):
        return AlgorithmSpec(label or source.__name__, source, settings, search)
    name = "policy" if isinstance(source, Policy) else type(source).__name__
    return TrainedSpec.of(label or f"trained {name}", source, settings)
