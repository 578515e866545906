"""What `study.json` holds: everything about a study but its results."""

from typing import Any, Literal, TypedDict

Json = Any
Kind = Literal["model", "policy"]


class Settings(TypedDict):
    samples: int
    seeds: int
    seed: int
    tune: int
    tune_seeds: int


class EnvEntry(TypedDict):
    env: str
    variant: str
    point: dict[str, Json]
    """The swept fields that `variant` names."""
    settings: Json
    estimated: bool
    """Whether risks come from simulation."""
    references: dict[str, float]
    """The risks of the `optimum`, the `stable_point` and the best `feedback`, where known."""


class Tuning(TypedDict):
    trials: int
    samples: int
    chosen: dict[str, float]


class AgentEntry(TypedDict):
    """One agent on one env."""

    env: str
    variant: str
    agent: str
    kind: Kind
    settings: Json
    tuning: Tuning | None
    runs: list[str]
    """The key of each seed's run."""


class Skipped(TypedDict):
    env: str
    agent: str
    reason: str


class Manifest(TypedDict):
    format: int
    settings: Settings
    packages: dict[str, str]
    checkpoints: list[int]
    envs: list[EnvEntry]
    entries: list[AgentEntry]
    skipped: list[Skipped]
