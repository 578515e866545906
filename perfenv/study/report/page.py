"""Everything that is drawn from a stored study: results.csv, figures, tables and report.html."""

import base64
import json
import numbers
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from perfenv.core.files import write_atomically
from perfenv.study.report import plots, tables
from perfenv.study.results import Study
from perfenv.study.variants import title

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("perfenv.study.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)


def write_outputs(study: Study) -> None:
    folder = study.folder
    write_atomically(folder / "results.csv", tables.csv(study.frame))
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    styles, sections, by_env = plots.agent_styles(study.frame), [], study.by_env()
    thetas = study.thetas
    for number, (env, rows) in enumerate(by_env, 1):
        heading = title(env["env"], env["variant"])
        stem, cells = _file_stem(number, heading), tables.ranking_cells(env, rows)
        write_atomically(folder / "tables" / f"{stem}.md", tables.markdown(cells))
        write_atomically(folder / "tables" / f"{stem}.tex", tables.latex(cells))
        place = env["env"], env["variant"]
        sections.append(
            {
                "heading": heading,
                "stem": stem,
                "env": env,
                "cells": cells,
                "thetas": _mean_thetas(
                    thetas[(thetas.env == place[0]) & (thetas.variant == place[1])]
                ),
                "image": _publish(plots.learning_figure(env, rows, styles), folder, stem),
                "entries": [
                    e for e in study.manifest["entries"] if (e["env"], e["variant"]) == place
                ],
            }
        )
    sweeps = [
        _publish(plots.sweep_figure(points, styles), folder, _file_stem(number, f"sweep {name}"))
        for number, (name, points) in enumerate(_numeric_sweeps(by_env).items(), 1)
    ]
    causes = study.failures.groupby(["env", "variant", "agent", "status"], sort=False)
    page = _PAGES.get_template("report.html.jinja").render(
        manifest=study.manifest,
        sections=sections,
        sweeps=sweeps,
        failures=causes.agg(seeds=("seed", list), error=("error", "first"))
        .reset_index()
        .to_dict("records"),
        failed=len(study.failures),
        text_columns=tables.TEXT_COLUMNS,
    )
    write_atomically(folder / "report.html", page)


def _mean_thetas(thetas: pd.DataFrame) -> dict[Any, str]:
    groups = thetas.groupby("agent", sort=False).theta
    return {
        agent: ", ".join(f"{x:.4g}" for x in np.mean(list(own), axis=0).flat)
        for agent, own in groups
    }


def _numeric_sweeps(by_env: list[Any]) -> dict[str, list[Any]]:
    """The envs that have one numeric field swept, each with its points."""
    points: dict[str, list[Any]] = {}
    for env, rows in by_env:
        values = list(env["point"].values())
        if len(values) == 1 and isinstance(values[0], numbers.Real):
            points.setdefault(f"{env['env']} {next(iter(env['point']))}", []).append((env, rows))
    return {name: own for name, own in points.items() if len(own) > 1}


def _file_stem(number: int, heading: str) -> str:
    words = re.findall("[a-z0-9]+", heading.lower().removeprefix("perfenv/"))
    return f"{number}-{'-'.join(words) or 'env'}"[:80]


def _publish(figure: Figure, folder: Path, stem: str) -> str:
    """Save a figure, and return its PNG as text for the page."""
    plots.save(figure, folder / "figures" / stem)
    return base64.b64encode((folder / "figures" / f"{stem}.png").read_bytes()).decode()
