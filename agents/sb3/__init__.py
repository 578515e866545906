"""Stable-Baselines3 algorithms as agents of a study.

They expect an env in a policy's units, as `perfenv.PolicyWrapper` makes. SB3 and torch are
imported only when a model is built.
"""

from agents.sb3.models import (
    SEARCH_SPACE,
    SECONDS_PER_SAMPLE,
    algorithm_class,
    arguments,
    build,
    family,
)
from agents.sb3.training import isolated, train

__all__ = [
    "SEARCH_SPACE",
    "SECONDS_PER_SAMPLE",
    "algorithm_class",
    "arguments",
    "build",
    "family",
    "isolated",
    "train",
]
