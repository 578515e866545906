"""How `fit` grows with the rows of a log, and how long `Live` takes with years of many items.

python benchmarks/shop_speed.py [--quick]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import perfenv


def simulated_log(periods, items):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(0, 0.06, (periods // 7 + 1, items)), 7, axis=0)[:periods]
    return pd.DataFrame(
        {
            "period": np.repeat(np.arange(periods), items),
            "item": np.tile([f"item {i}" for i in range(items)], periods),
            "price": np.round(10 * np.exp(x), 2).ravel(),
            # Half of the items sell so few that they take the slower, Poisson regression.
            "units": rng.poisson(np.resize([200, 20], items) * np.exp(-2 * x)).ravel(),
            "cost": 6.0,
        }
    )


def seconds(function, *arguments):
    before = time.process_time()
    function(*arguments)
    return time.process_time() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    perfenv.fit(simulated_log(200, 2))  # pays for the imports
    with tempfile.TemporaryDirectory() as folder:
        for rows, items in [(10**4, 20), (10**5, 20), (10**6, 20), (10**6, 500)][
            : 1 if quick else 4
        ]:
            simulated_log(rows // items, items).to_csv(log := Path(folder, "log.csv"), index=False)
            taken = seconds(perfenv.fit, log)
            print(f"fit, {rows:,} rows of {items} items: {taken:.2f} s")
        for items in (20,) if quick else (20, 50):
            log = simulated_log(1095, items)
            table = {"price": 10, "cost": 6, "low": 8, "high": 12}
            # With controls, the first `next` would begin a control block, and fit no model.
            plan = {"max_step": 0.5, "control": 0, "items": dict.fromkeys(log.item, table)}
            live = perfenv.Live.start(Path(folder, f"{items}.db"), plan)
            live.record_file(log)
            print(
                f"Live, three years of {items} items: next {seconds(live.next, 1095):.2f} s,",
                f"record {seconds(live.record, 1095, {'item 0': 200}):.2f} s,",
                f"report {seconds(live.report):.2f} s",
            )


if __name__ == "__main__":
    main()
