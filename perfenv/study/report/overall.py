"""The overall table and the performance profile, and what a reader must know about them."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from perfenv.study.env_results import EnvResults
from perfenv.study.overall import Overall
from perfenv.study.report import drawing
from perfenv.study.report.digits import share
from perfenv.study.report.findings import listed
from perfenv.study.scores import RANKS_LIKE
from perfenv.study.shares import Shares
from perfenv.study.statistics import Z

CAPTION = (
    "The performance profile: the share of each agent's runs that score above each level. Higher "
    "is better. A band holds at each level on its own. If most runs are within 0.1 of 1, the axis "
    "is logarithmic in the distance from 1."
)
# By the number of seeds, how often the IQM's range held the truth in benchmarks/overall_ranges.py.
_HELD = {2: "49 to 80%", 3: "65 to 87%", 5: "76 to 93%", 10: "83 to 95%"}
_ROUGH_SCALE = 0.1
_THRESHOLDS, _FINEST, _MOST_TICKS = 600, 1e-8, 10


def opening(envs: list[EnvResults]) -> tuple[Overall | None, list[str]]:
    """For several envs, their overall result, or else a sentence on why there is none."""
    if len(envs) < 2:
        return None, []
    try:
        return Overall(envs), []
    except ValueError as error:
        return None, [f"There is no overall result, as {error}."]


def heading(overall: Overall) -> str:
    count, total = len(overall.envs), len(overall.every_env)
    return f"Overall, on {count} {f'of {total} ' * (count < total)}envs"


def cells(overall: Overall) -> pd.DataFrame:
    table = overall.table.dropna(subset="iqm")
    first, *others = table.agent
    columns = {"Agent": table.agent, "IQM": list(map(share, table.iqm, table.low, table.high))}
    if others:
        chances = [_chance(*overall.improvement(first, other)) for other in others]
        columns[f"P({first} is better)"] = ["-", *chances]
    if table.seeds.nunique() > 1:
        columns["Seeds"] = table.seeds.astype(str)
    if table.lost.any():
        columns["Lost runs"] = table.lost.astype(str)
    return pd.DataFrame(columns)


def _chance(estimate: float, low: float, high: float) -> str:
    return f"{estimate:.2f}" + f" [{low:.2f}, {high:.2f}]" * (low < high)


def key(overall: Overall) -> str:
    """What the table's figures are, and how far its ranges can be trusted."""
    regret = RANKS_LIKE[overall.envs[0].results.rank_by] != "risk"
    seeds = min(map(len, overall.scores.values()))
    text = (
        "A run's score is the share of the starting excess that it removed"
        f"{', on average while learning' * regret}: 0 is the start, and 1 the optimum. IQM is "
        "the mean of the middle half of an agent's runs, and higher is better. "
    )
    if len(overall.scores) > 1:
        text += (
            "P is the probability of improvement: that a run of the first agent beats one of the "
            "other on the same env. "
        )
    if overall.shared_noise:
        return text + "There are no ranges, as an env's seeds share one noise."
    if overall.table.low.isna().all():
        return text + "One seed gives no range."
    tried = max(count for count in _HELD if count <= max(seeds, 2))
    return text + (
        "Brackets are stratified bootstrap ranges at a nominal 95%. They are too narrow with few "
        f"seeds: in trials with {tried}, an IQM's held the truth {_HELD[tried]} of the time."
    )


def cautions(overall: Overall) -> Iterator[str]:
    """Each way in which the table is not simply all runs, against known optima."""
    yield from filter(None, (_why_left_out(overall, own) for own in overall.every_env))
    if aside := sorted(set(overall.agents) - set(overall.scores)):
        yield (
            f"Not in the overall result, for want of runs on enough envs: {', '.join(aside)}. "
            "study.aggregate(agents=[...]) compares any agents on the envs that they share."
        )
    if unknown := [own.results.title for own in overall.envs if own.stand_in]:
        yield (
            f"No optimum is known on {', '.join(unknown)}, so the best result in the study stands "
            "in for it. Scores there depend on which agents ran."
        )
    for own in overall.envs:
        if Z * own.relative_error > _ROUGH_SCALE:
            yield (
                f"The starting excess on {own.results.title} is known only to ± "
                f"{Z * own.relative_error:.0%}, which the overall ranges leave out. Raise "
                "--score-samples to narrow it."
            )
    if overall.table.lost.any():
        yield (
            "A lost run is one that failed, diverged, or has an infinite risk or no score. It "
            "scores −1, or just under the worst other run on its env if that is lower. The IQM "
            "drops the worst quarter of runs, so P and the profile show a few lost runs better."
        )
    if any((own.results.runs.status == "missing").any() for own in overall.every_env):
        yield (
            "The study is not finished, so each agent counts only as many seeds as it has done on "
            "every env."
        )
    if len({own.results.env["env"] for own in overall.envs}) < len(overall.envs):
        yield "Each variant of a sweep counts as one env, and their seeds are resampled together."


def _why_left_out(overall: Overall, env: Shares) -> str:
    if any(env is own for own in overall.envs):
        return ""
    absent = sorted(set(overall.scores) - set(env.runs.agent))
    reason = env.no_scale or f"it has no runs of {listed(absent)}"
    lost = env.runs.agent[env.runs.lost].value_counts().sort_index()
    counts = ", ".join(f"{count} of {agent}" for agent, count in lost.items())
    return f"The overall result leaves out {env.results.title}, as {reason}." + (
        f" Runs that failed or have no finite score there: {counts}." * bool(counts)
    )


def profile_figure(overall: Overall, styles: drawing.Styles) -> Figure:
    """Drawn against score − 1, on a symmetric log scale, which is linear unless scores crowd 1."""
    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    axes, legend = figure.add_subplot(), {}
    gaps = np.concatenate([own.ravel() - 1 for own in overall.scores.values()])
    near = [abs(own - 1)[abs(own - 1) > _FINEST] for own in overall.scores.values()]
    finest = min([0.1, *(np.quantile(own, 0.25) for own in near if own.size)])
    crowded = np.median(abs(gaps)) < 0.1
    linear = 10.0 ** math.floor(math.log10(finest)) if crowded else 1.0
    ends = -2.5 if gaps.min() < -1.05 else -1.3, max(2 * gaps.max(), 0.3 * min(linear, 0.1))
    axes.set_xscale("symlog", linthresh=linear, linscale=0.9)
    scale = axes.xaxis.get_transform()
    left, right = scale.transform(ends)
    grid = scale.inverted().transform(np.linspace(left, right, _THRESHOLDS))
    for agent in overall.table.dropna(subset="iqm").agent:
        (above, low, high), style = overall.profile(agent, 1 + grid), styles[agent]
        alpha = 0.18 / len(overall.scores) ** 0.3
        axes.fill_between(grid, low, high, step="post", color=style["color"], alpha=alpha, lw=0)
        above[np.count_nonzero(above) + 1 :] = math.nan  # curves would pile up along 0
        marks = 5 * list(styles).index(agent) % 60, 60  # staggered, as curves often coincide
        (legend[agent],) = axes.step(grid, above, where="post", markevery=marks, **style)
    axes.axvline(0, color="k", linewidth=0.8)

    powers = 10.0 ** np.arange(round(math.log10(linear)), max(math.log10(ends[1]), 0) + 1)
    ticks = [tick for tick in (*-powers, 0, *powers) if ends[0] <= tick <= ends[1]]
    stride = math.ceil(len(ticks) / _MOST_TICKS)
    ticks = [tick for tick in ticks if not tick or round(math.log10(abs(tick))) % stride == 0]
    ticks += [-2] * (ends[0] < -2 and stride == 1) + [-0.75, -0.5, -0.25] * (not crowded)
    axes.set_xticks(ticks, [f"{1 + tick:.10g}".replace("-", "−") for tick in ticks], fontsize=8.5)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set(xlim=ends, ylim=(-0.02, 1.02), ylabel="share of runs with a score > τ")
    axes.set_xlabel("τ, the share of the starting excess removed")
    drawing.lighten(axes)
    drawing.add_legend(figure, legend)
    return figure
