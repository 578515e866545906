"""One learner on N copies of an env."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

import agents
import perfenv
from perfenv.core.errors import UnsuitableError

FOUR = [agents.DFOLambda, agents.DFOPlus, agents.SPSA, agents.CMA]
MODES = list(AutoresetMode)
PRICING = "perfenv/Pricing-v0"
each_agent = pytest.mark.parametrize("cls", FOUR)


class Bowl(gym.Env):
    """Its rewards are exact in float32, and far from the 0 of a step that only resets."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, level=-100.0):
        self.action_space, self.level = gym.spaces.Box(-1, 1, (2,), np.float64), level
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(np.array(action))
        reward = self.level - ((action - 0.4) ** 2).sum() + 0.1 * self.np_random.normal()
        return np.zeros(1, np.float32), float(np.float32(reward)), False, False, {}


class Churn(gym.Env):
    """A step pays the price p, and is the last with probability 0.2 + 0.03p².

    The return is p/(0.2 + 0.03p²), which is highest at 2.58. A step pays most at 10.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self):
        self.action_space, self.episodes = gym.spaces.Box(1, 5, (1,), np.float64), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.episodes[-1].append(price := float(np.float32(action[0])))
        ends = self.np_random.random() < 0.2 + 0.03 * price**2
        return np.zeros(1, np.float32), price, ends, False, {}


def limited(steps=7):
    return gym.wrappers.TimeLimit(Bowl(), steps)


def vector(make, count, kind):
    if kind == "sb3":
        return DummyVecEnv([make] * count)
    return SyncVectorEnv([make] * count, autoreset_mode=kind)


def excess(theta):
    return perfenv.problems.Pricing().risk(theta) + 62.5


def test_sixteen_copies_learn_pricing_in_a_thousand_steps():
    envs = gym.make_vec(PRICING, 16)
    results = [
        perfenv.run(agents.DFOPlus.for_env(envs, seed=seed), envs, 16_000, seed=seed)
        for seed in range(5)
    ]
    assert np.median([excess(result.theta) for result in results]) < 1
    assert (results[0].samples[-1], results[0].theta.shape) == (16_000, (5,))


@each_agent
def test_both_engines_and_a_loop_by_hand_agree(cls):
    envs = gym.make_vec(PRICING, 5)
    agent, total = cls.for_env(envs, seed=1), 0.0
    envs.reset(seed=2)
    for _ in range(400):
        thetas = agent.ask()
        assert envs.action_space.contains(thetas)
        samples, rewards, terminated, truncated, _ = envs.step(thetas)
        agent.tell(rewards, samples, terminated, truncated)
        total -= rewards.sum()
    assert agent.samples == 2000
    results = []
    for engine in ("step", "compiled"):
        other = cls.for_env(envs, seed=1)
        results.append(perfenv.run(other, envs, 2004, seed=2, engine=engine))
        assert np.array_equal(other.ask(), agent.ask())
        assert (results[-1].samples[-1], results[-1].mean_loss[-1]) == (2000, total / 2000)
    for name in ("thetas", "mean_loss", "deployments"):
        assert np.array_equal(*(getattr(result, name) for result in results))


@each_agent
@pytest.mark.parametrize("engine", ["step", "compiled"])
def test_one_copy_of_a_chain_is_the_plain_env(cls, engine):
    results = [
        perfenv.run(cls.for_env(env, seed=3), env, 1500, seed=4, engine=engine)
        for env in (gym.make(PRICING), gym.make_vec(PRICING, 1))
    ]
    for name in ("samples", "thetas", "mean_loss", "deployments"):
        assert np.array_equal(*(getattr(result, name) for result in results))


@each_agent
@pytest.mark.parametrize("make", [limited, Churn])
def test_one_copy_with_endings_is_the_plain_env_in_every_mode(cls, make):
    plain = cls.for_env(env := make(), seed=0)
    expected = perfenv.run(plain, env, 500, seed=1)
    for kind in [*MODES, "sb3"]:
        agent = cls.for_env(envs := vector(make, 1, kind), seed=0)
        result = perfenv.run(agent, envs, 500, seed=1)
        assert agent.samples == plain.samples
        assert np.array_equal(agent.ask(), [plain.ask()])
        np.testing.assert_equal(vars(result), vars(expected))


@each_agent
def test_time_limits_give_the_same_numbers_in_every_mode(cls):
    results = []
    for kind in [*MODES, "sb3"]:
        envs = vector(limited, 4, kind)
        results.append(perfenv.run(cls.for_env(envs, seed=0, mixing_rate=1), envs, 800, seed=1))
        assert sum(len(env.unwrapped.actions) for env in envs.envs) == 800
        np.testing.assert_equal(vars(results[-1]), vars(results[0]))
    assert (results[0].objective, results[0].mean_loss[-1] > 100) == ("step", True)


@pytest.mark.parametrize("kind", [AutoresetMode.NEXT_STEP, "sb3"])
@pytest.mark.parametrize("make", [limited, Churn])
def test_a_loop_may_leave_out_the_endings_or_give_sb3s(kind, make):
    asked = []
    for given in (4, 3, 2):
        agent = agents.SPSA.for_env(envs := vector(make, 4, kind), seed=0, wait=1, batch=2)
        envs.seed(1) and envs.reset() if kind == "sb3" else envs.reset(seed=1)
        for _ in range(150):
            samples, rewards, *rest = envs.step(agent.ask())
            agent.tell(*(rewards, samples, *rest)[:given])
        asked.append(agent.ask())
        assert agent.objective == (None if make is limited else "return")
    np.testing.assert_equal(asked[1:], [asked[0]] * 2)


def test_a_new_agent_knows_which_copies_are_about_to_reset():
    envs = vector(limited, 4, AutoresetMode.NEXT_STEP)
    perfenv.run(agents.SPSA.for_env(envs, seed=0), envs, 28, seed=0)  # ends on the time limit
    result = perfenv.run(agents.CMA.for_env(envs, seed=0), envs, 28)
    assert sum(len(env.unwrapped.actions) for env in envs.envs) == 56
    assert result.mean_loss.min() > 99


@pytest.mark.parametrize("mask", [None, [True, False, True]])
def test_a_loop_that_resets_the_copies_itself_loses_no_sample(mask):
    agent = agents.SPSA.for_env(envs := vector(limited, 3, AutoresetMode.NEXT_STEP), seed=0)
    envs.reset(seed=0)
    for _ in range(30):
        samples, rewards, terminated, truncated, _ = envs.step(agent.ask())
        if truncated[0]:
            envs.reset(options=mask and {"reset_mask": np.array(mask)})
        agent.ask()
        agent.tell(rewards, samples, terminated, truncated)
    assert agent.samples == sum(len(env.unwrapped.actions) for env in envs.envs) > 80


@pytest.mark.parametrize("kind", [*MODES, "sb3"])
def test_where_episodes_terminate_each_has_one_theta_and_the_return_is_sought(kind):
    envs = vector(Churn, 8, kind)
    agent = agents.DFOPlus.for_env(envs, seed=0, theta0=[4.5])
    result = perfenv.run(agent, envs, 16_000, seed=0)
    episodes = [episode for env in envs.envs for episode in env.episodes[1:]]
    assert all(len(set(episode)) <= 1 for episode in episodes)
    price = result.theta[0]
    assert price / (0.2 + 0.03 * price**2) > 6.2  # 5.57 at the start, and at best 6.45
    returns = [sum(episode) for env in envs.envs for episode in env.episodes[:-1]]
    assert result.objective == "return"
    assert result.mean_loss[-1] == pytest.approx(-np.mean(returns), rel=1e-3)
    assert 16_000 - 8 < result.samples[-1] == sum(sum(map(len, e.episodes)) for e in envs.envs)


@pytest.mark.parametrize("count", [2, 3, 24])
@pytest.mark.parametrize(
    "make",
    [
        *FOUR[1:],
        *(functools.partial(cls.for_env, robust=False) for cls in FOUR[2:]),
        functools.partial(agents.DFOLambda.for_env, gain=0.1),
    ],
)
def test_any_number_of_copies_learns(make, count):
    envs = gym.make_vec("perfenv/GaussianMean-v0", count)
    problem, agent = envs.problem, getattr(make, "for_env", make)(envs, seed=0)
    left, start = (
        problem.risk(theta) - problem.risk(problem.optimum)
        for theta in (perfenv.run(agent, envs, 30_000, seed=0).theta, np.array(problem.theta0))
    )
    assert left < 0.02 * start


def test_many_copies_do_not_step_over_the_optimum():
    envs = gym.make_vec("perfenv/Quartic-v0", 128)  # its other well is at −2
    result = perfenv.run(agents.DFOPlus.for_env(envs, seed=0), envs, 128 * 400, seed=0)
    assert result.theta == pytest.approx([4], abs=0.3)


@each_agent
def test_probes_differ_and_keep_to_constraints(cls):
    envs = gym.make_vec("perfenv/Recommender-v0", 6)
    agent = cls.for_env(envs, seed=0)
    perfenv.run(agent, envs, 3000, seed=0)  # the env refuses a θ off its simplex
    assert len(np.unique(agent.ask(), axis=0)) >= 4
    np.testing.assert_allclose(agent.ask().sum(axis=1), 1)


def test_copies_whose_losses_have_other_levels_do_not_block_the_recommendation():
    levels = [0.0, 0.0, 0.0, 0.0, -1.0, 1.0]
    envs = SyncVectorEnv([functools.partial(Bowl, level) for level in levels])
    agent = agents.SPSA.for_env(envs, seed=0, theta0=[-0.8, -0.8], wait=0, batch=2)
    assert np.linalg.norm(perfenv.run(agent, envs, 9000, seed=0).theta - 0.4) < 0.4


@each_agent
@pytest.mark.parametrize("make", [limited, Churn])
def test_a_saved_agent_resumes_exactly_in_mid_round(cls, make, tmp_path):
    envs = vector(make, 4, AutoresetMode.NEXT_STEP)
    agent = cls.for_env(envs, seed=0, mixing_rate=1)
    perfenv.run(agent, envs, 28 * 9, seed=0)
    agent.save(tmp_path / "agent.npz")
    twin = copy.deepcopy(envs)
    loaded = agents.load(tmp_path / "agent.npz", twin)
    for learner, env in ((agent, envs), (loaded, twin)):
        perfenv.run(learner, env, 600)
    assert loaded.samples == agent.samples
    assert np.array_equal(loaded.ask(), agent.ask())


@pytest.mark.parametrize("cls", FOUR[1:])
def test_an_agent_goes_on_with_another_number_of_copies(cls):
    agent = cls.for_env(env := gym.make(PRICING), seed=0)
    for where in (env, gym.make_vec(PRICING, 8), gym.make_vec(PRICING, 3), env):
        perfenv.run(agent, where, 6000, seed=0)
        assert agent.ask().shape == where.action_space.shape
    assert (agent.samples, excess(agent.theta) < 5) == (24_000, True)


@pytest.mark.parametrize(
    "kind", [AsyncVectorEnv, functools.partial(SubprocVecEnv, start_method="fork")]
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_copies_in_other_processes_give_their_start_constraints_and_slowest_rate(kind):
    makers = [
        functools.partial(gym.make, "perfenv/Recommender-v0", mixing_rate=rate)
        for rate in (0.5, 0.2)
    ]
    results, here, away = [], SyncVectorEnv(makers), kind(makers)
    for envs, given in ((here, {"mixing_rate": 0.2}), (here, {}), (away, {})):
        agent = agents.SPSA.for_env(envs, seed=0, **given)
        results.append(perfenv.run(agent, envs, 400, seed=0).thetas)
    away.close()
    np.testing.assert_equal(results[1:], [results[0]] * 2)


def test_wrappers_of_a_vector_env_are_stepped_and_may_change_what_actions_mean():
    rescaled = gym.wrappers.vector.RescaleAction(gym.make_vec(PRICING, 2), 0.0, 1.0)
    assert agents.SPSA.for_env(rescaled).theta == pytest.approx(0.5)
    monitored = VecMonitor(DummyVecEnv([functools.partial(gym.make, PRICING)] * 2))
    assert np.array_equal(agents.SPSA.for_env(monitored).theta, perfenv.problems.Pricing().theta0)
    for envs in (rescaled, monitored):
        assert perfenv.run(agents.CMA.for_env(envs), envs, 10, seed=0).engine == "step"
        with pytest.raises(ValueError, match="only a SyncVectorEnv"):
            perfenv.run(agents.CMA.for_env(envs), envs, 10, engine="compiled")


@pytest.mark.parametrize("cls", [agents.AutoDFO, agents.Thrifty, agents.GreedySGD, agents.Keep])
def test_other_agents_refuse_and_name_the_four(cls):
    envs, names = gym.make_vec(PRICING, 2), r"dfo .*dfo-plus .*spsa .*cma "
    with pytest.raises(UnsuitableError, match=names):
        cls.for_env(envs)
    with pytest.raises(UnsuitableError, match=names):
        perfenv.run(cls.for_env(gym.make(PRICING)), envs, 100)


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ((1.0,), "needs 3 rewards"),
        (([1.0, 2.0],), "needs 3 rewards"),
        (([1.0, np.nan, 2.0],), "finite"),
        (([1.0, 2.0, 3.0], None, [False], [False]), "3 flags"),
    ],
)
def test_a_bad_tell_is_refused_and_changes_nothing(told, message):
    agent = agents.CMA.for_env(gym.make_vec(PRICING, 3), seed=0)
    with pytest.raises(ValueError, match=message):
        agent.tell(*told)
    assert agent.samples == 0
