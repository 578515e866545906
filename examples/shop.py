"""From a sales log to live prices, on a simulated shop. docs/pricing-a-shop.md walks through it."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import perfenv

ITEMS = ["small", "medium", "large"]
out = Path("runs/examples/shop")
out.mkdir(parents=True, exist_ok=True)
env = gym.make("perfenv/Retail-v0")
env.reset(seed=0)
shop, rng = env.unwrapped.problem, np.random.default_rng(0)

# Two years in which the owner tried another price now and then, and ended at the usual ones.
rows = []
for day, date in enumerate(pd.date_range("2025-01-06", "2027-01-03").date):
    if day % 21 == 0:
        change = rng.choice([0.9, 1, 1, 1.1], len(ITEMS)) if day < 650 else 1
        prices = np.round(np.multiply(shop.theta0, change), 2)
    rows += zip([date] * len(ITEMS), ITEMS, prices, env.step(prices)[0], shop.cost, strict=True)
log = pd.DataFrame(rows, columns=["period", "item", "price", "units", "cost"])
log.to_csv(out / "sales.csv", index=False)

fitted = perfenv.fit(out / "sales.csv")
fitted.save(out / "shop.json")
fitted.write_page(out / "fit.html")
print(fitted.effects.round(2), *fitted.notes, sep="\n")

plan = 'max_step = 0.05\ntick = 0.01\norder = ["small", "medium", "large"]\nmax_loss = 30000\n'
for item, price, cost, low, high in zip(ITEMS, shop.theta0, shop.cost, *shop.bounds, strict=True):
    plan += f"\n[items.{item}]\nprice = {price}\ncost = {cost}\nlow = {low}\nhigh = {high}\n"
(out / "plan.toml").write_text(plan)

(out / "year.db").unlink(missing_ok=True)  # left by an earlier run of this example
live = perfenv.Live.start(out / "year.db", out / "plan.toml", history=out / "shop.json")
for date in pd.date_range("2027-01-04", periods=365).date:
    units = env.step(list(live.next(date).values()))[0]
    live.record(date, dict(zip(ITEMS, units, strict=True)))

report = live.report()
report.write_page(out / "year.html")
truth = shop.risk(list(report.recommended.values())) / shop.risk(shop.theta0) - 1
print(f"\n{report}\nThe true gain is {truth:+.1%}. The files are in {out}.")
