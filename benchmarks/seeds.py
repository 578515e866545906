"""Figures over seeds, for the benchmarks of agents that take --quick and --jobs."""

import argparse

import joblib
import pandas as pd

from perfenv.envs.registry import registered
from perfenv.study.report.digits import with_range
from perfenv.study.statistics import interval

SMALL_BUILT_INS = [id for id in registered() if id != "perfenv/WideRegression-v0"]
SEED_OPTIONS = argparse.ArgumentParser(add_help=False)
SEED_OPTIONS.add_argument("--seeds", type=int, default=20)
SEED_OPTIONS.add_argument("--quick", action="store_true", help="two seeds")
SEED_OPTIONS.add_argument(
    "--jobs", type=int, default=-1, help="processes; by default, one to a core"
)


def over_seeds(function, *arguments):
    """One row to a figure, one column to a seed."""
    options = SEED_OPTIONS.parse_known_args()[0]
    seeds = range(1000, 1000 + (2 if options.quick else options.seeds))
    jobs = (joblib.delayed(function)(seed, *arguments) for seed in seeds)
    return pd.DataFrame(joblib.Parallel(options.jobs)(jobs)).T


def shown(figures):
    return [with_range(*row) for row in interval(figures)[["median", "low", "high"]].to_numpy()]
