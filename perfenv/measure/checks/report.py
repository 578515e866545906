"""The order of the checks, their shares of the time, and their report."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from perfenv.core.arguments import real_number, seed_number
from perfenv.core.generators import global_generators
from perfenv.core.members import declared
from perfenv.core.problem import Problem
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.lookup import resolve
from perfenv.measure.budget import Budget, BudgetedEnv, OverBudgetError
from perfenv.measure.checks import behaviour, truth
from perfenv.measure.mixing import measure_mixing

# The measurement is good to a factor of 2, so a declared rate is wrong only well beyond that.
_RATE_TOLERANCE = 4
# The most that a check may take of the time then left. Few take all of that.
_ENGINES_SHARE, _FINITE_SHARE, _MIXING_SHARE, _CLAIM_SHARE = 0.2, 0.3, 0.6, 0.7


@dataclasses.dataclass
class Report:
    problems: list[str] = dataclasses.field(default_factory=list)
    """What is wrong, each with what to change."""
    passed: list[str] = dataclasses.field(default_factory=list)
    mixing_rate: float | None = None
    """As measured. None if the chain does not mix, an earlier check failed or time ran out."""
    skipped: list[str] = dataclasses.field(default_factory=list)
    """The checks that found nothing wrong but had no time to finish, each with what is left."""

    @property
    def ok(self) -> bool:
        """Whether nothing was found to be wrong."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"ok      {name}" for name in self.passed]
        lines += [f"skipped {rest}" for rest in self.skipped]
        lines += [f"FAILED  {problem}" for problem in self.problems]
        if self.mixing_rate is not None:
            lines.append(f"The measured mixing rate is {self.mixing_rate:.2g}.")
        if self.skipped:
            lines.append("WARNING: not fully checked. Raise --seconds (`seconds=` in Python).")
        return "\n".join(lines)


def check(
    problem: object,
    *,
    seed: int = 0,
    seconds: float = 20,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Test a problem by simulation. The later checks run only if those that they rest on pass.

    Args:
        problem: A `Problem`, as an instance, a class, an env or an id.
        seconds: The time to spend after the first step, which may compile, or `math.inf`.
            `Report.skipped` says what did not fit.
        progress: Called with the name of each check as it starts.
    """
    seconds = seconds if seconds == math.inf else real_number("seconds", seconds, above=0)
    seed, problem = seed_number(seed), resolve(problem, {}, Path())[1]
    if not isinstance(problem, Problem):
        raise ValueError("check needs a perfenv.Problem: for other envs, use Gymnasium's check_env")
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        global_generators(),
    ):
        session = _Session(problem, seed, progress)
        if session.basics(seconds):
            session.long_run()
    return session.report


@dataclasses.dataclass
class _Session:
    problem: Problem
    seed: int
    progress: Callable[[str], object] | None
    budget: Budget = dataclasses.field(default_factory=Budget)
    report: Report = dataclasses.field(default_factory=Report)

    def basics(self, seconds: float) -> bool:
        problem, seed = self.problem, self.seed
        if not self._run("the first step", lambda _: behaviour.first_step(problem, seed)):
            return False
        self.budget = Budget(seconds)  # only now, or compiling could leave no time to check
        return (
            self._run("seeding", functools.partial(behaviour.seeding, problem, seed))
            and self._engines_agree()
            and self._run(
                "finite values",
                functools.partial(behaviour.finite_values, problem, seed),
                _FINITE_SHARE,
            )
            and self._run("the env contract", lambda _: behaviour.env_contract(problem, seed))
        )

    def _engines_agree(self) -> bool:
        agree = functools.partial(behaviour.engines_agree, self.problem, self.seed)
        if not self.problem.compiled:
            return True
        promised = (1 - _ENGINES_SHARE) * self.budget.seconds
        sound = self._run("both engines", agree, _ENGINES_SHARE)
        self.budget = Budget(max(self.budget.seconds, promised))  # it compiles too
        return sound

    def long_run(self) -> None:
        names = truth.claims_of(self.problem)
        sound = self._run("mixing", self._mixing, _MIXING_SHARE if names else 1)
        rate = self.report.mixing_rate or (declared(self.problem).mixing_rate if sound else None)
        if rate is None:
            self.report.skipped += [f"{name}: no time" for name in names if sound]
            return
        claims = truth.Claims(PerformativeEnv(self.problem), rate, self.seed)
        for name in names:
            share = 1 if name == names[-1] else _CLAIM_SHARE
            self._run(name, functools.partial(claims.test, name), share)

    def _run(
        self, name: str, findings: Callable[[Budget], Iterable[str]], share: float = 1
    ) -> bool:
        """Whether the check found nothing wrong."""
        if self.progress:
            self.progress(name)
        try:
            self.budget.spend()
            found = list(findings(Budget(share * self.budget.seconds)))
        except OverBudgetError as rest:
            self.report.skipped.append(
                f"{name}: nothing wrong so far, but no time for {rest}"
                if rest.args
                else f"{name}: no time"
            )
            return True
        except Exception as error:
            found = [f"fix this {behaviour.explain(error)}"]
        self.report.problems += [f"{name}: {finding}" for finding in found]
        self.report.passed += [] if found else [name]
        return not found

    def _mixing(self, budget: Budget) -> Iterator[str]:
        mixing = measure_mixing(BudgetedEnv(PerformativeEnv(self.problem), budget), self.seed)
        self.report.mixing_rate = measured = mixing.rate
        claimed = declared(self.problem).mixing_rate
        ratio = claimed / measured if claimed and measured and mixing.responds else 1
        if mixing.fault:
            yield (
                f"the chain does not mix: {mixing.fault}. Make `transition` pull the state towards "
                "a law that depends on θ alone, as in state + rate * (fresh - state)."
            )
        # With less time than it wanted, the measurement may have missed a slower response.
        elif ratio > _RATE_TOLERANCE or (ratio < 1 / _RATE_TOLERANCE and not mixing.doubt):
            yield (
                f"mixing_rate is {claimed:g}, but the chain's slowest response to θ is at "
                f"{measured:.2g}. Agents time their waits by it: change the field, or how "
                "`transition` uses it."
            )
        elif mixing.doubt:
            raise OverBudgetError(mixing.doubt)
