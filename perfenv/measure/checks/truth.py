"""The comparisons of what a problem declares with what it does. Each fault says what to change."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from perfenv.core.contracts import Sample
from perfenv.core.differences import slopes
from perfenv.core.members import Truth, declared, loss_of
from perfenv.core.problem import Problem
from perfenv.envs.stepping import hold
from perfenv.measure.checks.behaviour import mismatch, show
from perfenv.measure.checks.figure_test import LONGEST, Comparison, Outcome
from perfenv.measure.checks.gradients import FINE_STEP, RELATIVE, WrongSlope, wrong_slope
from perfenv.measure.checks.simulator import BATCHES, Range, Simulator
from perfenv.measure.checks.wide_theta import FEW_AXES, WideTheta
from perfenv.measure.simulation import means_of_batches
from perfenv.measure.theta_sampler import MAX_AXES, ThetaSampler

NAMES = ("loss_gradient", "risk", "risk_gradient", "optimum", "feedback_risk", "stable_point")
BASES = dict.fromkeys(NAMES[2:5], "risk") | {"stable_point": "loss_gradient"}
"""The figure that stands in for simulation or differences, in the test of another."""
_COARSE_STEP = 0.02  # of the region's width, for a difference with noise
_GRADIENTS = 6400  # for a mean gradient. Each is worked out in Python.
_FEWEST_FOR_A_RISK = 2500  # samples, which meet an event of 1 in 500 with a chance of 99%
_STEPS_TO_SAMPLE, _NUMBERS_TO_KEEP = 1000, 10**6


def claims_of(problem: Problem) -> list[str]:
    """Those of `NAMES` that it declares. A property that fails is left for its check to show."""
    truth, absent = Truth(problem), []
    for name in NAMES:
        with contextlib.suppress(Exception):
            source = declared(problem) if name == "loss_gradient" else truth
            absent += [name] if getattr(source, name) is None else []
    return [name for name in NAMES if name not in absent]


class Claims:
    """One method for each of `NAMES`, which lists its comparisons. The first is cheap and broad.

    Args:
        trusted: Whether a figure may stand in for simulation or differences, as no fault is known.
    """

    def __init__(self, simulator: Simulator, trusted: Callable[[str], bool]) -> None:
        self._simulator, self._env, self._trusted = simulator, simulator.env, trusted
        problem, rng = self._env.problem, np.random.default_rng(simulator.seed)
        self._problem_loss, self._loss_gradient = loss_of(problem), declared(problem).loss_gradient
        self._truth, self._sampler = Truth(problem), ThetaSampler(problem)
        self._inside, self._axes = list(self._sampler.inside(rng, 4, 0.8)), self._sampler.axes(rng)
        # One direction that involves every coordinate, for a first test of any number of them.
        mix = rng.normal(size=(1, len(self._axes)))
        self._diagonal = mix / (np.linalg.norm(mix) or 1) @ self._axes
        near, is_wide = self._sampler.near(rng, 1)[0], len(self._axes) > FEW_AXES
        self._wide = WideTheta(self._env, self._sampler, near) if is_wide else None

    def loss_gradient(self) -> list[Comparison]:
        def compare(theta: np.ndarray, axes: np.ndarray, steps: float, _: int) -> Outcome:
            for sample in self._varied_samples(theta, steps):
                claimed = self._env.call(self._loss_gradient, theta, sample)
                outcome = self._by_differences("loss", self._loss_on(sample), claimed, theta, axes)
                if outcome.fault:
                    break
            return outcome

        cases = [(self._inside[0], self._diagonal, 4.0)]
        thetas = [self._wide.near, *self._inside[:2]] if self._wide else self._inside
        cases += [(theta, self._axes, self._env.steps_left / 50) for theta in thetas]
        return [Comparison(functools.partial(compare, *case)) for case in cases]

    def risk(self) -> list[Comparison]:
        points = [self._sampler.start, *self._inside]
        if (best := self._if_allowed("optimum")) is not None:
            points.append(best)
        if self._wide:  # where the reaction is not lost among the terms of all the weights
            exposed = self._sampler.project(points[0] + 0.3 * self._wide.exposed[:3])
            points[2 : 2 + len(exposed)] = exposed
        claims = np.array([self._declared_risk(theta) for theta in points])
        scale = np.ptp(np.append(claims[np.isfinite(claims)], claims[0]))

        def judge(theta: np.ndarray, claim: float, batches: np.ndarray, length: int) -> Outcome:
            found = self._simulator.range_of(batches, length)
            rounding = 1e-6 * scale + 1e-12 * abs(claim)
            fault = (
                f"returns {show(claim)}, but the mean of {length:,} samples is "
                f"{show(found.mean)} ± {found.margin:.2g}"
            )
            if not found.low - rounding <= claim <= found.high + rounding:
                return Outcome(mismatch("risk", theta, fault))
            # A few disasters widen the range as much as they move the mean.
            is_far = abs(found.mean - claim) > (max(abs(claim), scale) or found.margin) / 2
            expects_more = (claim - found.mean) * (found.high + found.low - 2 * found.mean) > 0
            if is_far and not (expects_more and length >= LONGEST * self._simulator.full_length()):
                return Outcome(mismatch("risk", theta, fault), precise=False)
            return Outcome(precise=bool(found.margin < abs(claim)))

        def compare(theta: np.ndarray, claim: float, length: int) -> Outcome:
            outcome = judge(theta, claim, self._simulator.losses(theta, length), length)
            held = self._env.held
            if outcome.fault or len(held) < self._simulator.shortest:
                return outcome
            batches = means_of_batches(held, BATCHES)
            fault = judge(points[0], claims[0], batches, len(held)).fault
            if fault and length > len(held):  # only more samples at that θ can clear it
                again = self._simulator.losses(points[0], length)
                fault = judge(points[0], claims[0], again, length).fault
            return Outcome(fault, precise=False) if fault else outcome

        order = np.argsort(-abs(claims), kind="stable")  # a wrong sign shows best in the largest
        runs = [functools.partial(compare, points[i], claims[i]) for i in order]
        return [Comparison(run, 1, fewest=_FEWEST_FOR_A_RISK) for run in runs]

    def risk_gradient(self) -> list[Comparison]:
        exact = self._trusted("risk")

        def compare(theta: np.ndarray, axes: np.ndarray, length: int) -> Outcome:
            claimed = self._env.call(self._truth.risk_gradient, theta)
            if exact or np.shape(claimed) != theta.shape:
                return self._by_differences("risk", self._declared_risk, claimed, theta, axes)
            slope, slack = self._simulated_slope(theta, axes, length)
            misses = abs(axes @ claimed - slope) - slack
            if (misses <= 0).all():
                return Outcome(precise=bool((slack < abs(slope)).any()))
            axis, box = axes[worst := misses.argmax()], self._sampler.polytope
            fault = WrongSlope.along(axis, theta, box, axis @ claimed, slope[worst])
            return Outcome(fault.words("risk_gradient", "the risk", self._env.problem))

        cases = [(self._inside[0], self._diagonal), *((x, self._axes) for x in self._inside)]
        return [
            Comparison(functools.partial(compare, theta, axes), 0 if exact else 2 * len(axes))
            for theta, axes in cases
        ]

    def optimum(self) -> list[Comparison]:
        best, exact = self._truth.optimum, self._trusted("risk")
        assert best is not None
        if not self._allowed(best):
            return _outside(best, "Give one that is")

        def around(shares: Sequence[float], directions: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [
                self._sampler.project(best + share * direction)
                for share in shares
                for direction in directions
            ]

        def compare(rivals: list[np.ndarray], length: int) -> Outcome:
            own = self._risks(best, exact, length)
            leads = [self._range(own - self._risks(x, exact, length), length) for x in rivals]
            rounding = 1e-7 * scale + 1e-12 * abs(own.mean())
            theta, lead = max(zip(rivals, leads, strict=True), key=lambda pair: float(pair[1].low))
            if not lead.low > rounding:
                return Outcome(precise=exact or any(lead.high < 0 for lead in leads))
            over = f", over {length:,} samples"
            return Outcome(
                f"the risk is {own.mean():.6g} at {show(best)}, but {own.mean() - lead.mean:.6g} "
                f"at {show(theta)}{self._largest(theta - best, 'change')}{'' if exact else over}. "
                "Correct `optimum`, or remove it."
            )

        far = [self._sampler.start, *self._inside]
        scale = np.ptp([self._declared_risk(x) for x in (best, *far)]) if exact else 0.0
        # Towards the points inside too: from a vertex, every axis may lead out of the region.
        axes = self._axes[:: math.ceil(len(self._axes) / FEW_AXES) or 1]
        axes = np.vstack([self._wide.exposed, axes]) if self._wide else axes
        directions = [*axes, *-axes, *(self._inside - best)]
        first = [self._sampler.start, *around((0.15, -0.15), [*self._diagonal])]
        if exact:
            groups = [[*first, *far], around((0.002, 0.02, 0.1), directions)]
            tests = [Comparison(functools.partial(compare, rivals)) for rivals in groups]
            if wide := self._wide:
                slope = self._truth.risk_gradient if self._trusted("risk_gradient") else None
                downhill = functools.partial(wide.downhill_from, best, self._declared_risk, slope)
                tests.append(Comparison(lambda _: compare(downhill(), 0)))
            return tests
        others = [*around((0.15,), directions), *self._inside, *around((0.03,), directions)]
        return [
            Comparison(functools.partial(compare, first), 1 + len(first)),
            *(Comparison(functools.partial(compare, [rival]), 1) for rival in others),
        ]

    def feedback_risk(self) -> list[Comparison]:
        """A constant θ is a policy too, so none may beat it. Nothing bounds it from below."""
        claim, exact = self._truth.feedback_risk, self._trusted("risk")
        assert claim is not None

        def compare(theta: np.ndarray, length: int) -> Outcome:
            found = self._range(self._risks(theta, exact, length), length)
            if claim <= found.high + 1e-6 * abs(claim):
                return Outcome(precise=exact or bool(found.margin < abs(claim)))
            return Outcome(
                f"it is {show(claim)}, but holding theta={show(theta)} does better, with "
                f"{show(found.mean)}. Correct `feedback_risk`, or remove it."
            )

        points = [x for x in (self._if_allowed("optimum"), self._sampler.start) if x is not None]
        return [Comparison(functools.partial(compare, x), 0 if exact else 1) for x in points]

    def stable_point(self) -> list[Comparison]:
        point, sampler = self._truth.stable_point, self._sampler
        assert point is not None
        if not self._allowed(point):
            return _outside(point, "Give the one that SGD reaches")
        given = self._loss_gradient if self._trusted("loss_gradient") else None
        gradient = given or self._differences_of_loss
        stride = 1 if given else point.size  # so that the gradients cost about as much as the steps
        if self._wide and not given and point.size > MAX_AXES and not len(sampler.polytope.matrix):
            others = sampler.start, point + self._diagonal[0], self._if_allowed("optimum")
            gradient = self._wide.gradient_in_a_subspace(self._loss_on, point, others)
            stride = 2 * FEW_AXES

        @functools.cache
        def change() -> np.ndarray:
            """Roughly how much the mean gradient differs at another θ, under the same noise."""
            other = max(self._inside, key=lambda theta: abs((theta - point) / sampler.units).sum())
            return abs(self._few_gradients(gradient, other) - self._few_gradients(gradient, point))

        def left_of(mean: np.ndarray) -> np.ndarray:
            """What is left of a gradient once the bounds have held back a small step against it."""
            step = RELATIVE * sampler.units**2 / (abs(mean * sampler.units).max() or 1)
            return (sampler.project(point) - sampler.project(point - step * mean)) / step

        def descends(batches: np.ndarray, length: int) -> bool:
            """Whether the step that half of the batches call for is downhill in the other half.

            That shows an error which is spread over many coordinates, and within the noise of each.
            """
            first, second = np.split(batches, 2)
            step = left_of(first.mean(axis=0)) * sampler.units**2
            slack = RELATIVE * np.linalg.norm(change() * step)
            return bool(self._simulator.range_of(second @ step, length // 2).low > slack)

        def compare(length: int) -> Outcome:
            batches = self._mean_gradients(gradient, point, length, stride)
            found = self._simulator.range_of(batches, length)
            slack, units = found.margin + RELATIVE * change().max(), sampler.units
            if len(sampler.polytope.matrix):  # a face mixes the coordinates' errors
                slack = np.linalg.norm(slack * units) / units
            left, rounding = left_of(found.mean), FINE_STEP * abs(found.mean * units).max() / units
            is_still = (abs(left) <= slack + rounding).all()
            if is_still and not (self._wide and descends(batches, length)):
                return Outcome(precise=bool((slack < np.maximum(change(), abs(found.mean))).any()))
            return Outcome(
                f"the mean gradient of the loss at {show(point)} is {show(found.mean)}"
                f"{self._largest(left, 'entry')}, so retraining would move on. Correct "
                "`stable_point`, or remove it."
            )

        return [Comparison(compare, 3, _GRADIENTS * stride)]

    def _allowed(self, theta: np.ndarray) -> bool:
        return theta.shape == self._sampler.low.shape and bool(self._env.env.chain.allows(theta))

    def _if_allowed(self, name: str) -> np.ndarray | None:
        with contextlib.suppress(Exception):  # its own check shows that
            if (point := getattr(self._truth, name)) is not None and self._allowed(point):
                return point
        return None

    def _largest(self, vector: np.ndarray, what: str) -> str:
        return self._wide.largest(vector, what) if self._wide else ""

    def _declared_risk(self, theta: np.ndarray) -> float:
        return float(self._env.call(self._truth.risk, theta))

    def _risks(self, theta: np.ndarray, exact: bool, length: int) -> np.ndarray:
        """The declared risk, or else the mean loss of each batch."""
        if exact:
            return np.array(self._declared_risk(theta))
        return self._simulator.losses(theta, length)

    def _range(self, risks: np.ndarray, length: int) -> Range:
        return self._simulator.range_of(risks, length) if risks.ndim else Range(risks, risks, risks)

    def _varied_samples(self, theta: np.ndarray, steps: float) -> list[Sample]:
        """The last few, and those with the extreme losses, which may be the only ones with any."""
        chain = self._env.env.chain
        count = max(4, min(steps, _STEPS_TO_SAMPLE, _NUMBERS_TO_KEEP / chain.sample.size))
        self._env.reset(self._simulator.seed)
        losses, rows = self._env.call(hold, self._env.env, theta, int(count))
        last = range(len(rows) - (1 if self._wide else 3), len(rows))
        chosen = dict.fromkeys([*last, losses.argmin(), losses.argmax()])
        return [chain.layout.sample(rows[i]) for i in chosen]

    def _loss_on(self, sample: Sample) -> Callable[[np.ndarray], float]:
        return lambda theta: self._env.call(self._problem_loss, theta, sample)

    def _differences_of_loss(self, theta: np.ndarray, sample: Sample) -> np.ndarray:
        steps, box = FINE_STEP * self._sampler.units, self._sampler.polytope
        return slopes(self._loss_on(sample), theta, steps, box.low, box.high)

    def _few_gradients(self, gradient: Callable[..., ArrayLike], theta: np.ndarray) -> np.ndarray:
        self._env.reset(self._simulator.seed)
        self._env.losses(theta, self._simulator.shortest // 8)
        samples = map(
            self._env.env.chain.layout.sample, self._env.call(hold, self._env.env, theta, 4)[1]
        )
        return np.array([gradient(theta, sample) for sample in samples], dtype=float).mean(axis=0)

    def _mean_gradients(
        self, gradient: Callable[..., ArrayLike], theta: np.ndarray, length: int, stride: int
    ) -> np.ndarray:
        """Of the loss in each batch, over one sample in `stride`."""
        env, chain = self._env, self._env.env.chain
        piece = stride * max(
            1, min(_STEPS_TO_SAMPLE, _NUMBERS_TO_KEEP // chain.sample.size) // stride
        )

        def mean_of(steps: int) -> np.ndarray:
            gradients = [
                env.call(gradient, theta, chain.layout.sample(row))
                for done in range(0, steps, piece)
                for row in env.call(hold, env.env, theta, min(piece, steps - done))[1][::stride]
            ]
            return np.mean(np.array(gradients, dtype=float), axis=0)

        return self._simulator.batches(theta, length, mean_of)

    def _by_differences(
        self,
        source: str,
        function: Callable[[np.ndarray], float],
        claimed: ArrayLike,
        theta: np.ndarray,
        axes: np.ndarray,
    ) -> Outcome:
        name, gradient = f"{source}_gradient", np.asarray(claimed, dtype=float)
        if gradient.shape != theta.shape:
            return Outcome(mismatch(name, theta, f"has the shape {gradient.shape}, and not θ's"))
        if fault := wrong_slope(function, gradient, theta, axes, self._sampler.polytope):
            return Outcome(fault.words(name, f"`{source}`", self._env.problem))
        return Outcome(precise=bool(np.any(axes @ gradient)))

    def _simulated_slope(
        self, theta: np.ndarray, axes: np.ndarray, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        below, above = (
            np.transpose([self._simulator.losses(theta + step * axis, length) for axis in axes])
            for step in (-_COARSE_STEP, _COARSE_STEP)
        )
        found = self._simulator.range_of((above - below) / (2 * _COARSE_STEP), length)
        return found.mean, found.margin + 0.1 * abs(found.mean).max()


def _outside(point: np.ndarray, remedy: str) -> list[Comparison]:
    fault = f"{show(point)} is not a θ within `bounds` and `constraints`. {remedy}."
    return [Comparison(lambda _: Outcome(fault))]
