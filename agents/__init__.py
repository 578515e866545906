"""Agents that learn a model θ through `env.step`, on any Gymnasium env with a Box action."""

from agents import theory
from agents.auto import AutoDFO
from agents.base.agent import Agent, load
from agents.base.holding import HoldingAgent
from agents.base.online import OnlineAgent
from agents.base.region import Region
from agents.cma import CMA
from agents.conditional_gradient import ConditionalGradient
from agents.dfo import DFOLambda
from agents.dfo_plus import DFOPlus
from agents.epoch_dfo import EpochDFO
from agents.greedy_sgd import GreedySGD
from agents.guided import Guided
from agents.keep import Keep
from agents.lazy_sgd import LazySGD
from agents.perfgd import PerfGD, StatefulPerfGD
from agents.planner import Planner
from agents.rrm import RepeatedRiskMinimization
from agents.rsgf import RSGF
from agents.spsa import SPSA
from agents.thrifty import Thrifty
from agents.two_point import TwoPointSameSample, TwoPointTwoSamples
from agents.two_stage import TwoStage
from perfenv.compiled.members import project
from perfenv.core.errors import DivergedError, UnsuitableError

# The names that studies use, each with its class and the settings that the name implies.
STUDY_NAMES: dict[str, tuple[type[Agent], dict[str, float]]] = {
    "dfo-plus": (DFOPlus, {}),
    "auto": (AutoDFO, {}),
    "thrifty": (Thrifty, {}),
    "guided": (Guided, {}),
    "planner": (Planner, {}),
    "keep": (Keep, {}),
    "dfo": (DFOLambda, {}),
    "dfo-gd": (DFOLambda, {"tau0": 0}),
    "sgd-gd": (GreedySGD, {}),
    "2pt-i": (TwoPointSameSample, {}),
    "2pt-ii": (TwoPointTwoSamples, {}),
    "two-stage": (TwoStage, {}),
    "spsa": (SPSA, {}),
    "spsa-plain": (SPSA, {"robust": False}),
    "cma": (CMA, {}),
    "cma-plain": (CMA, {"robust": False}),
    "rsgf": (RSGF, {}),
    "lazy-sgd": (LazySGD, {}),
    "rrm": (RepeatedRiskMinimization, {}),
    "epoch-dfo": (EpochDFO, {}),
    "perfgd": (PerfGD, {}),
    "stateful-perfgd": (StatefulPerfGD, {}),
    "conditional-gradient": (ConditionalGradient, {}),
}

__all__ = [
    "CMA",
    "RSGF",
    "SPSA",
    "Agent",
    "AutoDFO",
    "ConditionalGradient",
    "DFOLambda",
    "DFOPlus",
    "DivergedError",
    "EpochDFO",
    "GreedySGD",
    "Guided",
    "HoldingAgent",
    "Keep",
    "LazySGD",
    "OnlineAgent",
    "PerfGD",
    "Planner",
    "Region",
    "RepeatedRiskMinimization",
    "StatefulPerfGD",
    "Thrifty",
    "TwoPointSameSample",
    "TwoPointTwoSamples",
    "TwoStage",
    "UnsuitableError",
    "load",
    "project",
    "theory",
]
