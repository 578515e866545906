"""Agents that learn a model θ through `env.step`, on any Gymnasium env with a Box action."""

from agents.base import Agent, DivergedError, load
from agents.cma import CMA
from agents.dfo import DFOLambda
from agents.greedy_sgd import GreedySGD
from agents.region import UnsuitableError
from agents.spsa import SPSA
from agents.two_point import TwoPointSameSample, TwoPointTwoSamples
from agents.two_stage import TwoStage

# The names that studies use, each with its class and the settings that the name implies.
STUDY_NAMES: dict[str, tuple[type[Agent], dict[str, float]]] = {
    "dfo": (DFOLambda, {}),
    "dfo-gd": (DFOLambda, {"tau0": 0}),
    "sgd-gd": (GreedySGD, {}),
    "2pt-i": (TwoPointSameSample, {}),
    "2pt-ii": (TwoPointTwoSamples, {}),
    "two-stage": (TwoStage, {}),
    "spsa": (SPSA, {}),
    "cma": (CMA, {}),
}

__all__ = [
    "CMA",
    "SPSA",
    "Agent",
    "DFOLambda",
    "DivergedError",
    "GreedySGD",
    "TwoPointSameSample",
    "TwoPointTwoSamples",
    "TwoStage",
    "UnsuitableError",
    "load",
]
