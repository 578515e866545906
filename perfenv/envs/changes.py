"""Worlds that change: a problem's fields, replaced after some number of samples."""

from collections.abc import Mapping, Sequence
from typing import Any

from perfenv.core.arguments import unknown, whole_number
from perfenv.core.problem import Problem, polytope, validate, with_fields

Changes = Sequence[Mapping[str, Any]] | None
"""Such as [{"at": 50_000, "fields": {"sensitivity": 1.0}}]."""
MAX_CHANGES = 10_000
_KEYS = ("at", "fields")


def timeline(problem: Problem, changes: Changes) -> list[tuple[int, Problem]]:
    """Each problem, with the samples taken before it. A change keeps the earlier ones' fields."""
    listed = [changes] if isinstance(changes, Mapping) else changes or []
    if not isinstance(listed, list | tuple) or len(listed) > MAX_CHANGES:
        raise ValueError(f"changes must be a list of up to {MAX_CHANGES:,} tables")
    entries = [(0, problem)]
    for at, fields in sorted(map(_checked, listed), key=lambda change: change[0]):
        try:
            changed = with_fields(entries[-1][1], fields)
            validate(changed)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the change at {at}: {error}") from None
        if polytope(changed) != polytope(problem):
            raise ValueError(
                f"the change at {at} alters the size of θ, its bounds or its constraints, which "
                "agents have already been told"
            )
        if at == entries[-1][0]:
            entries.pop()
        entries.append((at, changed))
    return entries


def _checked(change: object) -> tuple[int, Mapping[str, Any]]:
    for key in change if isinstance(change, Mapping) else ():
        if key not in _KEYS:
            raise unknown("key of a change", key, _KEYS)
    if not (isinstance(change, Mapping) and isinstance(change.get("fields"), Mapping)):
        raise ValueError(
            f'a change must be like {{"at": 1000, "fields": {{"name": 1.0}}}}, got {change!r}'
        )
    return whole_number("`at` of a change", change.get("at"), 0), change["fields"]
