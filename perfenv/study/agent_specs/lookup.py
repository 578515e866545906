"""Every way of naming an agent, resolved to its spec."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

import agents
from agents import sb3
from perfenv.core.arguments import unknown
from perfenv.core.contracts import Learner
from perfenv.core.extras import require_extra
from perfenv.envs import loading
from perfenv.envs.policy import Policy
from perfenv.study.agent_specs.base import AgentSpec, SearchSpace
from perfenv.study.agent_specs.feedback import SUFFIX, FeedbackSpec
from perfenv.study.agent_specs.model import ModelSpec
from perfenv.study.agent_specs.sb3 import SB3Spec
from perfenv.study.agent_specs.trained import Trained, TrainedSpec

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

POLICY_NAMES = {
    f"{algorithm.lower()}{suffix}": (algorithm, {"blind": True} if suffix else {})
    for algorithm in sb3.SECONDS_PER_SAMPLE
    for suffix in ("", "-blind")
}


@runtime_checkable
class SB3Algorithm(Protocol):
    """How an algorithm, or a model of it, is known without importing torch."""

    def learn(self, total_timesteps: int) -> object: ...
    def predict(self, observation: Any) -> object: ...


AgentSource = str | type | Learner | Callable[..., Learner] | SB3Algorithm | Policy


def catalogue() -> list[tuple[str, str, str | type]]:
    """Each name that a study accepts, with what it needs and its class or a line about it."""
    rows: list[tuple[str, str, str | type]] = []
    for name, (cls, implied) in agents.STUDY_NAMES.items():
        fixed = ", ".join(f"{key}={value}" for key, value in implied.items())
        rows.append((name, cls.needs, f"{cls.__name__} with {fixed}." if fixed else cls))
    for name, (algorithm, blind) in POLICY_NAMES.items():
        sees = "a constant" if blind else "the sample"
        rows.append((name, "reward", f"Stable-Baselines3's {algorithm}, seeing {sees}."))
    rows.append(
        (f"NAME{SUFFIX}", "reward", "An agent that needs only rewards, searching policies.")
    )
    return rows


def make_agent_spec(
    source: AgentSource,
    label: str | None,
    settings: dict[str, Any],
    search: SearchSpace | None,
    base: Path,
) -> AgentSpec:
    if isinstance(source, str) and source.endswith(SUFFIX):
        searcher = make_agent_spec(source.removesuffix(SUFFIX), None, settings, search, base)
        if type(searcher) is not ModelSpec:
            raise ValueError(f"{searcher.label} is a policy already: leave out {SUFFIX}")
        label = label or searcher.label + SUFFIX
        return FeedbackSpec(label, searcher.maker, searcher.settings, search)
    if isinstance(source, str) and ":" in source:
        source = loading.load(source, base)
    if isinstance(source, str):
        return _by_name(source, label or source, settings, search)

    loading.send_with_runs(source, type(source))
    is_named = isinstance(source, type) or inspect.isfunction(source)
    name = cast(type, source if is_named else type(source)).__name__
    if isinstance(source, Policy):
        return TrainedSpec(
            label or "trained policy", Trained.of(source, settings), _without_statistics(settings)
        )
    if isinstance(source, SB3Algorithm):
        if isinstance(source, type):
            return SB3Spec(label or name, source, settings, search)
        model = cast("BaseAlgorithm", source)
        return TrainedSpec(
            label or f"trained {name}", Trained.of(model, settings), _without_statistics(settings)
        )
    if isinstance(source, Learner) or inspect.isfunction(source):
        return ModelSpec(label or name, source, settings, search)
    raise ValueError(
        "an agent must be a name from `perfenv list`, 'my_file.py:Class', a class or an object "
        f"with ask and tell, or an SB3 class or model; got {source!r}"
    )


def _without_statistics(settings: dict[str, Any]) -> dict[str, Any]:
    """They are frozen in `Trained`. A live `VecNormalize` would take its envs to the workers."""
    return {name: value for name, value in settings.items() if name != "statistics"}


def _by_name(
    name: str, label: str, settings: dict[str, Any], search: SearchSpace | None
) -> AgentSpec:
    if name in agents.STUDY_NAMES:
        cls, implied = agents.STUDY_NAMES[name]
        return ModelSpec(label, cls, implied | settings, search)
    if name in POLICY_NAMES:
        require_extra("stable_baselines3", "sb3", name)
        algorithm, blind = POLICY_NAMES[name]
        return SB3Spec(label, algorithm, blind | settings, search)
    raise unknown("agent", name, [*agents.STUDY_NAMES, *POLICY_NAMES])
