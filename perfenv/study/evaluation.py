"""`evaluate`: a study's scoring of one recommendation, on copies of the user's env."""

import contextlib
import copy
import dataclasses
import functools
import math
import re
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym
import numpy as np

from perfenv.core.arguments import brief, seed_number, whole_number
from perfenv.core.contracts import EpisodicLearner, Learner, theta_of
from perfenv.core.episodes import Objective, objective_named
from perfenv.core.generators import global_generators
from perfenv.core.vector_envs import AnyEnv, vector_of
from perfenv.core.wrappers import CHECKERS, has_layer, layers, time_limits
from perfenv.envs.copies import Copier
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.feedback import Feedback, FeedbackPolicy
from perfenv.envs.feedback.env import acted_on
from perfenv.envs.normalising import Normalising
from perfenv.envs.policy import Policy
from perfenv.envs.stepping import bare_chain
from perfenv.envs.wrappers import Episodes, PolicyWrapper
from perfenv.measure.long_run import LongRun
from perfenv.measure.rollout import UNFORESEEN_TERMINATION, Predictor
from perfenv.measure.simulation import interval
from perfenv.study.agent_specs.sb3 import Algorithm
from perfenv.study.agent_specs.sb3.trained_spec import AsTrained, TrainedSpec
from perfenv.study.agent_specs.sb3.training import isolated
from perfenv.study.allowance import MAX_SCORE_SAMPLES, require_affordable
from perfenv.study.endings import with_objective
from perfenv.study.scoring import Scorer, Wrap
from perfenv.study.variants import EnvVariant

if TYPE_CHECKING:
    from perfenv.envs.normalising import Statistics

Actor = np.ndarray | Predictor

# A loss that does not vary in fewer samples may only be waiting for a rare event.
_SAMPLES_TO_TRUST_A_CONSTANT = 10_000
# The trial for terminations is that of a study of this length, so no budget changes what is scored.
_SAMPLES_FOR_THE_TRIAL = 100_000
# By name, as importing Stable-Baselines3 takes seconds.
_BOOKKEEPING = (
    "RecordEpisodeStatistics",
    "RecordVideo",
    "Monitor",
    *(c.__name__ for c in CHECKERS),
)
_VECTOR_BOOKKEEPING = ("RecordEpisodeStatistics", "DictInfoToList", "VecMonitor", "VecCheckNan")
_GIVE_ONE = "give `evaluate` one env, as from gym.make, with the wrappers that should count"


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The risk of a recommendation, as `evaluate` simulated it.

    Attributes:
        risk: The long-run mean loss of a step, or under the objective "return" minus the mean
            return of an episode.
        interval: (low, high), a 95% range for the risk.
        metrics: The mean of each of the problem's metrics. NaN for one that had not settled.
        objective: What was scored: "step" or "return".
        samples: How many the score took, with its burn-in.
    """

    risk: float
    interval: tuple[float, float]
    metrics: dict[str, float]
    objective: Objective
    samples: int


def evaluate(
    agent: object,
    env: AnyEnv,
    samples: float = 1e5,
    seed: int = 0,
    *,
    objective: Objective | None = None,
    statistics: "Statistics | None" = None,
    wrapper: Wrap | None = None,
) -> Evaluation:
    """Estimate the risk of a recommendation by simulation, as a study scores it.

    It steps copies of the env, so neither the env nor the agent changes. It waits for the chain to
    settle, and never reads a problem's own `risk`.

    Args:
        agent: An agent, whose `theta` is scored; a θ; or a policy with Stable-Baselines3's
            `predict`, such as a trained model, a `Policy` or a `FeedbackPolicy`.
        env: Any Gymnasium env, with its wrappers. Of a vector env, one copy is taken.
        samples: The budget, up to 10^8. A chain that needs more to settle gets more.
        seed: Of the simulation.
        objective: What to score: the "return" of an episode, or the reward of a "step". By default
            what the agent has sought, or else the return where episodes terminate.
        statistics: For an SB3 model, the `VecNormalize` that it was trained under or its file, or
            False if there was none. By default those of `env`, or else the model's own.
        wrapper: For an SB3 model, a function from `env` to the env that it was trained on. The
            reward that counts is still that of `env`.

    Returns:
        The risk, its 95% range, and the metrics.

    Raises:
        TypeError: If `agent` or `env` is none of those, or the env cannot be copied.
        ValueError: If the agent does not fit the env, or the loss does not settle within 16 times
            the budget or 10^6 steps, whichever is more (1.6×10^7 where it runs compiled).
    """
    budget = whole_number("samples", samples, maximum=MAX_SCORE_SAMPLES)
    seed = int(np.random.SeedSequence(seed_number(seed)).generate_state(1)[0])
    objective = objective_named(objective)
    if isinstance(agent, type):
        raise TypeError(f"agent must be an object, and not the class {agent.__name__}")
    if any(cls.__module__ == "stable_baselines3.common.policies" for cls in type(agent).__mro__):
        raise TypeError("an SB3 network does not know its units: give the model, not its `policy`")
    is_trained = isinstance(agent, Policy | Algorithm) and not isinstance(agent, Learner)
    if not is_trained and (statistics is not None or wrapper is not None):
        raise ValueError("`statistics` and `wrapper` are only for an SB3 model or a `Policy`")
    if objective is None and isinstance(agent, EpisodicLearner):
        objective = agent.objective
    with global_generators(seed), contextlib.ExitStack() as stack:
        env, vec_normalize = _one_env(env, stack, is_trained)
        actor: Actor
        if is_trained:
            stack.enter_context(isolated())
            actor, env = _trained(agent, env, budget, vec_normalize, statistics, wrapper)
        elif isinstance(agent, FeedbackPolicy):
            actor, env = cast(Predictor, copy.deepcopy(agent)), _within_feedback(env)
        elif hasattr(agent, "predict") and not isinstance(agent, Learner):
            actor = cast(Predictor, agent)
        else:
            actor = _fitted(_recommendation(agent), env.action_space)
        score, scored = _score(actor, env, budget, seed, objective, wrapper)
        is_constant = score.loss.error <= np.spacing(abs(score.loss.value)) * score.steps
        if is_constant and budget < _SAMPLES_TO_TRUST_A_CONSTANT:
            budget = _SAMPLES_TO_TRUST_A_CONSTANT
            score, scored = _score(actor, env, budget, seed, objective, wrapper)
    risk = score.loss.value
    ends = interval(score.loss, score.skewness) if math.isfinite(risk) else (risk, risk)
    return Evaluation(risk, ends, score.metrics, scored, score.steps)


def _score(
    actor: Actor,
    env: gym.Env,
    budget: int,
    seed: int,
    objective: Objective | None,
    wrapper: Wrap | None,
) -> tuple[LongRun, Objective]:
    own, options = env, dict[str, Any]()
    if isinstance(env, Feedback) and wrapper is None:
        own, options["fork"] = env.env, env.fork
    is_model = isinstance(actor, np.ndarray) and own is env
    variant = with_objective(
        _variant(own), objective, budget if objective else _SAMPLES_FOR_THE_TRIAL
    )
    if wrapper is not None:
        options["wrap"] = functools.partial(AsTrained, wrapper=wrapper, objective=variant.objective)
    variant.measuring_samples = budget
    require_affordable(variant, "model" if isinstance(actor, np.ndarray) else "policy", budget)
    ours = bare if isinstance(bare := acted_on(env).unwrapped, PerformativeEnv) else None
    serves = own if ours and ours.has_reset and not is_model else None
    try:
        with Scorer(variant, [1], seed, budget) as scorer:
            metrics = bool(ours and ours.chain.metrics)
            score = scorer.simulate(0, actor, serves, metrics=metrics, **options)
    except ValueError as error:
        if error.args != (UNFORESEEN_TERMINATION,):
            raise
        return _score(actor, env, budget, seed, "return", wrapper)  # only a good θ may reach a goal
    if math.isnan(score.loss.value):
        cause = score.withheld.replace("score_samples", "samples") or "the env gave a reward of NaN"
        raise ValueError(f"no risk can be given: {cause}")
    return score, variant.objective


def _variant(env: gym.Env) -> EnvVariant:
    """The env as it stands: with the fields in force, and none of the changes to come."""
    while type(env).__module__ == "stable_baselines3.common.monitor":  # its file cannot be copied
        env = cast(gym.Wrapper, env).env
    bare = acted_on(env).unwrapped
    if isinstance(bare, PerformativeEnv) and bare_chain(env) is bare.chain:
        make = functools.partial(PerformativeEnv, bare.problem)
        return EnvVariant("this env", "", {}, make, bare.problem, {})
    if isinstance(bare, PerformativeEnv) and bare.changes:
        raise ValueError(
            "this env has changes, and its wrappers would replay them: give env.unwrapped, or the "
            "wrappers round perfenv.PerformativeEnv(env.unwrapped.problem)"
        )
    return EnvVariant("this env", "", {}, functools.partial(_unseen, Copier(env)), None, {})


def _unseen(copier: Copier) -> gym.Env:
    """A copy that opens no window, and writes over none of the user's videos."""
    for layer in layers(acted_on(env := copier())):
        if isinstance(layer, gym.wrappers.RecordVideo):
            vars(layer).update(
                episode_trigger=None, step_trigger=None, recording=False, recorded_frames=[]
            )
        elif vars(layer).get("render_mode") == "human":
            layer.render_mode = None
    return env


def _one_env(env: AnyEnv, stack: contextlib.ExitStack, is_trained: bool) -> tuple[gym.Env, Any]:
    """`env`, or its first copy if that can stand for the whole; and any `VecNormalize` round it."""
    if (vector := vector_of(env)) is None:
        return env, None
    *wrappers, bare = vector.layers
    altering = [own for own in wrappers if type(own).__name__ not in _VECTOR_BOOKKEEPING]
    normalises = is_trained and altering and type(altering[0]).__name__ == "VecNormalize"
    vec_normalize = altering.pop(0) if normalises else None
    if altering:
        raise ValueError(f"one copy would lack {type(altering[0]).__name__}: {_GIVE_ONE}")
    copies = vector.members
    if isinstance(bare, gym.vector.AsyncVectorEnv) and not any(vector.values_of("changes")):
        copies = [stack.enter_context(make()) for make in bare.env_fns]
    if not copies:
        raise ValueError(f"the copies in this {type(bare).__name__} are out of reach: {_GIVE_ONE}")
    if len(set(map(_description, copies))) > 1:
        raise ValueError(f"the copies of this vector env differ: {_GIVE_ONE}")
    return copies[0], vec_normalize


def _description(env: gym.Env) -> str:
    """Its wrappers, time limits, arguments and problem, without the addresses of objects."""
    limits = time_limits(env)
    limits += [x.episode_length for x in layers(env) if isinstance(x, Episodes)]
    parts = str(env), limits, env.spec and env.spec.kwargs, getattr(env.unwrapped, "problem", None)
    return re.sub("0x[0-9a-fA-F]+", "", repr(parts))


def _within_feedback(env: gym.Env) -> gym.Env:
    """The env that a `FeedbackPolicy` acts on."""
    if not isinstance(env.unwrapped, Feedback):
        return env
    *wrappers, _ = layers(env)
    if altering := [own for own in wrappers if type(own).__name__ not in _BOOKKEEPING]:
        raise ValueError(
            f"a FeedbackPolicy acts within Feedback, so {type(altering[0]).__name__} round that "
            "would not count: give the policy's parameters, or put the wrapper round the inner env"
        )
    return _within_feedback(env.unwrapped.env)


def _trained(
    model: Any,
    env: gym.Env,
    budget: int,
    vec_normalize: Any,
    statistics: "Statistics | None",
    wrapper: Wrap | None,
) -> tuple[Predictor, gym.Env]:
    """The model in the env's units, and the env within any `PolicyWrapper`, whose loss is true."""
    if vec_normalize is not None:
        if statistics is not None and Normalising.of(statistics) != Normalising.of(vec_normalize):
            raise ValueError("`statistics` are not those of the env's VecNormalize: give only one")
        statistics = vec_normalize
    given = {"statistics": statistics, "wrapper": wrapper}
    spec = TrainedSpec.of("the model", model, {k: v for k, v in given.items() if v is not None})
    if spec.maker.scaling is not None:
        if vec_normalize is not None and not has_layer(env, PolicyWrapper):
            raise ValueError(
                f"this VecNormalize is not round the model's PolicyWrapper: {_GIVE_ONE}"
            )
        env = next((x.env for x in layers(env) if isinstance(x, PolicyWrapper)), env)
    spec.check(variant := _variant(env), budget)
    if wrapper is None:
        return spec._policy(env), env
    with variant.opened(seed=0) as twin:
        return spec._policy(wrapper(twin)), env


def _recommendation(agent: object) -> object:
    theta = theta_of(agent)
    if theta is None and isinstance(agent, Learner):  # `ask` may draw, so it is put to a copy
        return copy.deepcopy(agent).ask()
    return agent if theta is None else theta


def _fitted(value: Any, space: gym.Space) -> np.ndarray:
    """θ as an action. It may also be given flat."""
    try:
        theta = np.asarray(value, dtype=float).copy()
    except (TypeError, ValueError):
        raise TypeError(
            f"agent must be an agent, a θ, or a policy with `predict`; got {value!r:.200}"
        ) from None
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(
            f"a θ needs a Box of actions, and this env has {space}: give a policy, or the "
            "perfenv.Feedback env that the agent learnt on"
        )
    if theta.shape != space.shape and (theta.ndim > 1 or theta.size != space.low.size):
        raise ValueError(f"θ must have the shape of an action, {space.shape}, got {theta.shape}")
    theta = theta.astype(space.dtype).reshape(space.shape)
    if not (np.isfinite(theta) & (space.low <= theta) & (theta <= space.high)).all():
        raise ValueError(f"θ must be finite and lie in {brief(space)}, got {brief(value)}")
    return theta
