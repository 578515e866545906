import gymnasium as gym
import numpy as np
import pytest
from helpers import loop, make
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import agents
import perfenv


def test_retail_has_its_reference_values():
    problem = make("Retail").unwrapped.problem
    assert_allclose(problem.optimum, [6.229, 9.343, 16.8], atol=1e-3)
    assert_allclose(
        [problem.risk(problem.theta0), problem.risk(problem.optimum)], [-1075, -1134.42], atol=0.01
    )


def test_a_year_finds_most_of_the_gain_in_small_steps():
    gains = []
    for seed in range(6):
        env = make("Retail", seed)
        agent, problem = agents.Planner.for_env(env, seed=seed), env.unwrapped.problem
        prices = np.vstack([problem.theta0, loop(agent, env, 365)])
        assert abs(prices[1:] / prices[:-1] - 1).max() <= 0.05 + 1e-12
        gains.append(problem.risk(agent.theta) / problem.risk(problem.theta0) - 1)
    assert np.mean(gains) > 0.043


def test_live_follows_the_same_rule(tmp_path):
    env = make("Retail")
    problem, space = env.unwrapped.problem, env.action_space
    columns = zip("abc", problem.theta0, problem.cost, space.low, space.high, strict=True)
    keys = "price", "cost", "low", "high"
    items = {name: dict(zip(keys, own, strict=True)) for name, *own in columns}
    shared = {"seed": 3, "probe_periods": 10}
    live = perfenv.Live.start(tmp_path / "shop.db", {"tick": 1e-6, "items": items, **shared})
    agent = agents.Planner.for_env(env, **shared)
    for day in range(45):
        assert_allclose(list(live.next(day).values()), agent.ask(), atol=1e-4)
        units, profit, *_ = env.step(agent.ask())
        agent.tell(profit - 200, units)  # the rent changes nothing
        live.record(day, dict(zip("abc", units, strict=True)))


def test_it_resumes_exactly(tmp_path):
    (agent, env), twin_env = (
        (agents.Planner.for_env(e := make("Retail"), seed=0), e),
        make("Retail"),
    )
    for prices in loop(agent, env, 40):
        twin_env.step(prices)
    agent.save(tmp_path / "planner")
    assert_array_equal(loop(agents.load(tmp_path / "planner"), twin_env, 60), loop(agent, env, 60))


def prices_after(periods, reward):
    env = gym.wrappers.TransformReward(make("Retail"), reward)
    return perfenv.run(agents.Planner.for_env(env, seed=0), env, periods, seed=0).theta


@pytest.mark.parametrize(("unit", "offset"), [(100, 0), (1e-3, 0), (1.2, -500), (1e9, 1e9)])
def test_the_unit_of_the_rewards_does_not_matter(unit, offset):
    whole = prices_after(120, lambda profit: profit)
    assert_allclose(prices_after(120, lambda profit: unit * profit + offset), whole, rtol=1e-6)


def test_it_reads_the_unit_through_noise():
    rng, problem = np.random.default_rng(0), make("Retail").unwrapped.problem
    prices = prices_after(365, lambda profit: 100 * (profit + 20 * rng.standard_normal()))
    assert problem.risk(prices) / problem.risk(problem.theta0) > 1.03


def test_rewards_of_the_wrong_sign_are_refused():
    with pytest.raises(agents.UnsuitableError, match="fall as revenue rises"):
        prices_after(60, lambda profit: -profit)


@pytest.mark.slow
def test_it_goes_on_past_its_memory():
    env = make("Retail", theta0=7.0, cost=4, volume=150)
    agent = agents.Planner.for_env(env, seed=0, probe_periods=60)
    loop(agent, env, 1300)
    assert agent.theta == pytest.approx(6, abs=0.3)


def test_what_it_cannot_do_is_refused():
    space = gym.spaces.Box(1, 2, (2,), float)
    for build in (
        lambda: agents.Planner.for_env(make("Pricing")),
        lambda: agents.Planner(space, constraints=LinearConstraint([[1, 1]], 0, 3.5)),
        lambda: agents.Planner(gym.spaces.Box(1, 2, (51,), float)),
    ):
        with pytest.raises(agents.UnsuitableError):
            build()
    agent = agents.Planner(space, seed=0)
    for sample in ([1, 2, 3], [1, -2]):
        with pytest.raises(ValueError, match="one quantity sold"):
            agent.tell(1.0, sample)
    agent.tell(1.0, [1, 2])
    assert agent.samples == 1


def at_old_prices(periods, **settings):
    """Whether each period was, on a shop whose best prices are several steps away."""
    env = make("Retail", now=-0.8, later=-0.8)
    old = env.unwrapped.problem.theta0
    prices = np.vstack([old, loop(agents.Planner.for_env(env, seed=0, **settings), env, periods)])
    assert abs(prices[1:] / prices[:-1] - 1).max() <= settings["max_step"] + 1e-12
    assert abs(prices / old - 1).max() > 2 * settings["max_step"]
    return np.isclose(prices[1:], old, rtol=1e-9).all(axis=1)


@pytest.mark.parametrize(("settings", "share", "first"), [({}, 0.2, 2), ({"control": 0.5}, 0.5, 1)])
def test_it_spends_its_share_of_whole_blocks_at_the_old_prices(settings, share, first):
    """The `first` blocks open with a control, and whole stretches follow them."""
    old = at_old_prices(15 * (first + 20), probe_periods=15, max_step=0.03, **settings)
    assert old[:15].all()
    old = old[15 * first :]
    assert old.reshape(-1, 15).all(axis=1).mean() == share
    assert old.mean() == pytest.approx(share, abs=0.03)  # the way back may end a period early


def test_with_no_control_it_spends_none_there():
    assert not at_old_prices(150, probe_periods=15, max_step=0.03, control=0).any()


@pytest.mark.parametrize(
    ("fields", "given", "expected"),
    [
        ({}, {}, {"season": 7, "probe_periods": 21}),
        ({"year": 365.25 / 7}, {}, {"season": 52, "probe_periods": 4}),
        ({"year": 12}, {}, {"season": 12, "probe_periods": 2}),
        ({"year": 12}, {"season": None}, {"season": 1, "probe_periods": 2}),
        ({"year": 12}, {"probe_periods": 21}, {"season": 12, "probe_periods": 21}),
    ],
)
def test_its_defaults_suit_the_length_of_a_period(fields, given, expected):
    env, twin = make("Retail", **fields), make("Retail", **fields)
    by_hand = agents.Planner(twin.action_space, twin.unwrapped.problem.theta0, seed=0, **expected)
    agent = agents.Planner.for_env(env, seed=0, **given)
    assert_array_equal(loop(agent, env, 25), loop(by_hand, twin, 25))
