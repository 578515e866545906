"""A study's figures. They have no titles, as a paper gives them captions."""

import math
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from perfenv.study.env_results import EnvResults
from perfenv.study.report import drawing
from perfenv.study.report.drawing import Legend, Styles
from perfenv.study.report.sweeps import Sweep
from perfenv.study.scores import METRIC, reference_risks
from perfenv.study.statistics import curve, metric_columns

MOST_PANELS = 24
# In inches: about a page's text, so that type keeps its size in a paper.
_WIDTH = 7.5
# More changes than this are a drift, and a line at each would hide the curves.
_MOST_MARKED_CHANGES = 10
_ABOVE_OPTIMUM = ("excess_risk", "regret")


class _Panel(NamedTuple):
    """One column of a frame against samples, with a curve for each agent."""

    column: str
    label: str
    levels: Mapping[str, ArrayLike] = {}
    """The references to mark, each for all phases or for each one. NaN is unknown."""
    title: str = ""


def learning_figure(results: EnvResults, styles: Styles) -> Figure:
    """The risk of each recommendation, beside the regret or else the loss paid on the way.

    For an env with a wording they are rewards, against those of the start.
    """
    env, rows, best = results.env, results.rows, reference_risks(results.env, "optimum")
    if words := results.words:
        rows = rows.assign(reward=-rows.risk, extra=results.extra_reward)
        levels = {"start": np.negative(env["start"]["risks"]), "optimum": -best}
        left = _Panel("reward", f"long-run {words['reward']} a {words['sample']}", levels)
        right = _Panel("extra", results.noun("regret"), {"start": 0})
    else:
        known, unit = "optimum" in env["references"], " (−return)" * (env["objective"] == "return")
        levels = {
            name: reference_risks(env, name) - np.nan_to_num(best)
            for name in env["references"]
            if name != "feedback" or (rows.kind == "policy").any()
        }
        label = "estimated " * env["estimated"] + "excess " * known + "risk" + unit
        left = _Panel("excess_risk" if known else "risk", label, levels)
        has_regret = rows.regret.notna().any()
        right = (
            _Panel("regret", "regret")
            if has_regret
            else _Panel("mean_loss", f"mean loss paid{unit}")
        )
    return _figure(results, rows, [left, right], styles, height=2.9)


def theta_figure(results: EnvResults, styles: Styles) -> Figure:
    """Each coordinate of θ against samples, with the optimum marked."""
    env, rows, panels = results.env, results.recommendations, []
    names = list(rows.filter(like="theta_"))
    optima = [np.ravel(own["optimum"] or [math.nan] * len(names)) for own in env["phases"]]
    for index, name in enumerate(names):
        best = [own[index] for own in optima]
        if words := results.words:
            levels = {"start": [env["start"]["theta"][index]], "optimum": best}
            panels.append(_Panel(name, words["theta"], levels, words["names"][index]))
        else:
            panels.append(_Panel(name, f"θ[{index}]" if len(names) > 1 else "θ", {"optimum": best}))
    return _figure(results, rows, panels, styles)


def metric_figure(results: EnvResults, styles: Styles) -> Figure:
    """The long-run mean of each metric under each recommendation."""
    panels = [_Panel(name, name.removeprefix(METRIC)) for name in metric_columns(results.rows)]
    return _figure(results, results.rows, panels, styles)


def sweep_figure(sweep: Sweep, styles: Styles) -> Figure:
    """The final score against the number that was swept."""
    table = sweep.table.assign(x=sweep.positions).set_index("x").sort_index(kind="stable")
    ends = {f"{sweep.score}_{end}": end for end in ("low", "high")}
    table = table[["agent", sweep.score, *ends]].rename(columns={sweep.score: "median", **ends})
    if not set(table.agent) <= set(styles):  # each line is a family of agents
        styles = drawing.agent_styles(sweep.table)
    figure, (axes,) = _grid(1, height=3.1)
    legend = {
        agent: drawing.draw_curve(axes, table[table.agent == agent], style | {"markevery": 1})
        for agent, style in styles.items()
        if agent in set(table.agent)
    }
    first, *paired = sweep.names
    label = f"{first}, with {', '.join(paired)}" if paired else first
    drawing.label_axes(axes, label, sweep.caption, table.index)
    if axes.get_xscale() == "log" and table.index[-1] < 1000 * table.index[0]:
        axes.locator_params("x", subs=(1, 2, 5))  # powers of ten alone would be too few
    axes.xaxis.set_major_formatter("{x:g}")
    if sweep.score in _ABOVE_OPTIMUM and not sweep.variants[0].words:
        drawing.fit_excess_scale(axes, [table], [0])
        levels = {"optimum": 0} if sweep.score == "excess_risk" else {}
        legend |= drawing.draw_references(axes, table.index[[0, -1]], levels)
    drawing.add_legend(figure, legend)
    return figure


def _figure(
    results: EnvResults,
    rows: pd.DataFrame,
    panels: list[_Panel],
    styles: Styles,
    height: float = 2.1,
) -> Figure:
    figure, grid = _grid(min(len(panels), MOST_PANELS), height)
    rows = rows[rows.samples >= min(100, rows.samples.max() / 100)]  # the first show only noise
    legend: Legend = {}
    for axes, panel in zip(grid, panels, strict=False):
        legend |= _draw_panel(axes, results, rows, panel, styles)
    drawing.add_legend(figure, legend)
    return figure


def _grid(count: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH if count > 1 else _WIDTH * 2 / 3, max(height * rows, 2.5)))
    figure.set_layout_engine("constrained", wspace=0.06)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _draw_panel(
    axes: Axes, results: EnvResults, rows: pd.DataFrame, panel: _Panel, styles: Styles
) -> Legend:
    env, words, failed = results.env, results.words, results.ranking.set_index("agent").failed
    by_agent = rows.groupby("agent", sort=False)
    curves, legend = {agent: curve(own, panel.column, env) for agent, own in by_agent}, {}
    for agent, own in curves.items():
        name = f"{agent} ({failed[agent]} failed)" if failed[agent] else agent
        legend[name] = drawing.draw_curve(axes, own, styles[agent])

    first, last = rows.samples.min(), rows.samples.max()
    changes = [phase["at"] for phase in env["phases"][1:]]
    levels = {name: own for name, own in panel.levels.items() if np.isfinite(own).any()}
    marked = drawing.draw_references(axes, np.maximum(first, [0, *changes, last]), levels)
    for at in changes if len(changes) <= _MOST_MARKED_CHANGES else ():
        if at >= first:
            marked["change"] = axes.axvline(at, color="0.6", linewidth=0.8, linestyle="-.")

    if words:
        drawing.label_axes(axes, f"{words['sample']}s", panel.label, [0, last])
        axes.ticklabel_format(useOffset=False, scilimits=(-6, 9))
        axes.set_title(textwrap.fill(panel.title, 26, max_lines=3), parse_math=False, fontsize=9)
        names = {"start": f"old {words['theta']}s", "optimum": f"best {words['theta']}s"}
        return legend | {names.get(name, name): line for name, line in marked.items()}
    drawing.label_axes(axes, "samples", panel.label, [first, last])
    if panel.column in _ABOVE_OPTIMUM:
        drawing.fit_excess_scale(axes, list(curves.values()), list(levels.values()))
    return legend | marked
