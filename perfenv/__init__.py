"""Performative prediction on Markov chains, as Gymnasium environments."""

from perfenv import problems
from perfenv.engine import Result, run
from perfenv.env import PerformativeEnv
from perfenv.kernel import CompileError
from perfenv.problem import Problem
from perfenv.registry import register

__all__ = ["CompileError", "PerformativeEnv", "Problem", "Result", "problems", "register", "run"]
