"""Rare losses that outlast a hold, and so would be charged to the probes that follow their cause.

An outage begins with a leap in the middle of a hold, goes on through the next, and ends. Once
outages recur, the agent starts again with holds in which each is a mere tail.
"""

from dataclasses import dataclass

from agents.core.saving.state import Count
from perfenv.compiled import helper

# An outage goes on while a hold's level keeps this share of its leap.
_KEPT = 0.25
_RECURRENCES = 3
# A level that is there for more of the run than this is no rare loss.
_RARE = 1 / 3
# Outages that were met only in this last share of the run are new, and misled no earlier step.
_NEW = 0.1
# So that most of an outage falls in the hold whose θ caused it.
_LENGTHS_PER_HOLD = 4


@dataclass
class Outages:
    calm: float = 0.0
    """The level of the last hold that had neither a leap nor an outage."""
    leap: float = 0.0
    """That of the last hold, or of the outage under way. Otherwise 0."""
    under_way: bool = False
    count: Count = 0
    lasted: Count = 0
    """The samples in all of them."""
    before: Count = 0
    """The samples before the first."""
    least_hold: Count = 0
    """0 until they have recurred."""


@helper
def note_level(outages: Outages, level: float, leap: float, samples: int, run: int) -> bool:
    """Take in a hold of `samples`, from a `run` of so many. Is all that was learnt void?"""
    if outages.leap and level - outages.calm > _KEPT * outages.leap:
        if not outages.lasted:
            outages.before = run - samples
        outages.under_way = True
        outages.lasted += samples
        return False
    outages.count += outages.under_way
    outages.under_way, outages.leap = False, leap
    if not leap:
        outages.calm = level
    if outages.least_hold or outages.count < _RECURRENCES or outages.lasted > _RARE * run:
        return False
    outages.least_hold = _LENGTHS_PER_HOLD * outages.lasted // outages.count
    return outages.before < (1 - _NEW) * run
