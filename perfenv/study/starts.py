"""The risk of a study's start, from which the overall scores count."""

import math

import gymnasium as gym

from agents.base.hints import start_of
from perfenv.envs.feedback import Feedback
from perfenv.measure.simulation import Estimate
from perfenv.study.plan import Plan
from perfenv.study.scoring import Scorer, model_risk
from perfenv.study.variants import EnvVariant


def measure_start(variant: EnvVariant, plan: Plan) -> list[Estimate]:
    """Its risk in each phase that the runs reach. NaN where it has none."""
    reached = [phase for at, phase in variant.phases if at < plan.samples]
    budget = math.ceil(plan.scoring_budget(variant) / len(reached))
    try:
        with variant.opened(seed=0) as env:
            if not isinstance(env.action_space, gym.spaces.Box):
                return [_risk_of_first_policy(variant, env, plan.seed, budget)]
            theta = start_of(env)
        return [model_risk(phase, theta, plan.seed, budget) for phase in reached]
    except (Exception, SystemExit):  # for the runs to report
        return [Estimate(math.nan, math.nan)] * len(reached)


def _risk_of_first_policy(variant: EnvVariant, env: gym.Env, seed: int, budget: int) -> Estimate:
    """Discrete actions have no θ₀, so the start is the policy that a feedback agent begins with."""
    policies = Feedback(env)
    with Scorer(variant, [1], seed % 2**32, budget) as scorer:
        return scorer.simulate(0, start_of(policies), env, fork=policies.fork).loss
