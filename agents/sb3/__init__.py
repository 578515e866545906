"""Stable-Baselines3 algorithms as agents of a study.

They expect an env in a policy's units, as `perfenv.PolicyWrapper` makes. SB3 and torch are
imported only when a model is built.
"""

from agents.sb3.families import (
    SECONDS_PER_SAMPLE,
    algorithm_class,
    family,
    is_recurrent,
    parameters,
)
from agents.sb3.models import SEARCH_SPACE, arguments, build
from agents.sb3.training import callback_list, isolated, train

__all__ = [
    "SEARCH_SPACE",
    "SECONDS_PER_SAMPLE",
    "algorithm_class",
    "arguments",
    "build",
    "callback_list",
    "family",
    "is_recurrent",
    "isolated",
    "parameters",
    "train",
]
