"""A problem's own words for its reward and its θ. Reports then speak of gains, not of losses."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from perfenv.core.arguments import unknown
from perfenv.core.problem import Problem, member, shape_of


class Wording(TypedDict):
    reward: str
    """What minus the loss is, such as "profit"."""
    theta: str
    """What one coordinate of θ is, such as "price". Its plural adds an s."""
    sample: str
    """What one step is, such as "period". Its plural adds an s."""
    names: list[str]
    """One for each coordinate."""
    note: str
    """What a reader must know before trusting the figures."""


def wording_of(problem: Problem | None) -> Wording | None:
    """The problem's `wording`, with defaults for the keys that it leaves out."""
    if problem is None or not isinstance(given := member(problem, "wording"), Mapping):
        return None
    shape = shape_of(problem)
    numbered = [f"θ{list(index)}" for index in np.ndindex(shape)]
    words: Any = {"reward": "reward", "theta": "value", "sample": "sample", "note": ""}
    for key in given.keys() - Wording.__required_keys__:
        raise unknown("key of wording", key, list(Wording.__annotations__))
    names = given.get("names", numbered)
    if len(shape) > 1 and np.array(names, object).shape == shape:
        names = np.array(names, object).ravel()
    if isinstance(names, str) or len(names) != len(numbered):
        raise ValueError(
            f"wording needs {len(numbered)} names, one for each coordinate of theta0; "
            f"got {names!r:.200}"
        )
    words |= {key: str(word) for key, word in given.items()} | {"names": list(map(str, names))}
    return words


def amount(value: float) -> str:
    """As money is written, but with at least three significant digits."""
    size = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
    return f"{value + 0:,.{max(2, 2 - size)}f}"


def yardsticks(words: Wording, old_risk: float, best_risk: float) -> str:
    """In sentences, the long-run reward at the start and at the optimum. Either may be NaN."""
    return " ".join(
        f"At the {which} {words['theta']}s, the long-run {words['reward']} is {amount(-risk)} a "
        f"{words['sample']}."
        for which, risk in (("old", old_risk), ("best", best_risk))
        if not math.isnan(risk)
    )
