"""A study's figures."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perfenv.study.manifest import EnvEntry
from perfenv.study.statistics import curve, ranking
from perfenv.study.variants import title

# Okabe and Ito's palette, which colour-blind readers can tell apart, and four more from Paul Tol's.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#332288",
    "#882255",
    "#999933",
    "#555555",
)
_MARKERS = "os^DvP"
_REFERENCES = {
    "optimum": ("optimum", "-"),
    "stable_point": ("stable point", (0, (5, 3))),
    "feedback": ("best feedback policy", (0, (1, 2))),
}

Styles = dict[str, dict[str, Any]]


def agent_styles(frame: pd.DataFrame) -> Styles:
    """One look for each agent in all of a study's figures. Policies are dashed."""
    kinds = frame.groupby("agent", sort=False).kind.first()
    return {
        agent: {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[(index + index // len(_COLOURS)) % len(_MARKERS)],
            "linestyle": "--" if kind == "policy" else "-",
            "linewidth": 1.4,
            "markersize": 3.5,
        }
        for index, (agent, kind) in enumerate(kinds.items())
    }


def learning_figure(env: EnvEntry, rows: pd.DataFrame, styles: Styles) -> Figure:
    """The risk of each recommendation, beside the loss paid on the way."""
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, gridspec_kw={"wspace": 0.05})
    best = env["references"].get("optimum")
    rows = rows[rows.samples >= min(100, rows.samples.max() / 100)]
    rows = rows.assign(risk=rows.risk - (best or 0), mean_loss=rows.mean_loss - (best or 0))
    legend = {}
    for axes, column in ((left, "risk"), (right, "mean_loss")):
        curves = {agent: curve(own, column) for agent, own in rows.groupby("agent", sort=False)}
        for agent, own in rows.groupby("agent", sort=False):
            exact = column == "risk" and best is not None and not own.risk_se.any()
            line = draw_curve(axes, curves[agent], styles[agent], positive=exact)
            failed = own.seed[own.status != "ok"].nunique()
            legend[agent + (f" ({failed} failed)" if failed else "")] = line
        references = {name: risk - (best or 0) for name, risk in env["references"].items()}
        legend |= draw_references(axes, references)
        label_axes(axes, "samples", "", rows.samples)
        if best is not None:
            fit_excess_scale(axes, [c["mean"] for c in curves.values()], list(references.values()))
    estimated = "estimated " if env["estimated"] else ""
    left.set_ylabel(f"{estimated}risk" if best is None else f"{estimated}excess risk")
    right.set_ylabel("mean loss paid" if best is None else "mean loss paid, above the optimum")
    finish(figure, title(env["env"], env["variant"]), legend)
    return figure


def sweep_figure(points: list[tuple[EnvEntry, pd.DataFrame]], styles: Styles) -> Figure:
    """The final risk against the one field that was swept."""
    (field,) = points[0][0]["point"]
    has_optimum = all("optimum" in env["references"] for env, _ in points)
    column = "excess_risk" if has_optimum else "risk"
    table = pd.concat(ranking(rows).assign(x=env["point"][field]) for env, rows in points)
    table = (
        table.set_index("x")
        .sort_index()
        .rename(columns={column: "mean", f"{column}_margin": "margin"})
    )
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes, legend = figure.subplots(), {}
    for agent in (agent for agent in styles if agent in set(table.agent)):
        own = table[table.agent == agent]
        exact = has_optimum and not points[0][0]["estimated"] and (own.kind == "model").all()
        legend[agent] = draw_curve(axes, own, styles[agent] | {"markevery": 1}, positive=exact)
    label_axes(axes, field, f"final {column.replace('_', ' ')}", table.index)
    if has_optimum:
        fit_excess_scale(axes, [table["mean"]], [0])
    finish(figure, points[0][0]["env"], legend)
    return figure


def draw_curve(axes: Axes, figures: pd.DataFrame, style: dict[str, Any], positive: bool) -> Any:
    """A mean and its band. If it must be `positive`, the band's foot is on a log scale."""
    mean, margin = figures["mean"], figures["margin"]
    lower = mean * np.exp(-margin / mean.where(mean > 0)) if positive else mean - margin
    axes.fill_between(
        figures.index, lower, mean + margin, color=style["color"], alpha=0.13, linewidth=0
    )
    return axes.plot(figures.index, mean, **{"markevery": slice(None, None, -5), **style})[0]


def draw_references(axes: Axes, levels: dict[str, float]) -> dict[str, Any]:
    return {
        _REFERENCES[name][0]: axes.axhline(
            level, color="black", linewidth=0.8, linestyle=_REFERENCES[name][1]
        )
        for name, level in levels.items()
    }


def label_axes(axes: Axes, x: str, y: str, positions: Any) -> None:
    """The x axis spans `positions`, even where every run has failed."""
    first, last = min(positions), max(positions)
    axes.update_datalim([(first, 0), (last, 0)], updatey=False)
    axes.set_xscale("log" if 0 < 20 * first <= last else "linear")
    axes.autoscale(axis="x")
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y)
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)


def fit_excess_scale(axes: Axes, means: list[pd.Series], levels: list[float]) -> None:
    """Logarithmic on both sides of 0, because a policy can beat the best fixed θ."""
    values = np.concatenate([*(mean.dropna() for mean in means), levels])
    top = max(abs(values).max(), 1e-300)
    lows = [abs(mean).quantile(0.05) for mean in means if mean.notna().any()]
    smallest = max(min([top, *lows]), top * 1e-6)
    linear = 10 ** math.floor(math.log10(smallest))
    axes.set_yscale("symlog", linthresh=linear, linscale=0.6)
    axes.set_ylim(min(1.8 * values.min(), -0.25 * linear), max(1.8 * values.max(), linear))


def finish(figure: Figure, heading: str, legend: dict[str, Any]) -> None:
    """Add the title and the legend, whose words are the user's and so are never read as maths."""
    figure.suptitle(
        textwrap.shorten(heading, 100), parse_math=False, fontsize=11, x=0.01, ha="left"
    )
    labels = [textwrap.fill(label, 32, max_lines=2) for label in legend]
    box = figure.legend(
        legend.values(),
        labels,
        loc="outside right center",
        frameon=False,
        fontsize=8.5,
        ncols=1 + len(labels) // 21,
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def save(figure: Figure, stem: Path) -> None:
    """Write a PNG and a PDF, the latter with fonts that publishers accept."""
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(f"{stem}.png", dpi=170)
        figure.set_layout_engine("none")  # laid out once is enough
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
