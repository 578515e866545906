"""The tests of an `exposure`: its form, its Jacobian, and how much of the reaction it misses."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfenv.core.exposure import Exposure
from perfenv.measure.budget import OverBudgetError
from perfenv.measure.checks.behaviour import explain, show
from perfenv.measure.checks.gradients import wrong_slope
from perfenv.measure.checks.simulator import BATCHES, Simulator
from perfenv.measure.level_set import LevelSet
from perfenv.measure.reaction import Reaction, evidence, react, significant
from perfenv.measure.theta_sampler import ThetaSampler

_JACOBIAN_AXES = 32
# So many θs, by turns near θ₀ and anywhere, are each changed in so many ways.
_THETAS, _CHANGES, _REPLICATES = 8, 4, 4
# The changes that seem most to move the samples are tried again, with more and longer replicates.
_SUSPECTS, _MORE_REPLICATES, _LONGER = 2, 24, 3
_FEWEST_CHANGES, _FEWEST_LAGS, _SETTLING_LAGS = 6, 1, 8
# Shares of the reaction that are missed. Less may be what a chain has left of its start.
_LEAST_ROUGH, _TOO_NOISY, _USELESS = 0.0051, 0.5, 0.95
_NOISE_PENALTY = 100
_FREE, _LEVEL = 0, 1  # the two changes in a `Reaction`


class Verdict(NamedTuple):
    words: str
    roughness: float | None = None


class _Share(NamedTuple):
    value: float
    """NaN where no reaction shows. Noise can only raise it."""
    is_sharp: bool
    """Whether the noise is a small part of it."""


class ExposureTests:
    """Those that yield give what to change."""

    def __init__(self, exposure: Exposure, simulator: Simulator) -> None:
        self._given, self._simulator, self._env = exposure, simulator, simulator.env
        self._exposure = functools.partial(self._env.call, exposure)
        self._jacobian = functools.partial(self._env.call, exposure.jacobian)
        self._sampler = sampler = ThetaSampler(self._env.problem)
        self._rng = rng = np.random.default_rng(simulator.seed)
        self._draws = functools.partial(sampler.near, rng), lambda n: sampler.inside(rng, n, 0.95)
        self._thetas = [self._draws[i % 2](1)[0] for i in range(_THETAS)]

    def form(self) -> Iterator[str]:
        sampler = self._sampler
        corners = itertools.islice(sampler.corners(self._rng), 2)  # any more may be slow to find
        for theta in itertools.chain([sampler.start, sampler.centre], self._thetas, corners):
            self._env.budget.spend()
            try:
                seen, again = self._given(theta), self._given(theta)
            except Exception as error:
                yield (
                    f"at theta={show(theta)}, fix this {explain(error).rstrip('.')}. `exposure` is "
                    "called with θ: if it is only a helper, call it `_exposure`."
                )
                return
            if not np.array_equal(seen, again):
                yield (
                    f"at theta={show(theta)} it returned {show(seen)}, and then {show(again)}. It "
                    "must depend on θ alone: draw nothing at random, and keep no memory."
                )
                return

    def jacobian(self) -> Iterator[str]:
        self._jacobian(self._sampler.start)  # where an agent first takes it
        axes, box = self._sampler.axes(self._rng, _JACOBIAN_AXES), self._sampler.polytope
        for theta in self._thetas[:4]:
            if fault := wrong_slope(self._exposure, self._jacobian(theta), theta, axes, box):
                yield fault.words("exposure_jacobian", "`exposure`", self._env.problem)
                return

    def verdict(self, *, trusts_jacobian: bool) -> Verdict:
        """Each change of θ is made twice: freely, and with the exposure then restored."""
        jacobian = self._jacobian if trusts_jacobian else None
        trials: list[tuple[list[np.ndarray], Reaction, bool]] = []
        is_free, follow_up = False, _SUSPECTS * _MORE_REPLICATES
        try:
            for index, theta in enumerate(self._thetas):
                level_set = LevelSet(self._exposure, jacobian, self._sampler, theta)
                if not level_set.dimension:
                    continue
                is_free, targets = True, self._draws[index % 2](_CHANGES)
                for pair in filter(None, map(level_set.towards, targets)):
                    left = _REPLICATES * (_THETAS * _CHANGES - len(trials))
                    reaction = self._react([theta, *pair], _REPLICATES, left + follow_up)
                    trials.append(([theta, *pair], reaction, index % 2 == 0))
        except OverBudgetError:
            if len(trials) < _FEWEST_CHANGES:
                raise
        if not is_free:
            return Verdict(
                "exact locally, as every small change of θ changes it. Distant θs that share an "
                "exposure, as θ and −θ share a square, were not tested",
                0.0,
            )
        if len(trials) < _FEWEST_CHANGES:
            return Verdict("not measured, as too few changes of θ were found that leave it alone")
        words, roughness = self._judge(*map(list, zip(*trials, strict=True)))
        if roughness and (trusts_jacobian or self._given.given_jacobian is None):
            with contextlib.suppress(OverBudgetError):
                words += self._flatness()
        return Verdict(words, roughness)

    def _flatness(self) -> str:
        """Where a number has no slope, the changes that it misses may be only those it rounds."""
        flat = sum(not self._jacobian(theta).any(axis=1).all() for theta in self._thetas)
        return bool(flat) * (
            f". At {flat} of {_THETAS} θs a number of it has no slope, as when it is rounded or "
            "saturates, and `guided` cannot use that number there. If that is the cause, return "
            "it unrounded and unsquashed"
        )

    def _judge(
        self, changes: list[list[np.ndarray]], reactions: list[Reaction], is_near: list[bool]
    ) -> Verdict:
        shifts = np.array([own.shifts for own in reactions])
        tried = f"{len(changes)} changes of θ"
        if not shifts.any():
            return Verdict(f"the population did not react to any of {tried}: nothing to miss")
        if not shifts[:, _LEVEL].any():
            return Verdict(
                f"exact, as far as could be seen: {tried} that left it alone left the samples "
                "alone",
                0.0,
            )
        missed, reacts = (significant(shifts[:, side], self._rng) for side in (_LEVEL, _FREE))
        if not missed.any():
            with contextlib.suppress(OverBudgetError):
                missed = self._follow_up(changes, shifts[:, _LEVEL])
        share, is_sharp = _missed_share(reactions, missed | reacts)
        if missed.any() and share >= _LEAST_ROUGH:
            near, far = (
                _missed_share(list(itertools.compress(reactions, own)), missed | reacts)
                for own in (is_near, np.logical_not(is_near))
            )
            return _rough(_Share(share, is_sharp), near, far)
        if share < _TOO_NOISY:
            return Verdict(
                f"exact, as far as could be seen: {tried} that left it alone left the samples' law "
                f"alone, though the noise could hide a miss of {max(share, 0.01):.0%}",
                0.0,
            )
        return Verdict(f"not measured, as the reaction to {tried} was lost in the samples' noise")

    def _follow_up(self, changes: list[list[np.ndarray]], shifts: np.ndarray) -> np.ndarray:
        """The features that the suspects move under fresh noise."""
        sizes = abs(shifts.mean(axis=1))
        sizes /= np.where(sizes.any(axis=0), sizes.max(axis=0), 1)
        suspects = np.argsort(-(evidence(shifts) * sizes).sum(axis=1))[:_SUSPECTS]
        again = [
            self._react(changes[i], _MORE_REPLICATES, left * _MORE_REPLICATES, _LONGER)
            for i, left in zip(suspects, range(_SUSPECTS, 0, -1), strict=True)
        ]
        return significant(np.array([own.shifts[_LEVEL] for own in again]), self._rng)

    def _react(
        self, thetas: list[np.ndarray], replicates: int, sharing: float, longer: int = 1
    ) -> Reaction:
        """The time that is left must do for `sharing` replicates."""
        simulator = self._simulator
        lag = simulator.shortest // BATCHES
        full = simulator.full_length() / (_THETAS * _CHANGES * _REPLICATES)
        wanted = longer * max(full, 2 * _SETTLING_LAGS * lag / self._env.shortening)
        affordable = simulator.affordable(len(thetas) * sharing)
        steps = int(max(min(wanted, affordable), _FEWEST_LAGS * lag, 2))
        settling = min(steps // 2, max(steps // 4, _SETTLING_LAGS * lag))
        seeds = self._rng.integers(2**32, size=replicates).tolist()
        return react(self._env, thetas, settling, steps - settling, seeds)


def _missed_share(reactions: list[Reaction], features: np.ndarray) -> _Share:
    """The root mean square of the reaction with the exposure restored, over that without.

    Each feature counts in units of its spread, and less if its shifts are noisy.
    """
    if not reactions:
        return _Share(math.nan, is_sharp=False)
    shifts = np.array([own.shifts[..., features] for own in reactions])
    squares, noise = (x.mean(axis=0) for x in (shifts.mean(axis=2) ** 2, shifts.var(2, ddof=1)))
    variances = np.mean([own.scales[features] ** 2 for own in reactions], axis=0)
    variances += _NOISE_PENALTY * noise.mean(axis=0)
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    whole, missed = squares @ weights
    is_sharp = noise[_LEVEL] @ weights / _REPLICATES < missed / 3
    # A correction may undo some of the reaction, and yet cause as much of its own.
    lasting = shifts.mean(axis=2).prod(axis=1).mean(axis=0) @ weights
    missed = min(missed, max(lasting, whole / 2), whole)
    return _Share(math.sqrt(missed / whole) if whole else math.nan, bool(is_sharp))


def _rough(overall: _Share, near: _Share, far: _Share) -> Verdict:
    share, detail = overall.value, ""
    if near.is_sharp and far.is_sharp and abs(far.value - near.value) > 0.2:
        share = (near.value + far.value) / 2  # or the larger changes would decide
        detail = f" ({near.value:.0%} near theta0, and {far.value:.0%} further away)"
    elif not overall.is_sharp:
        detail = " at most, and perhaps far less, as the samples are noisy"
    elif share >= _USELESS:
        return Verdict(
            "rough, and of no use: it sees nothing of the population's reaction, or next to "
            "nothing. Return what of θ the population reacts to",
            share,
        )
    return Verdict(
        f"rough: it misses about {share:.0%} of the population's reaction to a change of "
        f"θ{detail}. That is allowed, but `guided` learns only the rest",
        share,
    )
