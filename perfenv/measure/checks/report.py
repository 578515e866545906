"""The order of the checks, and their report."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from perfenv.core.arguments import seed_number
from perfenv.core.problem import Problem
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.lookup import resolve
from perfenv.measure.checks import behaviour, truth
from perfenv.measure.mixing import HORIZONS, measure_mixing_rate, theta_that_moves

# The measurement is good to a factor of 2, so a declared rate is wrong only well beyond that.
_RATE_TOLERANCE = 4


@dataclasses.dataclass
class Report:
    problems: list[str] = dataclasses.field(default_factory=list)
    """What is wrong, each with what to change."""
    passed: list[str] = dataclasses.field(default_factory=list)
    mixing_rate: float | None = None
    """As measured. None if the chain does not mix, or an earlier check failed."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"ok      {name}" for name in self.passed]
        lines += [f"FAILED  {problem}" for problem in self.problems]
        if self.mixing_rate is not None:
            lines.append(f"The measured mixing rate is {self.mixing_rate:.2g}.")
        return "\n".join(lines)

    def _run(self, name: str, findings: Callable[[], Iterable[str]]) -> bool:
        try:
            found = list(findings())
        except Exception as error:
            found = [f"fix this {behaviour.explain(error)}"]
        self.problems += [f"{name}: {finding}" for finding in found]
        self.passed += [] if found else [name]
        return not found


def check(problem: Any, *, seed: int = 0) -> Report:
    """Test a problem by simulation. It may be given as an instance, a class, an env or an id.

    The later checks rest on the earlier ones, so they run only if those pass.
    """
    seed, report = seed_number(seed), Report()
    problem = resolve(problem, {}, Path())[1]
    if not isinstance(problem, Problem):
        raise ValueError("check needs a perfenv.Problem: for other envs, use Gymnasium's check_env")
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        behaviour.global_generators_restored(),
    ):
        basics = (
            ("the first step", behaviour.first_step),
            ("seeding", behaviour.seeding),
            ("finite values", behaviour.finite_values),
            ("the env contract", behaviour.env_contract),
        )
        for name, findings in basics:
            if not report._run(name, functools.partial(findings, problem, seed)):
                return report
        report._run("mixing", lambda: _mixing(problem, seed, report))
        if report.mixing_rate is not None:
            claims = truth.Claims(PerformativeEnv(problem), report.mixing_rate, seed)
            for name in truth.NAMES:
                if name in dir(problem):  # hasattr would run a property, and hide its errors
                    report._run(name, getattr(claims, name))
    return report


def _mixing(problem: Problem, seed: int, report: Report) -> Iterable[str]:
    report.mixing_rate = measured = measure_mixing_rate(problem, seed)
    declared = getattr(problem, "mixing_rate", None)
    if measured is None:
        yield (
            f"the chain does not mix: after {HORIZONS[-1]:,} steps under one θ it still depends on "
            "its past. Make `transition` pull the state towards a law that depends on θ alone, as "
            "in state + rate * (fresh - state)."
        )
    elif (
        declared
        and not 1 / _RATE_TOLERANCE <= declared / measured <= _RATE_TOLERANCE
        and theta_that_moves(problem) is not None
    ):
        yield (
            f"mixing_rate is {declared:g}, but the chain responds to θ at {measured:.2g}. Agents "
            "time their waits by it: change the field, or how `transition` uses it."
        )
