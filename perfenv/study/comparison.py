"""A whole study, from its settings to its report."""

import contextlib
import importlib.metadata
import os
import platform
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perfenv.engine import checkpoints
from perfenv.study.agent_specs import AgentSource
from perfenv.study.execute import Executor
from perfenv.study.fingerprint import describe
from perfenv.study.manifest import AgentEntry, EnvEntry, Manifest, Settings, Tuning
from perfenv.study.plan import Plan, make_plan
from perfenv.study.progress import progress_bar
from perfenv.study.recording import model_risk
from perfenv.study.report import write_outputs
from perfenv.study.results import Study
from perfenv.study.store import FORMAT, Store
from perfenv.study.tuning import tunable, tune
from perfenv.study.variants import EnvSource, EnvVariant

EnvTable = EnvSource | Mapping[str, object]
AgentTable = AgentSource | Mapping[str, object]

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
    env: EnvTable | Sequence[EnvTable],
    agents: AgentTable | Sequence[AgentTable] | Mapping[str, AgentTable],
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
    variants = {variant.title: variant for variant, _ in plan.pairings}.values()
    envs = [_describe_variant(variant, plan.seed) for variant in variants]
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


def _describe_variant(variant: EnvVariant, seed: int) -> EnvEntry:
    references, truth = {}, variant.truth
    for name, theta in (("optimum", truth.optimum), ("stable_point", truth.stable_point)):
        if theta is not None:
            references[name] = model_risk(variant, theta, seed, careful=True).value
    if truth.feedback_risk is not None:
        references["feedback"] = truth.feedback_risk
    return {
        "env": variant.env,
        "variant": variant.variant,
        "point": describe(variant.point),
        "settings": variant.description,
        "estimated": truth.risk is None,
        "references": references,
    }


def _manifest(plan: Plan, envs: list[EnvEntry], tuned: dict[int, Tuning]) -> Manifest:
    packages = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    entries: list[AgentEntry] = [
        {
            "env": variant.env,
            "variant": variant.variant,
            "agent": agent.label,
            "kind": agent.kind,
            "settings": agent.resolved(variant, plan.samples),
            "tuning": tuned.get(index),
            "runs": [run.key for run in plan.runs(variant, agent)],
        }
        for index, (variant, agent) in enumerate(plan.pairings)
    ]
    return {
        "format": FORMAT,
        "settings": Settings(
            samples=plan.samples,
            seeds=plan.seeds,
            seed=plan.seed,
            tune=plan.tune,
            tune_seeds=plan.tune_seeds,
        ),
        "packages": packages,
        "checkpoints": checkpoints(plan.samples).tolist(),
        "envs": envs,
        "entries": entries,
        "skipped": plan.skipped,
    }
