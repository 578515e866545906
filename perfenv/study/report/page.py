"""Everything that is drawn from a stored study: the CSV files, figures, tables and report.html."""

import base64
import dataclasses
import json
import re
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from perfenv.core.files import write_atomically
from perfenv.study.manifest import AgentEntry, EnvEntry
from perfenv.study.report import digits, findings, plots, tables
from perfenv.study.report.drawing import Styles
from perfenv.study.report.sweeps import Sweep, sweeps_of
from perfenv.study.results import AGENT, Study
from perfenv.study.variants import title

# In the CSV files, where pandas would read an empty cell as missing and drop it from every group.
NO_VARIANT = "default"
_SHOWN_COORDINATES = 50

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("perfenv.study.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)


@dataclasses.dataclass
class _Exhibit:
    """A figure, a table or both, written to files called `stem` and shown on the page."""

    folder: Path
    stem: str
    caption: str
    figure: dataclasses.InitVar[Figure | None]
    cells: pd.DataFrame | None = None
    image: str | None = None
    inches: float = 0

    def __post_init__(self, figure: Figure | None) -> None:
        if self.cells is not None:
            write_atomically(self.folder / f"tables/{self.stem}.md", tables.markdown(self.cells))
            narrow = tables.without_repeats(self.cells)
            write_atomically(self.folder / f"tables/{self.stem}.tex", tables.latex(narrow))
        if figure is not None:
            plots.save(figure, self.folder / "figures" / self.stem)
            png = (self.folder / "figures" / f"{self.stem}.png").read_bytes()
            self.image, self.inches = base64.b64encode(png).decode(), figure.get_figwidth()


@dataclasses.dataclass
class _Section:
    heading: str
    env: EnvEntry
    verdict: str
    exhibits: list[_Exhibit]
    references: dict[str, str]
    thetas: dict[str, str]
    seconds: dict[str, float]
    entries: list[AgentEntry]


def write_outputs(study: Study) -> None:
    recommendations, thetas, times = study.recommendations, study.thetas, study.times
    for name, frame in (("results.csv", study.frame), ("thetas.csv", recommendations)):
        named = frame.assign(variant=frame.variant.replace("", NO_VARIANT))
        write_atomically(study.folder / name, tables.csv(named))
    styles, sections = plots.agent_styles(study.frame), []
    for number, (env, rows) in enumerate(study.by_env(), 1):
        place = env["env"], env["variant"]
        shown = digits.digits_to_tell_apart(env["references"].values(), least=6)
        section = _Section(
            title(*place),
            env,
            findings.verdict(env, rows, study.rank_by),
            _exhibits(study, number, env, rows, _at(place, recommendations), styles),
            {name: digits.with_margin(x, 0, shown) for name, x in env["references"].items()},
            _mean_thetas(_at(place, thetas)),
            _at(place, times).groupby("agent", sort=False).seconds.median().dropna().to_dict(),
            [e for e in study.manifest["entries"] if (e["env"], e["variant"]) == place],
        )
        sections.append(section)
    causes = study.failures.groupby([*AGENT, "status"], sort=False)
    page = _PAGES.get_template("report.html.jinja").render(
        manifest=study.manifest,
        rank_by=study.rank_by,
        sections=sections,
        sweeps=[
            (sweep, _sweep_exhibit(study.folder, number, sweep, styles))
            for number, sweep in enumerate(sweeps_of(study), 1)
        ],
        cautions=list(findings.cautions(study)),
        failures=causes.agg(seeds=("seed", list), error=("error", "first"))
        .reset_index()
        .to_dict("records"),
        failed=len(study.failures),
        has_policy=(study.frame.kind == "policy").any(),
        text_columns=tables.TEXT_COLUMNS,
    )
    write_atomically(study.folder / "report.html", page)


def _exhibits(
    study: Study,
    number: int,
    env: EnvEntry,
    rows: pd.DataFrame,
    recommendations: pd.DataFrame,
    styles: Styles,
) -> list[_Exhibit]:
    folder, stem = study.folder, _file_stem(number, title(env["env"], env["variant"]))
    cost = "regret" if "optimum" in env["references"] else "mean loss paid"
    exhibits = [
        _Exhibit(
            folder,
            stem,
            f"The risk of each recommendation, and the {cost} on the way to it.",
            plots.learning_figure(env, rows, styles),
            tables.ranking_cells(env, rows, study.rank_by),
        )
    ]
    if (cells := tables.metric_cells(rows, study.rank_by)) is not None:
        caption = "The long-run mean of each metric under each recommendation."
        figure = plots.metric_figure(env, rows, styles)
        exhibits.append(_Exhibit(folder, f"{stem}_metrics", caption, figure, cells))
    if recommendations.samples.nunique() > 1:
        size = recommendations.filter(like="theta_").notna().any().sum()
        part = f"The first {plots.MOST_PANELS} coordinates of the" * int(size > plots.MOST_PANELS)
        caption = f"{part or 'The'} recommended θ, whose numbers are in thetas.csv."
        figure = plots.theta_figure(env, recommendations, styles)
        exhibits.append(_Exhibit(folder, f"{stem}_theta", caption, figure))
    return exhibits


def _sweep_exhibit(folder: Path, number: int, sweep: Sweep, styles: Styles) -> _Exhibit:
    stem = _file_stem(number, f"sweep {sweep.heading} {' '.join(sweep.names)}")
    figure = None if sweep.positions is None else plots.sweep_figure(sweep, styles)
    return _Exhibit(folder, stem, f"The {sweep.caption}.", figure, sweep.cells())


def _at(place: tuple[str, str], frame: pd.DataFrame) -> pd.DataFrame:
    return frame[(frame.env == place[0]) & (frame.variant == place[1])]


def _mean_thetas(thetas: pd.DataFrame) -> dict[str, str]:
    means = {
        str(agent): np.mean(list(own), axis=0).ravel()
        for agent, own in thetas.groupby("agent", sort=False).theta
    }
    return {
        agent: ", ".join(f"{x:.4g}" for x in mean[:_SHOWN_COORDINATES])
        + ", …" * (mean.size > _SHOWN_COORDINATES)
        for agent, mean in means.items()
    }


def _file_stem(number: int, heading: str) -> str:
    words = re.findall("[a-z0-9]+", heading.lower().replace("perfenv/", ""))
    return f"{number}-{'-'.join(words) or 'env'}"[:80]
