"""A run's scores at its checkpoints."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, runtime_checkable

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import reward_number
from perfenv.core.deployments import Deployments
from perfenv.core.episodes import LossPaid
from perfenv.core.generators import global_generators
from perfenv.envs.feedback import Feedback
from perfenv.envs.wrappers import Step
from perfenv.measure.long_run import UNSCORED, LongRun
from perfenv.measure.rollout import UNFORESEEN_TERMINATION, Predictor
from perfenv.measure.simulation import Estimate
from perfenv.study.former_names import accepts_former_names
from perfenv.study.scores import SCORES, Checkpoint
from perfenv.study.scoring import Scorer, Wrap
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from stable_baselines3.common.policies import BasePolicy

COLUMNS = tuple(score.column for score in SCORES if score.measure)
# Those that `model_risk` spends, without and with care.
_RISK_SAMPLES = (2_000, 50_000)


@runtime_checkable
class Deployable(Predictor, Protocol):
    """A network, with the maps to and from its units."""

    @property
    def network(self) -> "BasePolicy": ...


class Meter(gym.Wrapper):
    """Counts at the env itself what a policy spends."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.samples = 0
        self.paid = LossPaid()
        self.has_terminated = False
        self.last: tuple[SupportsFloat, dict[str, Any]] = 0.0, {}
        """The latest reward and `info`, before any wrapper alters them."""
        self._deployments = Deployments()

    @property
    def deployments(self) -> int:
        return self._deployments.count

    def step(self, action: np.ndarray) -> Step:
        outcome = self.env.step(action)
        self.samples += 1
        self.paid.total -= reward_number(outcome[1])
        if outcome[2] or outcome[3]:
            self.paid.end_episode()
            self.has_terminated |= bool(outcome[2])
        self.last = outcome[1], dict(outcome[4])
        self._deployments.add(action)
        return outcome


@accepts_former_names
class Recorder:
    """Fills one row of `columns` at each of `marks`.

    With `final_only`, it scores just the last. `budget` is for scoring by simulation, and 0 turns
    all scoring off.
    """

    def __init__(
        self,
        variant: EnvVariant,
        marks: list[int],
        seed: int,
        final_only: bool,
        budget: int | None = None,
    ) -> None:
        self.columns: dict[str, list[float]] = {name: [] for name in COLUMNS}
        self.thetas: list[np.ndarray] = []
        self.stalled = ""
        """Why the agent never left its start, if it did not."""
        self.unscored = ""
        """Why the last checkpoint has no risk, if it has none."""
        self.seconds = 0.0
        """Of CPU, spent on scoring."""
        self.variant, self._marks = variant, marks
        self._first_scored = len(marks) if budget == 0 else (len(marks) - 1) * final_only
        self._scorer = Scorer(variant, marks, seed, budget)
        self._metrics: list[dict[str, float]] = []
        self._scored: tuple[bytes, EnvVariant | None, LongRun] = b"", None, UNSCORED

    @property
    def theta(self) -> np.ndarray | None:
        return self.thetas[-1] if self.thetas else None

    @property
    def metrics(self) -> dict[str, list[float]]:
        names = dict.fromkeys(name for row in self._metrics for name in row)
        return {name: [row.get(name, math.nan) for row in self._metrics] for name in names}

    def close(self) -> None:
        self._scorer.close()

    def model(self, theta: np.ndarray, mean_loss: float, deployments: int) -> None:
        _require_finite(theta)
        scores = self._score(theta.tobytes(), lambda index: self._scorer.model(index, theta))
        self._add(scores, theta, mean_loss, deployments)
        self.thetas.append(theta)

    def feedback(
        self, env: Feedback, parameters: np.ndarray, mean_loss: float, deployments: int
    ) -> None:
        _require_finite(parameters)
        scores = self._score(
            parameters.tobytes(), lambda index: self._scorer.feedback(index, parameters, env)
        )
        self._add(scores, None, mean_loss, deployments)

    def policy_if_due(
        self, policy: "Deployable | BasePolicy", meter: Meter, wrap: Wrap | None = None
    ) -> None:
        """`wrap` puts round an env whatever stands between the policy and `meter`."""
        if meter.samples != self._marks[len(self._metrics)]:
            return

        self.note_termination(meter.has_terminated)
        network = policy.network if isinstance(policy, Deployable) else policy
        scores = self._score(
            network.parameters_to_vector().tobytes(),
            lambda index: self._scorer.policy(index, policy, meter, wrap),
        )
        paid = meter.paid.mean(self.variant.objective, meter.samples)
        self._add(scores, None, paid, meter.deployments)

    def note_termination(self, terminated: bool) -> None:
        if terminated and self.variant.known_objective is None:
            raise ValueError(UNFORESEEN_TERMINATION)

    def _score(self, identity: bytes, score: Callable[[int], LongRun]) -> LongRun:
        """An unchanged recommendation keeps its score, but for the last, which gets more care."""
        index, started = len(self._metrics), time.process_time()
        if index < self._first_scored:
            return UNSCORED
        phase, (known, known_phase, scores) = self.variant.at(self._marks[index]), self._scored
        last = index == len(self._marks) - 1
        if last or identity != known or phase is not known_phase:
            scores = score(index)
        missing = scores is UNSCORED or bool(scores.withheld)
        self._scored = identity, None if missing else phase, scores
        self.seconds += time.process_time() - started
        if not (missing or scores.loss.value > -math.inf):
            raise ArithmeticError(f"the risk of the recommendation is {scores.loss.value}")
        if last:
            self.unscored = scores.withheld
            self._withdraw_earlier(math.inf if missing else scores.early_bias)
        return scores

    def _withdraw_earlier(self, bias: float) -> None:
        """Their short windows cannot show a slow drift, which the last score has measured."""
        for index, error in enumerate(self.columns["risk_se"]):
            if bias > error:
                self.columns["risk"][index] = self.columns["risk_se"][index] = math.nan
                self._metrics[index] = {}

    def _add(
        self, scores: LongRun, theta: np.ndarray | None, mean_loss: float, deployments: int
    ) -> None:
        truth = self.variant.at(self._marks[len(self._metrics)]).truth
        scored = theta if math.isfinite(scores.loss.value) else None
        point = Checkpoint(truth, scored, scores.loss, mean_loss, deployments)
        row = {score.column: float(score.measure(point)) for score in SCORES if score.measure}
        for name, value in row.items():
            self.columns[name].append(value)
        self._metrics.append(scores.metrics)


def _require_finite(theta: np.ndarray) -> None:
    if not np.isfinite(theta).all():
        raise ArithmeticError(f"the recommendation is not finite: {theta}")


@accepts_former_names
def model_risk(
    variant: EnvVariant, theta: np.ndarray, seed: int, careful: bool, budget: int | None = None
) -> Estimate:
    """Exact where the problem has `risk`, and otherwise estimated."""
    seed %= 2**32
    if (risk := variant.truth.risk) is not None:
        with global_generators(seed):
            return Estimate(float(risk(theta)), 0.0)
    with contextlib.closing(Scorer(variant, [1], seed, budget or _RISK_SAMPLES[careful])) as scorer:
        return scorer.model(0, theta).loss
