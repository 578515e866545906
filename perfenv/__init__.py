"""Performative prediction on Markov chains, as Gymnasium environments."""

from typing import TYPE_CHECKING, Any

from perfenv import problems
from perfenv.checks import check
from perfenv.engine import Result, run
from perfenv.env import PerformativeEnv
from perfenv.kernel import CompileError
from perfenv.policy import Policy
from perfenv.problem import Problem
from perfenv.registry import register
from perfenv.wrappers import Episodes, PolicyWrapper

if TYPE_CHECKING:
    from perfenv.study.comparison import compare

__all__ = [
    "CompileError",
    "Episodes",
    "PerformativeEnv",
    "Policy",
    "PolicyWrapper",
    "Problem",
    "Result",
    "check",
    "compare",
    "problems",
    "register",
    "run",
]


def __getattr__(name: str) -> Any:
    if name == "compare":  # loaded late, because it brings in the agents, pandas and Matplotlib
        from perfenv.study.comparison import compare

        return compare
    raise AttributeError(f"module 'perfenv' has no attribute {name!r}")
