"""Agents as a user of the first release wrote them. Stored files name these classes."""

from agents.holding import HoldingAgent
from agents.online import OnlineAgent
from agents.schedules import current_scale, step_scale

import agents


class Counting(agents.DFOLambda):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.told = 0

    def tell(self, reward, sample=None):
        self.told += 1
        super().tell(reward * (1 + self.told % 2), sample)


class Climbing(HoldingAgent):
    def __init__(self, space, theta0=None, *, seed=None):
        super().__init__(space, theta0, seed=seed)
        self._state, self._best = "going", 1e9
        self._deploy(self._theta, wait=20, batch=10)

    def _learn(self, losses, samples):
        if self._state == "going" and losses.mean() < self._best:
            self._theta, self._best = self._probe, losses.mean()
        self._deploy(self._theta + self._rng.normal(), wait=20, batch=10)


def _drift(s, loss):
    s.steps += 1
    step = current_scale(s.scale, loss * loss) * loss / s.steps
    s.theta[0] = s.probe[0] = s.theta[0] + step * s.rng.random()


class Drifting(OnlineAgent):
    _update = staticmethod(_drift)

    def __init__(self, space, theta0=None, *, seed=None):
        super().__init__(space, theta0, seed=seed)
        self._begin(steps=0, scale=step_scale("c", None, 0.1, 1.0))
