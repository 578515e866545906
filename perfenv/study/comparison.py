"""A whole study, from its settings to its report."""

import contextlib
import importlib.metadata
import os
import platform
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfenv.core.problem import known_point
from perfenv.engine import checkpoints
from perfenv.study.arenas import Arena
from perfenv.study.execute import Executor
from perfenv.study.fingerprint import describe
from perfenv.study.plan import Plan, make_plan
from perfenv.study.progress import progress_bar
from perfenv.study.recording import model_risk
from perfenv.study.report import write_outputs
from perfenv.study.results import Study
from perfenv.study.store import Store
from perfenv.study.tuning import tunable, tune

_PACKAGES = (
    "perfenv",
    "numpy",
    "scipy",
    "numba",
    "gymnasium",
    "cmaes",
    "stable-baselines3",
    "torch",
    "optuna",
)


def compare(
    env: Any,
    agents: Any,
    *,
    samples: float,
    seeds: int = 10,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    tune: int = 0,
    tune_seeds: int = 3,
    skip_unsuitable: bool = False,
    progress: bool = True,
) -> Study:
    """Give every agent the same start, bounds, budget and seeds, and write a report.

    Args:
        env: An id, "my_file.py:Class", "module:Class", a problem or its class, a Gymnasium env,
            a dict like a study file's `[[envs]]`, or a list of these.
        agents: A list of names, classes or objects with ask and tell, SB3 classes or trained
            models, or dicts like a study file's `[[agents]]`. Or a dict of them by label.
        samples: The budget of each run.
        seeds: How many runs each agent gets, all derived from `seed`.
        out: The study's folder: by default a temporary one. Runs stored there are not repeated.
        jobs: How many processes. By default, one for each core.
        scheduler: The address of a Dask scheduler, to run there instead.
        tune: Trials of tuning for each agent, each on `tune_seeds` seeds of its own.
        skip_unsuitable: Leave out impossible pairings, instead of refusing the study.
    """
    settings = {"envs": env, "agents": agents, "samples": samples, "seeds": seeds, "seed": seed}
    settings |= {"tune": tune, "tune_seeds": tune_seeds, "skip_unsuitable": skip_unsuitable}
    return run_study(settings, Path(), out, jobs=jobs, scheduler=scheduler, progress=progress)


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} must be TOML, saved as UTF-8: {error}") from None


def run_study(
    settings: Mapping[str, Any],
    base: Path,
    out: str | os.PathLike[str] | None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Study:
    plan = make_plan(settings, base)
    arenas = {arena.title: arena for arena, _ in plan.pairings}.values()
    envs = [_describe_arena(arena, plan.seed) for arena in arenas]
    store = Store(tempfile.mkdtemp(prefix="perfenv-") if out is None else out)
    with contextlib.closing(Executor(jobs, scheduler)) as executor, store.locked():
        runs = [run for pairing in plan.pairings for run in plan.runs(*pairing)]
        executor.require_sendable(runs[:: plan.seeds])
        missing = {run.key: run for run in runs if not store.has(run.key)}
        trials = [run for i in tunable(plan) for run in plan.runs(*plan.pairings[i], tuning=True)]
        expected = [*missing.values(), *trials * plan.tune]
        with progress_bar(
            expected, len(runs) - len(missing), executor.workers, progress
        ) as advance:
            tuned = tune(plan, store, lambda runs: executor.complete(runs, store, advance))
            runs = [run for pairing in plan.pairings for run in plan.runs(*pairing)]
            store.begin(_manifest(plan, envs, tuned))
            executor.complete(runs, store, advance)
        study = Study(store.folder)
        write_outputs(study)
    return study


def rebuild_report(folder: Path) -> Study:
    store = Store(folder)
    store.manifest()  # refuse a folder that is not a study's before leaving a lock in it
    with store.locked():
        study = Study(folder)
        write_outputs(study)
    return study


def _describe_arena(arena: Arena, seed: int) -> dict[str, Any]:
    references = {}
    for name in ("optimum", "stable_point"):
        if (theta := known_point(arena.problem, name)) is not None:
            references[name] = model_risk(arena, theta, seed, careful=True).value
    if (feedback := getattr(arena.problem, "feedback_risk", None)) is not None:
        references["feedback"] = float(feedback)
    return {
        "env": arena.env,
        "variant": arena.variant,
        "point": describe(arena.point),
        "settings": arena.description,
        "estimated": not hasattr(arena.problem, "risk"),
        "references": references,
    }


def _manifest(plan: Plan, envs: list[dict[str, Any]], tuned: dict[int, Any]) -> dict[str, Any]:
    packages = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    entries = [
        {
            "env": arena.env,
            "variant": arena.variant,
            "agent": entrant.label,
            "kind": entrant.kind,
            "settings": entrant.resolved(arena, plan.samples),
            "tuning": tuned.get(index),
            "runs": [run.key for run in plan.runs(arena, entrant)],
        }
        for index, (arena, entrant) in enumerate(plan.pairings)
    ]
    return {
        "settings": {
            name: getattr(plan, name) for name in ("samples", "seeds", "seed", "tune", "tune_seeds")
        },
        "packages": packages,
        "checkpoints": checkpoints(plan.samples).tolist(),
        "envs": envs,
        "entries": entries,
        "skipped": plan.skipped,
    }
