"""Everything that is drawn from a stored study: the CSV files, figures, tables and report.html."""

import base64
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from perfenv.study.manifest import AgentEntry, EnvEntry
from perfenv.study.report import digits, drawing, findings, rewards, tables
from perfenv.study.report.exhibits import Exhibit, env_exhibits, sweep_exhibit
from perfenv.study.report.outputs import Outputs, numbered
from perfenv.study.report.sweeps import sweeps_of
from perfenv.study.results import AGENT, Study, at_place
from perfenv.study.statistics import Z
from perfenv.study.variants import title

FIXED_NAMES = ("results.csv", "thetas.csv", "report.html")
PAPER_NAMES = ("figure1.png", "figure1.pdf", "figure1.csv", "claims.md")
"""What `perfenv reproduce` writes beside them."""
# In the CSV files, where pandas would read an empty cell as missing and drop it from every group.
NO_VARIANT = "default"
_SHOWN_COORDINATES = 50
_CLAIMS_HEAD = b"| Problem | Paper | Measured | Verdict |"

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("perfenv.study.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)


@dataclasses.dataclass
class _Shown:
    """An exhibit as the page shows it."""

    stem: str
    caption: str
    cells: pd.DataFrame | None
    image: str | None = None
    inches: float = 0


@dataclasses.dataclass
class _Section:
    heading: str
    env: EnvEntry
    verdict: str
    exhibits: list[_Shown]
    references: dict[str, str]
    thetas: dict[str, str]
    seconds: dict[str, float]
    entries: list[AgentEntry]


def outputs_of(folder: Path) -> Outputs:
    """What has been drawn in `folder`, from the study that it now holds."""
    return Outputs(folder, lambda: _names_drawn(folder))


def write_outputs(study: Study) -> None:
    outputs, styles = outputs_of(study.folder), drawing.agent_styles(study.frame)
    recommendations, thetas, times = study.recommendations, study.thetas, study.times
    files = {
        name: tables.csv(frame.assign(variant=frame.variant.replace("", NO_VARIANT))).encode()
        for name, frame in (("results.csv", study.frame), ("thetas.csv", recommendations))
    }
    outputs.write(files)  # the numbers first, whatever becomes of the figures
    files.clear()

    def show(exhibit: Exhibit) -> _Shown:
        stem = next(
            s for s in numbered(exhibit.stem) if all(map(outputs.is_free, exhibit.names(s)))
        )
        shown = _Shown(stem, exhibit.caption, exhibit.cells)
        if exhibit.cells is not None:
            files[f"tables/{stem}.md"] = tables.markdown(exhibit.cells).encode()
            files[f"tables/{stem}.tex"] = tables.latex(tables.to_fit(exhibit.cells)).encode()
        if exhibit.draw is not None:
            figure = exhibit.draw(styles)
            files.update(drawing.files_of(figure, f"figures/{stem}"))
            shown.image = base64.b64encode(files[f"figures/{stem}.png"]).decode()
            shown.inches = figure.get_figwidth()
        return shown

    sections, envs = [], study.manifest["envs"]
    for number, (env, rows) in enumerate(study.by_env(), 1):
        place = env["env"], env["variant"]
        exhibits = env_exhibits(number, env, rows, at_place(place, recommendations), study.rank_by)
        section = _Section(
            title(*place),
            env,
            findings.verdict(env, rows, study.rank_by),
            list(map(show, exhibits)),
            _references(env),
            _median_thetas(at_place(place, thetas)),
            at_place(place, times).groupby("agent", sort=False).seconds.median().dropna().to_dict(),
            [e for e in study.manifest["entries"] if (e["env"], e["variant"]) == place],
        )
        sections.append(section)
    causes = study.failures.groupby([*AGENT, "status"], sort=False)
    page = _PAGES.get_template("report.html.jinja").render(
        manifest=study.manifest,
        ranked_by=" or ".join(dict.fromkeys(rewards.noun(env, study.rank_by) for env in envs)),
        key_to_rewards=rewards.key_to_rewards,
        sections=sections,
        sweeps=[
            (sweep, show(sweep_exhibit(number, sweep)))
            for number, sweep in enumerate(sweeps_of(study), 1)
        ],
        key_to_figures=findings.key_to_figures(study.manifest["settings"]["seeds"], envs),
        cautions=list(findings.cautions(study)),
        failures=causes.agg(seeds=("seed", list), error=("error", "first"))
        .reset_index()
        .to_dict("records"),
        failed=len(study.failures),
        has_policy=(study.frame.kind == "policy").any(),
        text_columns=tables.TEXT_COLUMNS,
    )
    outputs.write(files | {"report.html": page.encode()})


def _names_drawn(folder: Path) -> Iterator[str]:
    """Formats 1 and 2 kept no index of their files, but their names follow from the study."""
    if not (folder / "study.json").exists():
        return
    study = Study(folder)
    recommendations = study.recommendations
    exhibits = [sweep_exhibit(*pair) for pair in enumerate(sweeps_of(study), 1)]
    for number, (env, rows) in enumerate(study.by_env(), 1):
        own = at_place((env["env"], env["variant"]), recommendations)
        exhibits += env_exhibits(number, env, rows, own, study.rank_by)
    yield from (name for exhibit in exhibits for name in exhibit.names(exhibit.stem))
    yield from FIXED_NAMES
    if (claims := folder / "claims.md").is_file() and claims.read_bytes().startswith(_CLAIMS_HEAD):
        yield from PAPER_NAMES


def _references(env: EnvEntry) -> dict[str, str]:
    shown = digits.digits_to_tell_apart(env["references"].values(), least=6)
    margins = {"optimum": Z * env["phases"][-1]["optimum_error"]}
    return {
        name: digits.with_margin(risk, margins.get(name, 0), shown)
        for name, risk in env["references"].items()
    }


def _median_thetas(thetas: pd.DataFrame) -> dict[str, str]:
    medians = {
        str(agent): np.median(list(own), axis=0).ravel()
        for agent, own in thetas.groupby("agent", sort=False).theta
    }
    return {
        agent: ", ".join(f"{x:.4g}" for x in median[:_SHOWN_COORDINATES])
        + ", …" * (median.size > _SHOWN_COORDINATES)
        for agent, median in medians.items()
    }
