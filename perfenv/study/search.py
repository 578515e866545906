"""The values among which tuning may choose for one setting: a range, or a list of choices."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from perfenv.core.arguments import real_number

if TYPE_CHECKING:
    from optuna import Trial


@dataclasses.dataclass(frozen=True)
class Range:
    """It gives whole numbers if both its ends are whole."""

    low: float
    high: float
    log: bool

    @property
    def ends(self) -> tuple[float, float]:
        """Of the type that trials get."""
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        return (self.low, self.high) if is_whole else (float(self.low), float(self.high))

    def suggest(self, trial: "Trial", name: str) -> float:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return trial.suggest_int(name, self.low, self.high, log=self.log)
        return trial.suggest_float(name, self.low, self.high, log=self.log)


@dataclasses.dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    def suggest(self, trial: "Trial", name: str) -> Any:
        """By position, since Optuna's own choices cannot be lists or tables."""
        return self.values[trial.suggest_categorical(name, range(len(self.values)))]


def domain(name: str, given: object) -> Range | Choices:
    """From one entry of a `search`."""
    match given:
        case {"choices": [*values], **others} if values and not others:
            return Choices(tuple(values))
        case [low, high]:
            return _range(name, low, high, log=True)
        case Mapping() if {"low", "high"} <= set(given) <= {"low", "high", "log"}:
            return _range(name, given["low"], given["high"], given.get("log"))
    raise ValueError(
        f"search.{name} must be a range [low, high], {{ low = 0.0, high = 1.0, log = false }} or "
        f"{{ choices = [...] }} with at least one choice, got {given!r:.200}"
    )


def _range(name: str, low: Any, high: Any, log: object) -> Range:
    lowest = real_number(f"the low end of search.{name}", low)
    real_number(f"the high end of search.{name}", high, above=lowest)
    log = lowest > 0 if log is None else log
    if not isinstance(log, bool):
        raise ValueError(f"log in search.{name} must be true or false, got {log!r}")
    if log and lowest <= 0:
        raise ValueError(
            f"the low end of search.{name} must be above 0 on a log scale, got {low}: for a linear "
            f"one, write {{ low = {low}, high = {high}, log = false }}"
        )
    return Range(low, high, log)
