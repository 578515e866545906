"""`Planner` and `Live` against their targets, with the defaults and steps of at most 5% a day.

python benchmarks/shop.py [PART ...] [--quick]

The parts are retail, random, cafe, coverage, false-alarms and fit. Gains are in % of the profit at
the old prices. Seeds from 1000 are for choosing defaults, and are never reported.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import cafe
import gymnasium as gym
import numpy as np
import pandas as pd

import agents
import perfenv
from perfenv.core.pricing import rule
from perfenv.core.pricing.model import learn
from perfenv.core.pricing.shop import History, Shop, lagged, nearest_allowed
from perfenv.live.report import DRAWS, judge
from perfenv.problems import Retail

YEAR = 365
RETAIL_SHOPS = {
    "Default": {},
    "Already right": {"theta0": (6.3, 9.5, 16.9)},
    "Too cheap": {"now": -0.8, "later": -0.8},
    "Slow": {"mixing_rate": 0.03},
    "Shoppers remember": {"now": -4.3, "later": 2.4, "mixing_rate": 0.05, "cost": (4.9, 7.35, 9.8)},
    "Substitutes": {"now": -2.5, "later": -1.0, "cross": 0.9},
}


def with_margin(values, digits=2):
    """The mean, and half the width of its 95% interval."""
    margin = 1.96 * np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.{digits}f} ± {margin:.{digits}f}"


def show(rows):
    print(pd.DataFrame(rows).T.to_string(), end="\n\n", flush=True)


def plan_retail(problem, seed):
    """A year of `Planner`: the shop, its history, and the gain on the way and at the end."""
    env = perfenv.PerformativeEnv(problem)
    env.reset(seed=seed)
    agent, prices, units = agents.Planner.for_env(env, seed=seed), [], []
    for _ in range(YEAR):
        prices.append(agent.ask())
        sample, reward, *_ = env.step(prices[-1])
        agent.tell(reward, sample)
        units.append(sample)
    old, cost = np.array(problem.theta0), np.array(problem.cost)
    x = np.log(np.array(prices) / old)
    response = x * problem.now + lagged(x, problem.mixing_rate) * problem.later
    response += (x.sum(axis=1, keepdims=True) - x) * problem.cross
    during = np.mean(((prices - cost) * np.exp(response)) @ problem.volume) / -problem.risk(old) - 1
    shop = Shop(old, cost, env.action_space.low, env.action_space.high)
    history = History(np.array(prices), np.array(units, float))
    return shop, history, 100 * during, 100 * retail_gain(problem, agent.theta)


def retail_gain(problem, prices):
    return problem.risk(prices) / problem.risk(problem.theta0) - 1


def retail(runs):
    rows = {}
    for name, fields in RETAIL_SHOPS.items():
        problem = Retail(**fields)
        during, final = np.transpose([plan_retail(problem, seed)[2:] for seed in range(runs // 2)])
        possible = f"{100 * retail_gain(problem, problem.optimum):.2f}"
        rows[name] = {
            "possible": possible,
            "during": with_margin(during),
            "final": with_margin(final),
        }
    show(rows)


def random_retail(seed):
    """Items that are not alike. No default was chosen on these shops."""
    rng = np.random.default_rng([seed, 1])
    items = rng.integers(1, 7)
    old, long_run = rng.uniform(3, 30, items), -rng.uniform(1.3, 4, items)
    later = long_run * rng.uniform(-0.8, 0.7)
    problem = Retail(
        theta0=old,
        cost=old * rng.uniform(0.35, 0.75, items),
        volume=np.exp(rng.uniform(2.5, 5.5, items)),
        now=long_run - later,
        later=later,
        cross=rng.uniform(0, 0.4, items) / max(items - 1, 1),
        mixing_rate=np.exp(rng.uniform(-3.4, -1)),
        own_std=rng.uniform(0, 0.15),
    )
    shop, history, during, final = plan_retail(problem, seed)
    covered = covers(shop, history, lambda prices: retail_gain(problem, prices))[0]
    return 100 * retail_gain(problem, problem.optimum), during, final, 100 * covered


def random_cafe(seed):
    shop, known_on, world = rule_cafe(seed, 2 * YEAR, trade=cafe.random_trade(seed))
    history = known_on(2 * YEAR)
    prices, gain, _ = judge(shop, history, learn(shop, history, DRAWS))
    final = world.gain(prices)
    covered = gain.low <= final <= gain.high
    return 100 * np.array([world.gain(world.best), world.gain_so_far, final, covered])


def random_shops(runs):
    rows, names = {}, ("possible", "during", "final", "covered")
    for kind, shop in {"Retail, a year": random_retail, "Cafés, two years": random_cafe}.items():
        results = np.transpose([shop(seed) for seed in range(runs // 2)])
        rows[kind] = dict(zip(names, map(with_margin, results), strict=True))
    show(rows)


def live_cafe(seed):
    world = cafe.Cafe(seed)
    columns = zip("abcd", world.old, world.cost, world.low, world.high, strict=True)
    items = {
        name: dict(zip(("price", "cost", "low", "high"), own, strict=True))
        for name, *own in columns
    }
    with tempfile.TemporaryDirectory() as folder:
        live, post = perfenv.Live.start(Path(folder, "cafe.db"), {"seed": seed, "items": items}), {}
        for day in range(2 * YEAR):
            for period, units in post.pop(day, []):
                live.record(period, dict(zip(items, units, strict=True)))
            units, delay = world.sell(np.array(list(live.next(day).values())))
            if delay:
                post.setdefault(day + delay, []).append((day, units))
        return world.gain_so_far, world.gain(np.array(list(live.report().recommended.values())))


def agent_cafe(seed, agent_class):
    """The agent is told each day's profit at once and without fail, which is more than Live is."""
    world = cafe.Cafe(seed)
    agent = agent_class(gym.spaces.Box(world.low, world.high, dtype=float), world.old, seed=seed)
    prices = world.old
    for _ in range(2 * YEAR):
        prices = np.clip(agent.ask(), 0.95 * prices, 1.05 * prices)
        agent.tell((prices - world.cost) @ world.sell(prices)[0])
    return world.gain_so_far, world.gain(agent.theta)


def switchback_cafe(seed, block, step):
    """Each price is up or down at random for a block. Twice a year, clear winners are adopted."""
    world, rng = cafe.Cafe(seed), np.random.default_rng(seed)
    centre, prices, rows = world.old, world.old, []
    for day in range(2 * YEAR):
        if day % block == 0:
            signs = rng.choice([-1, 1], len(centre))
        wanted = np.clip(centre * (1 + step * signs), world.low, world.high)
        prices = np.clip(wanted, 0.95 * prices, 1.05 * prices)
        rows.append([*signs, *((prices - world.cost) * world.sell(prices)[0])])
        if len(rows) == YEAR // 2:
            arms, profits = np.hsplit(np.array(rows), 2)
            for i, (up, own) in enumerate(zip(arms.T > 0, profits.T, strict=True)):
                if 0 < up.sum() < len(up):
                    lead = own[up].mean() - own[~up].mean()
                    clear = abs(lead) > own.std() * (1 / up.sum() + 1 / (~up).sum()) ** 0.5
                    centre = centre * (1 + clear * step * np.sign(lead) * (np.arange(4) == i))
            centre, rows = np.clip(centre, world.low, world.high), []
    return world.gain_so_far, world.gain(centre)


def second_shop(runs):
    entrants = {
        "Live": live_cafe,
        "keep": lambda seed: agent_cafe(seed, agents.Keep),
        "thrifty": lambda seed: agent_cafe(seed, agents.Thrifty),
    }
    for block, step in itertools.product((7, 14, 28), (0.05, 0.1)):
        entrants[f"switchback, {block} days, ±{step:.0%}"] = lambda seed, own=(block, step): (
            switchback_cafe(seed, *own)
        )
    world, rows = cafe.Cafe(0), {}
    print(f"The café has {100 * world.gain(world.best):.2f} to gain.")
    for name, entrant in entrants.items():
        during, final = 100 * np.transpose([entrant(seed) for seed in range(runs // 4)])
        rows[name] = {"during": with_margin(during), "final": with_margin(final)}
    show(rows)


def rule_cafe(seed, days, **kind):
    """Live's rule without its ledger, for speed. It aims once a probe, on the results then in."""
    world = cafe.Cafe(seed, **kind)
    shop = Shop(world.old, world.cost, world.low, world.high, seed, tick=0.01)
    prices, units = np.zeros((2, days, len(world.old)))
    arrival = np.zeros((days, 1))

    def known_on(day):
        return History(prices, np.where(arrival <= day, units, np.nan)).before(day)

    for day in range(days):
        if day == rule.probe_start(shop, day):
            probe = rule.aim(shop, known_on(day), day).probe
        prices[day] = nearest_allowed(shop, probe, prices[day - 1] if day else world.old)
        units[day], delay = world.sell(prices[day])
        arrival[day] = day + (delay or np.inf)
    return shop, known_on, world


def covers(shop, history, true_gain):
    prices, gain, better = judge(shop, history, learn(shop, history, DRAWS))
    return gain.low <= true_gain(prices) <= gain.high, gain.high - gain.low, better


def coverage(runs):
    problem, results = Retail(), {"Retail, a year": [], "Café, two years": []}
    for seed in range(runs):
        shop, history, *_ = plan_retail(problem, seed)
        results["Retail, a year"].append(
            covers(shop, history, lambda own: retail_gain(problem, own))
        )
        shop, known_on, world = rule_cafe(seed, 2 * YEAR)
        results["Café, two years"].append(covers(shop, known_on(2 * YEAR), world.gain))
    names = "covered", "width", "told better"
    show(
        {
            name: dict(zip(names, 100 * np.mean(own, axis=0), strict=True))
            for name, own in results.items()
        }
    )


def false_alarms(runs):
    """Shops whose old prices are the best, and an owner who reads the report every week."""

    def outcome(shop, known_on, days, during, true_gain):
        weeks = map(known_on, range(7, days + 1, 7))
        ever = any(judge(shop, own, learn(shop, own, DRAWS))[2] for own in weeks)
        return 100 * ever, 100 * covers(shop, known_on(days), true_gain)[0], during

    # These costs make profit flat in every price at the old ones: (3 + 0.15)·profitᵢ is revenueᵢ
    # plus 0.15 of all profit.
    old, volume = np.array(Retail.theta0), np.array(Retail.volume)
    profits = np.linalg.solve(3.15 * np.eye(3) - 0.15, old * volume)
    problem = Retail(cost=old - profits / volume)
    assert retail_gain(problem, problem.optimum) < 1e-9
    results = {"Retail, a year": [], "Café, two years": []}
    for seed in range(runs):
        shop, history, during, _ = plan_retail(problem, seed)
        results["Retail, a year"].append(
            outcome(shop, history.before, YEAR, during, lambda own: retail_gain(problem, own))
        )
        shop, known_on, world = rule_cafe(seed, 2 * YEAR, already_right=True)
        results["Café, two years"].append(
            outcome(shop, known_on, 2 * YEAR, 100 * world.gain_so_far, world.gain)
        )
    names = "ever told better", "covered", "during"
    show(
        {name: dict(zip(names, np.mean(own, axis=0), strict=True)) for name, own in results.items()}
    )


def fit(runs):
    """Two years of Retail, with prices drawn afresh every two weeks."""
    problem, misses, errors = Retail(), [], []
    same_day = problem.mixing_rate * -1.8
    truth = {"now": -1.2 + same_day, "later": -1.8 - same_day, "long_run": -3.0}
    for seed in range(runs // 2):
        env, rng, rows = perfenv.PerformativeEnv(problem), np.random.default_rng([seed, 2]), []
        env.reset(seed=seed)
        for day in range(2 * YEAR):
            if day % 14 == 0:
                prices = problem.theta0 * rng.uniform(0.85, 1.15, 3)
            rows += zip([day] * 3, "abc", prices, env.step(prices)[0], strict=True)
        log = pd.DataFrame(rows, columns=["day", "item", "price", "units"])
        effects = perfenv.fit(log, period="day").effects
        misses.append(effects[list(truth)] - pd.Series(truth))
        errors.append(effects[[f"{name}_se" for name in truth]].set_axis(list(truth), axis=1))
    misses, errors = pd.concat(misses), pd.concat(errors)
    covered = 100 * (misses.abs() <= 1.96 * errors).mean()
    show(
        {"bias": misses.mean(), "spread": misses.std(), "error": errors.mean(), "covered": covered}
    )


PARTS = {
    "retail": retail,
    "random": random_shops,
    "cafe": second_shop,
    "coverage": coverage,
    "false-alarms": false_alarms,
    "fit": fit,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="8 runs where there would be 200")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](8 if options.quick else 200)
