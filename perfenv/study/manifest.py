"""What `study.json` holds: everything about a study but its results."""

import typing
from typing import Any, Literal, TypedDict

FORMAT = 2

Json = Any
Kind = Literal["model", "policy"]


class Settings(TypedDict):
    samples: int
    seeds: int
    seed: int
    tune: int
    tune_seeds: int
    rank_by: str
    score_samples: int | None


class Phase(TypedDict):
    """An env between two of its changes."""

    at: int
    """How many samples came before it."""
    references: dict[str, float]
    """The risks of the `optimum`, the `stable_point` and the best `feedback`, where known."""
    optimum: list[float] | None


class EnvEntry(TypedDict):
    env: str
    variant: str
    point: dict[str, Json]
    """The swept fields that `variant` names."""
    settings: Json
    estimated: bool
    """Whether risks come from simulation."""
    references: dict[str, float]
    """Those of the last phase."""
    phases: list[Phase]


class Tuning(TypedDict):
    trials: int
    samples: int
    chosen: dict[str, float]


class AgentEntry(TypedDict):
    """One agent on one env."""

    env: str
    variant: str
    agent: str
    family: str
    """The label without `point`."""
    point: dict[str, Json]
    """The swept settings."""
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
    warnings: list[str]


def upgraded(stored: Json) -> Manifest:
    """A manifest of any format so far, as one of today's. A missing key raises `KeyError`."""
    if stored["format"] == 1:
        stored["settings"] |= {"rank_by": "risk", "score_samples": None}
        stored["warnings"] = []
        for env in stored["envs"]:
            env["phases"] = [{"at": 0, "references": env["references"], "optimum": None}]
        for entry in stored["entries"]:
            entry |= {"family": entry["agent"], "point": {}}
    _require_shape(stored, Manifest)
    return stored


def _require_shape(value: Json, shape: Any) -> None:
    if typing.is_typeddict(shape):
        for key, inner in typing.get_type_hints(shape).items():
            _require_shape(value[key], inner)
    elif typing.get_origin(shape) is list:
        for item in value:
            _require_shape(item, *typing.get_args(shape))
