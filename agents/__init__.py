"""Agents that learn a model θ through `env.step`, on any Gymnasium env with a Box action."""

from agents.base import Agent, DivergedError, load
from agents.dfo import DFOLambda
from agents.greedy_sgd import GreedySGD
from agents.two_point import TwoPointSameSample, TwoPointTwoSamples
from agents.two_stage import TwoStage

__all__ = [
    "Agent",
    "DFOLambda",
    "DivergedError",
    "GreedySGD",
    "TwoPointSameSample",
    "TwoPointTwoSamples",
    "TwoStage",
    "load",
]
