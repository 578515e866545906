"""The order of the checks, their shares of the time, and their report."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from perfenv.core.arguments import real_number, seed_number
from perfenv.core.generators import global_generators
from perfenv.core.members import Truth, declared, exposure_of
from perfenv.core.problem import Problem, start
from perfenv.core.wording import Wording, amount, wording_of, yardsticks
from perfenv.envs.lookup import resolve
from perfenv.measure.agreement import disagreement
from perfenv.measure.budget import Budget, OverBudgetError
from perfenv.measure.checks import behaviour, rate, truth
from perfenv.measure.checks.exposure import ExposureTests
from perfenv.measure.checks.figure_test import FigureTest
from perfenv.measure.checks.simulator import CheckedEnv, Simulator, UnknownLagError
from perfenv.measure.mixing import measure_mixing

# The most that a check may take of the time then left. Few take all of that.
_ENGINES_SHARE, _FINITE_SHARE, _MIXING_SHARE = 0.2, 0.3, 0.6
_COARSE_SHARE, _CLAIM_SHARE, _SUSPECT_SHARE, _BEFORE_A_SUSPECT = 0.8, 0.7, 0.9, 0.5
_EXPOSURE_SHARE = 0.5
# The other checks take this much of their shares while a figure is still untested.
_WHILE_UNTESTED = 0.4


@dataclasses.dataclass
class Report:
    """The findings of `check` or `check_agent`. Printing it lists them, and it is true if `ok`.

    Attributes:
        problems: What is wrong, each with what to change.
        passed: The checks that ran in full and found nothing wrong.
        mixing_rate: The rate as measured. None if the chain does not mix, the first step failed
            or time ran out.
        skipped: The checks that found nothing wrong but could not run or finish, each with why.
        untested: The declared figures, such as `risk`, whose samples were too few or too noisy to
            test them.
        summary: For a problem with a `wording` and no `problems`, the reward and θ at the start
            and at the optimum.
        notes: What is worth knowing but is no fault, such as an update that does not compile.
        roughness: The share of the population's reaction that the problem's `exposure` misses,
            from 0 for an exact one to 1 for a useless one. None if it was not measured.
    """

    problems: list[str] = dataclasses.field(default_factory=list)
    passed: list[str] = dataclasses.field(default_factory=list)
    mixing_rate: float | None = None
    skipped: list[str] = dataclasses.field(default_factory=list)
    untested: list[str] = dataclasses.field(default_factory=list)
    summary: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)
    roughness: float | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing was found to be wrong, and every declared figure was tested."""
        return not (self.problems or self.untested)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"ok      {name}" for name in self.passed]
        if self.summary:  # whose reader need not know the members' names
            lines = [f"ok      {len(self.passed)} checks of the simulation"]
        lines += [f"skipped {rest}" for rest in self.skipped]
        lines += [f"note    {note}" for note in self.notes]
        lines += [f"FAILED  {problem}" for problem in self.problems]
        lines += [f"FAILED  {name}: declared, but not tested" for name in self.untested]
        if self.mixing_rate is not None:
            lines.append(f"The measured mixing rate is {self.mixing_rate:.2g}.")
        if any("no time" in rest for rest in self.skipped):
            lines.append("Not fully checked. Raise --seconds (`seconds=` in Python).")
        return "\n".join([*lines, *self.summary.splitlines()])


def check(
    problem: object,
    *,
    seed: int = 0,
    seconds: float = 20,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Validate a problem by simulation, as Gymnasium's `check_env` validates an env.

    It tests seeding, finite values and mixing, and compares each declared figure (the risk, the
    gradients, the optimum and so on) with what the problem does. It measures how much of the
    population's reaction an `exposure` misses. A failure stops only the checks that rest on it.

    Args:
        problem: A `Problem`, as an instance, a class, an env or an id.
        seed: The seed of all its simulations.
        seconds: The time to spend after the first step, which may compile, or `math.inf`.
            Each declared figure gets a coarse test first. `Report.skipped` says what did not fit.
        progress: Called with the name of each check as it starts.

    Returns:
        The findings. An error in the problem's own methods is one of them, and is not raised.

    Raises:
        ValueError: If `problem` is not a `Problem` or cannot be built, or `seed` or `seconds` is
            out of range.
    """
    seconds = seconds if seconds == math.inf else real_number("seconds", seconds, above=0)
    seed, problem = seed_number(seed), resolve(problem, {}, Path())[1]
    if not isinstance(problem, Problem):
        raise ValueError(
            "check needs a perfenv.Problem: for other envs use Gymnasium's check_env, and for an "
            "agent perfenv.check_agent"
        )
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        global_generators(),
    ):
        words, report = wording_of(problem), _Checker(problem, seed, progress).run(seconds)
        if words and not report.problems:
            report.summary = _summary(problem, words)
    return report


def _summary(problem: Problem, words: Wording) -> str:
    known, old = Truth(problem), start(problem)
    best = known.optimum
    risks = [known.risk(at) if known.risk and at is not None else math.nan for at in (old, best)]
    lines = [
        f"  {name}: old {words['theta']} {amount(old[index])}"
        + ("" if best is None else f", best {amount(best[index])}")
        for index, name in enumerate(words["names"])
    ]
    return "\n".join(filter(None, [yardsticks(words, *risks), *lines, words["note"]]))


class _Checker:
    """One call of `check`. A figure is a declared member, such as `risk` or `optimum`."""

    def __init__(self, problem: Problem, seed: int, progress: Callable[[str], object] | None):
        self._problem, self._seed, self._progress = problem, seed, progress or (lambda name: None)
        self._budget, self._report = Budget(), Report()
        self._tests: dict[str, FigureTest] = {}
        self._rate_is_tested = False

    def run(self, seconds: float) -> Report:
        problem, seed = self._problem, self._seed
        if not self._run("the first step", lambda _: behaviour.first_step(problem, seed)):
            return self._report
        names = truth.claims_of(problem)
        self._report.notes += behaviour.slow_differences(problem)
        self._budget = Budget(seconds)  # only now, or compiling could leave no time to check
        repeats = self._run("seeding", functools.partial(behaviour.seeding, problem, seed))
        if not self._prepare(names):
            return self._report
        exposure = self._sound_exposure()
        if self._claimed_rate is None:  # no figure can be simulated without one
            share = _MIXING_SHARE if names or exposure else 1 - _FINITE_SHARE
            self._run("mixing", self._mixing, share)
        if seconds < math.inf:
            self._coarse_tests()
        cut = 1 if all(test.tested for test in self._tests.values()) else _WHILE_UNTESTED
        if exposure:
            roughness = functools.partial(self._roughness, exposure)
            share = _EXPOSURE_SHARE * (cut if self._rate_is_tested else _WHILE_UNTESTED)
            self._run("what the exposure misses", roughness, share)
        finite = functools.partial(behaviour.finite_values, problem, seed)
        last = self._claimed_rate is None and not names
        self._run("finite values", finite, 0.9 if last else cut * _FINITE_SHARE)
        self._repeating_checks(repeats)
        if self._claimed_rate is not None:
            share = _MIXING_SHARE * (cut if self._rate_is_tested else 1)
            self._run("mixing", self._mixing, share if names else 1)
            self._report.untested += [] if self._rate_is_tested else ["mixing_rate"]
        for index, name in enumerate(names):
            later = [self._tests[other] for other in names[index + 1 :]]
            share = _BEFORE_A_SUSPECT if any(test.fault for test in later) else _CLAIM_SHARE
            self._fine_test(name, share if later else 1)
        return self._report

    def _prepare(self, names: list[str]) -> bool:
        self._claimed_rate = declared(self._problem).mixing_rate
        try:
            self._env = CheckedEnv(self._problem, self._budget)
        except Exception as error:  # in the steps that it times
            self._fail("the first steps", error)
            return False
        self._simulator = Simulator(self._env, self._seed)
        self._simulator.rate = self._claimed_rate
        claims = truth.Claims(self._simulator, self._is_trusted)
        self._tests = {name: FigureTest(getattr(claims, name), self._simulator) for name in names}
        return True

    def _sound_exposure(self) -> ExposureTests | None:
        """The tests of the exposure, if there is one and its form has no fault."""
        if (exposure := exposure_of(self._problem)) is None:
            return None
        tests = ExposureTests(exposure, self._simulator)

        def within(test: Callable[[], Iterator[str]], budget: Budget) -> Iterator[str]:
            self._env.budget = budget
            return test()

        if not self._run("exposure", functools.partial(within, tests.form), _FINITE_SHARE):
            return None
        if exposure.given_jacobian is not None:
            self._run("exposure_jacobian", functools.partial(within, tests.jacobian), _FINITE_SHARE)
        return tests

    def _roughness(self, tests: ExposureTests, budget: Budget) -> list[str]:
        self._env.renew(budget)
        verdict = tests.verdict(trusts_jacobian="exposure_jacobian" in self._report.passed)
        self._report.notes.append(f"exposure: {verdict.words}.")
        self._report.roughness = verdict.roughness
        return []

    def _is_trusted(self, name: str) -> bool:
        return name in self._tests and not self._tests[name].fault

    def _coarse_tests(self) -> None:
        """They report nothing. What they find is kept for the fine tests, which may clear it."""
        self._env.budget = Budget(_COARSE_SHARE * self._budget.seconds)
        for name, test in self._tests.items():
            self._progress(name)
            with contextlib.suppress(Exception):  # the fine test meets the same error
                test.coarse()
        if self._claimed_rate is not None:
            self._progress("mixing")
            with contextlib.suppress(Exception):
                self._rate_is_tested = rate.looks_right(self._env, self._claimed_rate, self._seed)

    def _repeating_checks(self, repeats: bool) -> None:
        """Those that compare two runs from one seed."""
        problem, seed = self._problem, self._seed
        if not repeats:
            names = ["both engines"] * problem.compiled + ["the env contract"]
            self._report.skipped += [f"{name}: it needs seeding to pass" for name in names]
            return
        if problem.compiled:
            promised = (1 - _ENGINES_SHARE) * self._budget.seconds
            self._run(
                "both engines",
                lambda budget: filter(None, [disagreement(problem, seed, budget.seconds)]),
                _ENGINES_SHARE,
            )
            self._budget = Budget(max(self._budget.seconds, promised))  # it compiles too
        self._run("the env contract", lambda _: behaviour.env_contract(problem, seed))

    def _mixing(self, budget: Budget) -> Iterator[str]:
        self._env.renew(budget)
        claimed, mixing = self._claimed_rate, measure_mixing(self._env, self._seed)
        if "never moves" in (mixing.fault or "") and rate.moves_rarely(self._env, self._seed):
            self._simulator.rate, self._rate_is_tested = claimed or 1.0, True  # θ moves nothing
            return
        self._report.mixing_rate = mixing.rate
        if mixing.fault:
            self._simulator.rate, self._rate_is_tested = None, True
            yield (
                f"the chain does not mix: {mixing.fault}. Make `transition` pull the state towards "
                "a law that depends on θ alone, as in state + rate * (fresh - state)."
            )
            return
        self._simulator.rate = mixing.rate or claimed
        if claimed and rate.is_refuted(claimed, mixing):
            self._rate_is_tested = True
            yield (
                f"mixing_rate is {claimed:g}, but the chain's slowest response to θ is at "
                f"{mixing.rate:.2g}. Agents time their waits by it: change the field, or how "
                "`transition` uses it."
            )
            return
        if claimed and mixing.rate:
            self._simulator.rate = min(claimed, mixing.rate) if mixing.unfinished else mixing.rate
            self._rate_is_tested |= rate.is_confirmed(claimed, mixing)
        if mixing.unfinished:
            raise OverBudgetError(mixing.unfinished)

    def _fine_test(self, name: str, share: float) -> None:
        test = self._tests[name]
        share = max(share, _SUSPECT_SHARE) if test.fault else share
        trusted = self._is_trusted(name)
        basis = truth.BASES.get(name, "")
        hint = f" It was compared with `{basis}`, which is itself untested."

        def findings(budget: Budget) -> Iterator[str]:
            self._env.renew(budget)
            for fault in test.fine():
                yield fault + hint * (basis in self._report.untested)

        passed = self._run(name, findings, share, always=bool(test.fault or test.tested))
        if passed and not test.tested:
            self._report.untested.append(name)
        if not passed:
            test.fault = test.fault or "it raises"
        if trusted != self._is_trusted(name):  # which voids the coarse tests that rest on it
            for other in self._tests:
                if truth.BASES.get(other) == name:
                    self._tests[other].forget()

    def _run(
        self,
        name: str,
        findings: Callable[[Budget], Iterable[str]],
        share: float = 1,
        *,
        always: bool = False,
    ) -> bool:
        """Whether the check found nothing wrong. With no time left, it runs only if `always`."""
        self._progress(name)
        try:
            if not always:
                self._budget.spend()
            found = list(findings(Budget(share * self._budget.seconds)))
        except OverBudgetError as rest:
            self._report.skipped.append(
                f"{name}: nothing wrong so far, but no time for {rest}"
                if rest.args
                else f"{name}: no time"
            )
            return True
        except UnknownLagError:
            self._report.skipped.append(f"{name}: it needs a mixing rate")
            return True
        except Exception as error:
            self._fail(name, error)
            return False
        self._report.problems += [f"{name}: {finding}" for finding in found]
        self._report.passed += [] if found else [name]
        return not found

    def _fail(self, name: str, error: Exception) -> None:
        """One error is one finding, however many checks it stops."""
        explained = behaviour.explain(error)
        if any(explained in problem for problem in self._report.problems):
            self._report.skipped.append(f"{name}: it meets the same error")
        else:
            self._report.problems.append(f"{name}: fix this {explained}")
