"""A study's figures. They have no titles, as a paper gives them captions."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from perfenv.study.manifest import EnvEntry
from perfenv.study.report.drawing import (
    Legend,
    Styles,
    agent_styles,
    draw_curve,
    draw_moving_references,
    draw_references,
    finish,
    fit_excess_scale,
    label_axes,
    save,
    tick_at,
)
from perfenv.study.report.rewards import extra_reward, noun
from perfenv.study.report.sweeps import Sweep
from perfenv.study.scores import METRIC
from perfenv.study.statistics import curve, metric_columns

__all__ = ["agent_styles", "learning_figure", "metric_figure", "save", "sweep_figure"]

MOST_PANELS = 24
# In inches: about a page's text, so that type keeps its size in a paper.
_WIDTH = 7.5
# More changes than this are a drift, and a line at each would hide the curves.
_MOST_MARKED_CHANGES = 10
_ABOVE_OPTIMUM = ("excess_risk", "regret")


def learning_figure(env: EnvEntry, rows: pd.DataFrame, styles: Styles) -> Figure:
    """The risk of each recommendation, beside the regret or else the loss paid on the way."""
    figure, (left, right) = _panels(2, height=2.9)
    rows, known = _without_first_samples(rows), "optimum" in env["references"]
    estimated, unit = "estimated " * env["estimated"], " (−return)" * (env["objective"] == "return")
    cost = ("regret", "regret") if rows.regret.notna().any() else ("mean_loss", "mean loss paid")
    legend: Legend = {}
    for axes, column, label in (
        (left, "excess_risk" if known else "risk", estimated + "excess " * known + "risk"),
        (right, *cost),
    ):
        curves = []
        for agent, own in rows.groupby("agent", sort=False):
            curves.append(curve(own, column, env))
            line = draw_curve(axes, curves[-1], styles[agent])
            failed = own.seed[own.status != "ok"].nunique()
            legend[agent + (f" ({failed} failed)" if failed else "")] = line
        levels = _reference_levels(env, rows) if axes is left else {}
        legend |= _draw_phases(axes, env, rows, levels)
        label_axes(axes, "samples", label + unit, rows.samples)
        if column in _ABOVE_OPTIMUM:
            fit_excess_scale(axes, curves, [level for own in levels.values() for level in own])
    finish(figure, "", legend)
    return figure


def reward_figure(env: EnvEntry, rows: pd.DataFrame, styles: Styles) -> Figure:
    """`learning_figure` for an env with a wording: rewards, against those of the start."""
    figure, (left, right) = _panels(2, height=2.9)
    words, risks = env["wording"], env["start"]["risks"]
    rows = rows.assign(risk=-rows.risk, extra=extra_reward(env, rows))
    best = [-phase["references"].get("optimum", math.nan) for phase in env["phases"]]
    legend: Legend = {}
    for axes, column, label, levels in (
        (left, "risk", f"long-run {words['reward']} a {words['sample']}", (-np.array(risks), best)),
        (right, "extra", noun(env, "regret"), ([0] * len(risks), [math.nan])),
    ):
        legend |= _draw_agents(axes, env, rows, column, styles)
        legend |= _draw_worded(axes, env, rows, label, *levels)
    finish(figure, "", legend)
    return figure


def theta_figure(env: EnvEntry, recommendations: pd.DataFrame, styles: Styles) -> Figure:
    """Each coordinate of θ against samples, with the optimum marked."""
    rows = _without_first_samples(recommendations)
    names = [name for name in rows if name.startswith("theta_") and rows[name].notna().any()]
    figure, panels = _panels(min(len(names), MOST_PANELS))
    optima = [phase["optimum"] for phase in env["phases"]]
    legend: Legend = {}
    for index, (axes, name) in enumerate(zip(panels, names, strict=False)):
        legend |= _draw_agents(axes, env, rows, name, styles)
        levels = [optimum[index] if optimum else math.nan for optimum in optima]
        if words := env.get("wording"):
            old = [env["start"]["theta"][index]] * len(levels)
            legend |= _draw_worded(axes, env, rows, words["theta"], old, levels)
            name = textwrap.fill(words["names"][index], 26, max_lines=3)
            axes.set_title(name, parse_math=False, fontsize=9)
            continue
        legend |= _draw_phases(axes, env, rows, {"optimum": levels} if any(optima) else {})
        label_axes(axes, "samples", f"θ[{index}]" if len(names) > 1 else "θ", rows.samples)
    finish(figure, "", legend)
    return figure


def metric_figure(env: EnvEntry, rows: pd.DataFrame, styles: Styles) -> Figure:
    """The long-run mean of each metric under each recommendation."""
    names, rows = metric_columns(rows), _without_first_samples(rows)
    figure, panels = _panels(min(len(names), MOST_PANELS))
    legend: Legend = {}
    for axes, name in zip(panels, names, strict=False):
        legend |= _draw_agents(axes, env, rows, name, styles) | _draw_phases(axes, env, rows, {})
        label_axes(axes, "samples", name.removeprefix(METRIC), rows.samples)
    finish(figure, "", legend)
    return figure


def sweep_figure(sweep: Sweep, styles: Styles) -> Figure:
    """The final score against the number that was swept."""
    table = sweep.table.assign(x=sweep.positions).set_index("x").sort_index(kind="stable")
    ends = {f"{sweep.score}_{end}": end for end in ("low", "high")}
    table = table[["agent", sweep.score, *ends]].rename(columns={sweep.score: "median", **ends})
    if not set(table.agent) <= set(styles):  # each line is a family of agents
        styles = agent_styles(sweep.table)
    figure, (axes,) = _panels(1, height=3.1)
    legend = {}
    for agent in (agent for agent in styles if agent in set(table.agent)):
        own = table[table.agent == agent]
        legend[agent] = draw_curve(axes, own, styles[agent] | {"markevery": 1})
    first, *paired = sweep.names
    label = f"{first}, with {', '.join(paired)}" if paired else first
    label_axes(axes, label, sweep.caption, table.index)
    tick_at(axes, table.index)
    if sweep.score in _ABOVE_OPTIMUM and "wording" not in sweep.env:
        fit_excess_scale(axes, [table], [0])
        legend |= draw_references(axes, {"optimum": 0} if sweep.score == "excess_risk" else {})
    finish(figure, "", legend)
    return figure


def _panels(count: int, height: float = 2.1) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = _WIDTH if count > 1 else _WIDTH * 2 / 3, max(height * rows, 2.5)
    figure = Figure(figsize=size)
    figure.set_layout_engine("constrained", wspace=0.06)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _without_first_samples(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.samples >= min(100, rows.samples.max() / 100)]


def _draw_agents(
    axes: Axes, env: EnvEntry, rows: pd.DataFrame, column: str, styles: Styles
) -> Legend:
    return {
        agent: draw_curve(axes, curve(own, column, env), styles[agent])
        for agent, own in rows.groupby("agent", sort=False)
    }


def _draw_worded(
    axes: Axes, env: EnvEntry, rows: pd.DataFrame, label: str, old: ArrayLike, best: ArrayLike
) -> Legend:
    """The levels of the start and of the optimum in each phase, and plain axes."""
    words, known = env["wording"], {"start": old, "optimum": best}
    levels = {name: np.ravel(own).tolist() for name, own in known.items() if np.isfinite(own).any()}
    legend = _draw_phases(axes, env, rows, levels)
    label_axes(axes, f"{words['sample']}s", label, [0, rows.samples.max()])
    axes.ticklabel_format(useOffset=False, scilimits=(-6, 9))
    names = {"start": f"old {words['theta']}s", "optimum": f"best {words['theta']}s"}
    return {names.get(name, name): line for name, line in legend.items()}


def _reference_levels(env: EnvEntry, rows: pd.DataFrame) -> dict[str, list[float]]:
    """In each phase, above the optimum if that is known. The best policy's needs a policy."""
    has_policy = (rows.kind == "policy").any()
    known = [phase["references"] for phase in env["phases"]]
    return {
        name: [own.get(name, np.nan) - own.get("optimum", 0) for own in known]
        for name, risk in env["references"].items()
        if math.isfinite(risk) and (has_policy or name != "feedback")
    }


def _draw_phases(
    axes: Axes, env: EnvEntry, rows: pd.DataFrame, levels: dict[str, list[float]]
) -> Legend:
    """The reference `levels`, which step at each change of the env, and a line at each change."""
    first, changes = rows.samples.min(), [phase["at"] for phase in env["phases"][1:]]
    edges = [max(first, edge) for edge in (0, *changes, rows.samples.max())]
    legend = draw_moving_references(axes, edges, levels)
    for at in changes if len(changes) <= _MOST_MARKED_CHANGES else ():
        if at >= first:
            legend["change"] = axes.axvline(at, color="0.6", linewidth=0.8, linestyle="-.")
    return legend
