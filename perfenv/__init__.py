"""Performative prediction on Markov chains, as Gymnasium environments.

Importing this registers the ids. Every other name loads when it is first used.
"""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from perfenv.core.entry_points import register_name
from perfenv.storage.pickles import add_moved_modules

if TYPE_CHECKING:
    from perfenv import problems as problems
    from perfenv.core.constraints import Simplex as Simplex
    from perfenv.core.errors import CompileError as CompileError
    from perfenv.core.problem import Problem as Problem
    from perfenv.engine import Result as Result
    from perfenv.engine import run as run
    from perfenv.envs.env import PerformativeEnv as PerformativeEnv
    from perfenv.envs.feedback import Feedback as Feedback
    from perfenv.envs.feedback import FeedbackPolicy as FeedbackPolicy
    from perfenv.envs.policy import Policy as Policy
    from perfenv.envs.registry import register as register
    from perfenv.envs.torch_model import TorchModel as TorchModel
    from perfenv.envs.wrappers import Episodes as Episodes
    from perfenv.envs.wrappers import PolicyWrapper as PolicyWrapper
    from perfenv.measure.checks import check as check
    from perfenv.shop.fit.fitting import fit as fit
    from perfenv.shop.ledger.live import Live as Live
    from perfenv.study.agent_checks import check_agent as check_agent
    from perfenv.study.comparison import compare as compare
    from perfenv.study.evaluation import Evaluation as Evaluation
    from perfenv.study.evaluation import evaluate as evaluate

_BUILT_INS = (
    "Quartic-v0",
    "Pricing-v0",
    "Regression-v0",
    "GaussianMean-v0",
    "Parking-v0",
    "Credit-v0",
    "RideShare-v0",
    "Promotion-v0",
    "Queue-v0",
    "Recommender-v0",
    "Retail-v0",
    "Gridworld-v0",
    "WideRegression-v0",
)
_HOMES = {
    "CompileError": "core.errors",
    "Episodes": "envs.wrappers",
    "Evaluation": "study.evaluation",
    "Feedback": "envs.feedback",
    "FeedbackPolicy": "envs.feedback",
    "Live": "shop.ledger.live",
    "PerformativeEnv": "envs.env",
    "Policy": "envs.policy",
    "PolicyWrapper": "envs.wrappers",
    "Problem": "core.problem",
    "Result": "engine",
    "Simplex": "core.constraints",
    "TorchModel": "envs.torch_model",
    "check": "measure.checks",
    "check_agent": "study.agent_checks",
    "compare": "study.comparison",
    "evaluate": "study.evaluation",
    "fit": "shop.fit.fitting",
    "register": "envs.registry",
    "run": "engine",
}

add_moved_modules(sys.modules[__name__])
# A .pth file puts `agents` on the path, but only when Python starts: not after a notebook's %pip.
if (_private := Path(__file__).parents[1] / "_perfenv").is_dir() and str(_private) not in sys.path:
    sys.path.append(str(_private))
for _id in _BUILT_INS:
    register_name(f"perfenv/{_id}", f"perfenv.problems/{_id.partition('-')[0]}")

if not TYPE_CHECKING:  # so that a type checker still knows a misspelt name
    __all__ = [*_HOMES, "problems"]

    def __getattr__(name: str) -> object:
        if name == "problems":
            return importlib.import_module("perfenv.problems")
        if name not in _HOMES:
            raise AttributeError(f"module 'perfenv' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"perfenv.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
