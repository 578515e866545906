"""Writing a stored study's CSV files, figures, tables and report.html."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from perfenv.core.pages import render
from perfenv.study.env_results import AGENT, EnvResults
from perfenv.study.report import digits, drawing, findings, overall, tables
from perfenv.study.report.exhibits import exhibits_of, overall_exhibit
from perfenv.study.report.outputs import Outputs, numbered
from perfenv.study.results import Study
from perfenv.study.statistics import Z
from perfenv.tables.output import csv

FIXED_NAMES = ("results.csv", "thetas.csv", "report.html")
PAPER_NAMES = ("figure1.png", "figure1.pdf", "figure1.csv", "claims.md")
"""What `perfenv reproduce` writes beside them."""
# In the CSV files, where pandas would read an empty cell as missing and drop it from every group.
_NO_VARIANT = "default"
# Files that only some studies without an index wrote: how one of them begins, and all their names.
_SIGNATURES = {
    "claims.md": (b"| Problem | Paper | Measured | Verdict |", PAPER_NAMES),
    "thetas.csv": (b"env,variant,agent,seed,samples", ["thetas.csv"]),
}


def outputs_of(folder: Path) -> Outputs:
    """The files that have been written in `folder`, for the study that it now holds."""
    return Outputs(folder, _names_without_index(folder))


def write_outputs(study: Study) -> None:
    outputs, styles = outputs_of(study.folder), drawing.agent_styles(study.frame)
    outputs.write(  # the numbers first, whatever becomes of the figures
        {
            name: csv(frame.assign(variant=frame.variant.replace("", _NO_VARIANT))).encode()
            for name, frame in (("results.csv", study.frame), ("thetas.csv", study.recommendations))
        }
    )
    exhibits, files = exhibits_of(study.by_env), dict[str, bytes]()
    whole, no_overall = overall.opening(study.by_env)
    first = [overall_exhibit(whole)] if whole else []
    for own in itertools.chain(first, *exhibits.values()):
        own.stem = next(s for s in numbered(own.stem) if all(map(outputs.is_free, own.names(s))))
        files |= own.files(styles)
    causes = study.failures.groupby([*AGENT, "status"], sort=False, as_index=False)
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        study=study,
        ranked_by=" or ".join(dict.fromkeys(own.noun(study.rank_by) for own in study.by_env)),
        overall=overall,
        whole=whole,
        overall_exhibits=first,
        no_overall=no_overall,
        exhibits=exhibits,
        files=files,
        failures=causes.agg(seeds=("seed", list), error=("error", "first")).to_dict("records"),
        findings=findings,
        references=_references,
        text_columns=tables.TEXT_COLUMNS,
    )
    outputs.write(files | {"report.html": page.encode()})


def _names_without_index(folder: Path) -> Iterator[str]:
    """Where a folder has no index of its study's files, their names follow from the study."""
    if (folder / "study.json").exists():
        yield from ("results.csv", "report.html")
        for exhibit in itertools.chain(*exhibits_of(Study(folder).by_env).values()):
            yield from exhibit.names(exhibit.stem)
        for name, (beginning, names) in _SIGNATURES.items():
            if (folder / name).is_file() and (folder / name).read_bytes().startswith(beginning):
                yield from names


def _references(results: EnvResults) -> dict[str, str]:
    """The risks of the optimum and the like. A simulated optimum's has its range."""
    risks = results.env["references"]
    shown = digits.digits_to_tell_apart(risks.values(), least=6)
    margins = dict.fromkeys(risks, 0.0) | {
        "optimum": Z * results.env["phases"][-1]["optimum_error"]
    }
    return {
        name: digits.with_range(risk, risk - margins[name], risk + margins[name], shown)
        for name, risk in risks.items()
    }
