"""Which figures and tables a study has, and the names of their files."""

import dataclasses
import functools
import re
from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

from perfenv.study.manifest import EnvEntry
from perfenv.study.report import plots, tables
from perfenv.study.report.drawing import Styles
from perfenv.study.report.rewards import THETA_CAPTION
from perfenv.study.report.sweeps import Sweep
from perfenv.study.variants import title

_REWARD_CAPTION = (
    "The long-run {reward} at the {theta}s recommended so far, and what was earned on the way, "
    "against the old {theta}s."
)


@dataclasses.dataclass
class Exhibit:
    """A figure, a table or both."""

    stem: str
    caption: str
    draw: Callable[[Styles], Figure] | None
    cells: pd.DataFrame | None = None

    def names(self, stem: str) -> list[str]:
        """Those of its files, if they are called `stem`."""
        figures = [f"figures/{stem}.png", f"figures/{stem}.pdf"] * (self.draw is not None)
        return figures + [f"tables/{stem}.md", f"tables/{stem}.tex"] * (self.cells is not None)


def env_exhibits(
    number: int, env: EnvEntry, rows: pd.DataFrame, recommendations: pd.DataFrame, rank_by: str
) -> list[Exhibit]:
    stem = _file_stem(number, title(env["env"], env["variant"]))
    cost = "regret" if rows.regret.notna().any() else "mean loss paid"
    caption = f"The risk of each recommendation, and the {cost} on the way to it."
    if words := env.get("wording"):
        caption = _REWARD_CAPTION.format_map(words)
    draw = functools.partial(plots.reward_figure if words else plots.learning_figure, env, rows)
    exhibits = [Exhibit(stem, caption, draw, tables.ranking_cells(env, rows, rank_by))]
    if (cells := tables.metric_cells(env, rows, rank_by)) is not None:
        caption = "The long-run mean of each metric under each recommendation."
        draw = functools.partial(plots.metric_figure, env, rows)
        exhibits.append(Exhibit(f"{stem}_metrics", caption, draw, cells))
    if recommendations.samples.nunique() > 1:
        size = recommendations.filter(like="theta_").notna().any().sum()
        part = f"The first {plots.MOST_PANELS} coordinates of the" * int(size > plots.MOST_PANELS)
        caption = f"{part or 'The'} recommended θ, whose numbers are in thetas.csv."
        if words:
            final = tables.theta_cells(env, rows, recommendations)
            exhibits.append(Exhibit(f"{stem}_final", THETA_CAPTION.format_map(words), None, final))
            first = f"first {plots.MOST_PANELS} " * int(size > plots.MOST_PANELS)
            caption = f"The {first}recommended {words['theta']}s over time, as in thetas.csv."
        draw = functools.partial(plots.theta_figure, env, recommendations)
        exhibits.append(Exhibit(f"{stem}_theta", caption, draw))
    return exhibits


def sweep_exhibit(number: int, sweep: Sweep) -> Exhibit:
    stem = _file_stem(number, f"sweep {sweep.heading} {' '.join(sweep.names)}")
    draw = None if sweep.positions is None else functools.partial(plots.sweep_figure, sweep)
    return Exhibit(stem, f"The {sweep.caption}.", draw, sweep.cells())


def _file_stem(number: int, heading: str) -> str:
    words = re.findall("[a-z0-9]+", heading.lower().replace("perfenv/", ""))
    return f"{number}-{'-'.join(words) or 'env'}"[:80]
