"""What all figures share: each agent's look, curves, axes, the legend and saving."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from perfenv.core.pages import figure_bytes

# Okabe and Ito's palette, which colour-blind readers can tell apart, and six more from Paul Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#555555", "#AA4499", "#117733"),
)
_MARKERS = "os^DvP"
_REFERENCES = {
    "optimum": ("optimum", ()),
    "start": ("start", (5, 3)),
    "stable_point": ("stable point", (5, 3)),
    "feedback": ("best feedback policy", (1, 2)),
}
_MOST_TICKS = 7
# In inches, for the legend's 8.5-point type: a letter, an entry's sample of line, and a row.
_LETTER, _HANDLE, _ROW = 0.068, 0.55, 0.19

Style = dict[str, Any]
Styles = dict[str, Style]
Legend = dict[str, Line2D]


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


def draw_curve(axes: Axes, figures: pd.DataFrame, style: Style) -> Line2D:
    """A median and its band."""
    figures = figures[figures["median"].notna()]
    median = figures["median"].where(np.isfinite(figures["median"]))
    _draw_band(axes, figures, style["color"])
    if len(infinite := figures.index[median.isna()]):
        top = {"transform": axes.get_xaxis_transform(), "clip_on": False, "color": style["color"]}
        row = sum(isinstance(drawn, PathCollection) for drawn in axes.collections)
        heights = np.full(len(infinite), 1 + 0.03 * row)
        axes.scatter(infinite, heights, s=40, marker=r"$\infty$", lw=0.2, **top)
    return axes.plot(figures.index, median, **{"markevery": slice(None, None, -5), **style})[0]


def _draw_band(axes: Axes, figures: pd.DataFrame, colour: str) -> None:
    """Where it has no upper end it reaches the top, and does not stretch the axis."""
    ends = pd.concat([figures.low, figures.high]).loc[np.isfinite]
    high = figures.high.clip(upper=1e6 * (ends.abs().max() or 1.0))
    edges = map(np.ma.masked_invalid, (figures.index, figures.low, high))
    band = FillBetweenPolyCollection("x", *edges, color=colour, alpha=0.13, linewidth=0)
    axes.add_collection(band, autolim=False)
    axes.update_datalim(list(ends.items()))


def draw_references(axes: Axes, edges: ArrayLike, levels: Mapping[str, ArrayLike]) -> Legend:
    """A black line for each reference: at one level, or at one between each two of `edges`."""
    legend = {}
    for name, own in levels.items():
        label, dashes = _REFERENCES[name]
        steps = np.broadcast_to(own, np.size(edges) - 1)
        (legend[label],) = axes.step(edges, [steps[0], *steps], "k", linewidth=0.8, dashes=dashes)
    return legend


def label_axes(axes: Axes, x: str, y: str, positions: Iterable[float]) -> None:
    """The x axis spans `positions`, even where every run has failed."""
    first, last = min(positions), max(positions)
    axes.update_datalim([(first, 0), (last, 0)], updatey=False)
    axes.set_xscale("log" if 0 < 20 * first <= last else "linear")
    axes.xaxis.set_minor_locator(ticker.NullLocator())  # their labels collide on a short axis
    axes.autoscale(axis="x")
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(textwrap.fill(y, 28, max_lines=2), parse_math=False)
    axes.margins(x=0.01)
    lighten(axes)


def lighten(axes: Axes) -> None:
    """Two spines, and a faint grid."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)


def fit_excess_scale(axes: Axes, curves: list[pd.DataFrame], levels: list[ArrayLike]) -> None:
    """Logarithmic, and on both sides of 0 only where something beats the best fixed θ."""
    medians = [own["median"][np.isfinite(own["median"])] for own in curves]
    highs = [own.high[np.isfinite(own.high)] for own in curves]
    values = np.nan_to_num(np.hstack([*medians, *highs, *levels, 0]), posinf=0, neginf=0)
    top = abs(values).max() or 1.0
    lows = [abs(own[own != 0]).quantile(0.05) for own in medians if own.any()]
    linear = 10.0 ** math.floor(math.log10(max(min([top, *lows]), top * 1e-6)))
    if values.min() < 0:  # a brief dip below 0 must not take half the axis
        linear = max(linear, 10.0 ** (math.floor(math.log10(-values.min())) - 1))
    low, high = min(1.8 * values.min(), -0.25 * linear), max(1.8 * values.max(), linear)
    axes.set_yscale("symlog", linthresh=linear, linscale=0.6)
    axes.set_ylim(low, high)
    powers = linear * 10.0 ** np.arange(math.ceil(math.log10(2 * top / linear)) + 1)
    stride = math.ceil((np.sum(powers <= high) + np.sum(-powers >= low)) / _MOST_TICKS)
    powers = powers[stride - 1 :: stride]
    axes.set_yticks([tick for tick in (*-powers, 0, *powers) if low <= tick <= high])
    axes.yaxis.set_minor_locator(ticker.NullLocator())


def add_legend(figure: Figure, legend: Legend) -> None:
    """Put it below, in as many columns as fit. Its words are the user's, so are never maths."""
    labels = [textwrap.shorten(label, 60) for label in legend]
    widths = sorted((_HANDLE + _LETTER * len(label) for label in labels), reverse=True)
    columns = max(1, int(np.sum(np.cumsum(widths) <= figure.get_figwidth())))
    rows = math.ceil(len(labels) / columns)
    figure.set_figheight(figure.get_figheight() + _ROW * rows)
    box = figure.legend(
        legend.values(),
        labels,
        loc="outside lower center",
        frameon=False,
        fontsize=8.5,
        columnspacing=1.4,
        ncols=math.ceil(len(labels) / rows),
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def files_of(figure: Figure, stem: str) -> dict[str, bytes]:
    """A PNG and a PDF by name, the latter with fonts that publishers accept."""
    png = figure_bytes(figure, "png", dpi=200)
    figure.set_layout_engine("none")  # laid out once is enough
    with rc_context({"pdf.fonttype": 42}):
        pdf = figure_bytes(figure, "pdf", metadata={"CreationDate": None})
    return {f"{stem}.png": png, f"{stem}.pdf": pdf}
