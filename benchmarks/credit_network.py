"""Guided against retraining, on the gamed network of examples/gamed_network.py.

python benchmarks/credit_network.py [TABLE.csv] [--quick] [--jobs N] [--out FILE]

Each figure is the exact long-run risk over the whole table. A seed sets the first weights too.
The gap is from the best retraining, tuned on the first seed, to descent through the true response.
A run takes minutes, so each adds a line to `--out` and is not repeated: delete an agent's lines
after changing it.
"""

import argparse
import functools
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import joblib
import networks
import numpy as np
import pandas as pd
import torch
from reference import nanoseconds

import agents
import perfenv

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "examples"))
from gamed_network import BATCH, FEATURES, HIDDEN, GamedNetwork  # noqa: E402

TABLE = ROOT.parent / "shared" / "data" / "taiwan_default.csv"
TRUE_DESCENT = "descent through the true response"


@dataclass(frozen=True)
class Rough(GamedNetwork):
    def exposure(self, theta):
        return self.model.input_gradient(theta, np.zeros(FEATURES))


@dataclass(frozen=True)
class Useless(GamedNetwork):
    def exposure(self, theta):
        return torch.as_tensor(np.random.default_rng(0).normal(size=(FEATURES, len(theta)))) @ theta


def twin(table, network_seed):
    """The same problem, compiled. Methods that need no exposure run on it, 15 times as fast."""
    own = GamedNetwork(table, network_seed=network_seed)
    shared = {
        name: getattr(own, name) for name in ("x", "reach", "mixing_rate", "theta0", "bounds")
    }
    same = networks.Network(y=1.0 * own.defaults, hidden=HIDDEN, batch=BATCH, **shared)
    theta = own.theta0 + np.random.default_rng(0).normal(0, 0.3, len(own.theta0))
    assert math.isclose(same.risk(theta), own.risk(theta), rel_tol=1e-9)
    return same


def descend(problem, samples, seed):
    """It knows the settled shift, and sees as many applicants as the agents do."""
    return networks.true_descent(problem, samples * BATCH // networks.DESCENT_BATCH, seed)


def by_agent(kind):
    return functools.partial(networks.learnt, kind)


METHODS = {
    "sgd-gd": (twin, by_agent(agents.GreedySGD)),
    "lazy-sgd": (twin, by_agent(agents.LazySGD)),
    "Adam": (twin, networks.retrain_by_adam),
    "dfo-plus": (twin, by_agent(agents.DFOPlus)),
    "guided, exact exposure": (GamedNetwork, by_agent(agents.Guided)),
    "guided, rough exposure": (Rough, by_agent(agents.Guided)),
    "guided, useless exposure": (Useless, by_agent(agents.Guided)),
    TRUE_DESCENT: (twin, descend),
}
RETRAINING = {
    "sgd-gd": [{"gain": gain} for gain in (100, 300, 1000, 3000)],
    "lazy-sgd": [{"gain": gain} for gain in (100, 500, 2500)],
    "Adam": [{"rate": rate} for rate in (0.003, 0.01, 0.03)],
}


def risk_of(run):
    torch.set_num_threads(1)
    kind, learn = METHODS[run["method"]]
    problem = kind(run["table"], network_seed=run["seed"])
    return learn(problem, run["samples"], run["seed"], **run["settings"])


def risks(cases, options):
    """One for each (method, settings, seed). Only those that `--out` lacks are run."""
    shared = {"table": options.table, "samples": options.samples}
    runs = [dict(zip(("method", "settings", "seed"), case, strict=True)) | shared for case in cases]
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    known = {json.dumps(run): risk for run, risk in map(json.loads, lines)}
    missing = [run for run in runs if json.dumps(run) not in known]
    found = joblib.Parallel(options.jobs, return_as="generator")(
        map(joblib.delayed(risk_of), missing)
    )
    for run, risk in zip(missing, found, strict=True):
        known[json.dumps(run)] = risk
        with options.out.open("a") as file:
            print(json.dumps([run, risk]), file=file)
        print(f"{run['method']} {run['settings']}, seed {run['seed']}: {risk:.4f}", flush=True)
    return [known[json.dumps(run)] for run in runs]


def compare(options):
    seeds, rows = range(1 if options.quick else 3), {}
    for method in METHODS:
        grid = RETRAINING.get(method, [{}])
        best = grid[np.argmin(risks([(method, settings, 0) for settings in grid], options))]
        label = method + "".join(f", {name} = {value:g}" for name, value in best.items())
        rows[method] = [label, *risks([(method, best, seed) for seed in seeds], options)]
    table = pd.DataFrame(rows, ["method", *(f"seed {seed}" for seed in seeds)]).T
    table["mean"] = mean = table.drop(columns="method").astype(float).mean(axis=1)
    retrained = mean[list(RETRAINING)].min()
    if (gap := retrained - mean[TRUE_DESCENT]) > 0:  # a quick run may open none
        table["gap closed"] = [f"{share:z.0%}" for share in (retrained - mean) / gap]
    print(f"\nThe risk after {options.samples:,} samples")
    print(table.to_string(index=False, float_format="{:.4f}".format))


def costs(table):
    problem = GamedNetwork(table)
    env = perfenv.PerformativeEnv(problem)
    env.reset(seed=0)

    def own(samples):
        for _ in range(samples):
            problem.loss_gradient(problem.theta0, env.step(problem.theta0)[0])

    def learning(kind):
        agent = kind.for_env(env, seed=0)
        return lambda samples: perfenv.run(agent, env, samples)

    jobs = {"own": own, "guided": learning(agents.Guided), "sgd-gd": learning(agents.GreedySGD)}
    times = nanoseconds({name: (job, 1200) for name, job in jobs.items()}, repeats=5)
    print(f"\nThe problem's own step and gradient take {(base := times.pop('own')) / 1e6:.2f} ms.")
    for name, time in times.items():
        print(f"A sample of {name} takes {time / base:.2f} times that.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default=str(TABLE) if TABLE.exists() else None)
    parser.add_argument("--quick", action="store_true", help="one seed of 300 samples")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--out", type=Path, default=Path("runs/credit_network.jsonl"))
    options = parser.parse_args()
    options.samples = 300 if options.quick else 100_000
    options.out.parent.mkdir(parents=True, exist_ok=True)
    print(f"Applicants: {options.table or 'synthetic, as no table was given'}")
    compare(options)
    costs(options.table)
