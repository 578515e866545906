import re
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from perfenv.cli import app
from perfenv.study import reproduction
from perfenv.study.report import plots, tables
from perfenv.study.results import Study

LABEL = "=1+1 <b>_$x^$ & 5% | λ"
STUDY = f"""
samples = 1e3
seeds = 3
agents = [
    {{ name = "dfo", label = '{LABEL}' }},
    {{ name = "spsa", sweep = {{ batch = [5, 50] }} }},
]

[[envs]]
id = "perfenv/Pricing-v0"
sweep = {{ mixing_rate = [0.1, 1.0] }}

[[envs]]
id = "Regression-v0"
fields = {{ bounds = [-inf, inf] }}
agents = [{{ name = "dfo", label = "wild", settings = {{ eta0 = 100 }} }}]
"""


def perfenv_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "study.toml").write_text("\ufeff" + STUDY, encoding="utf-8", newline="\r\n")
    printed = perfenv_command(
        "compare", folder / "study.toml", "--out", folder / "out", "--jobs", 1
    ).output
    assert LABEL in printed
    assert "Expect about" in printed
    return Study(folder / "out")


def test_the_page_is_offline_and_counts_failures(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{4})', page)) == {"data", "#fai"}
    assert page.count("<img") == 4
    assert "3 of 21 runs failed" in page
    assert "lower eta0" in page


def test_sweeps_are_named(study):
    assert set(study.frame.variant) == {"mixing_rate=0.1", "mixing_rate=1.0", ""}
    assert set(study.frame.agent) == {LABEL, "spsa batch=5", "spsa batch=50", "wild"}


def test_labels_stay_text(study):
    def read(pattern):
        return min(study.folder.glob(pattern)).read_text(encoding="utf-8")

    assert "<b>" not in read("report.html")
    assert "=1+1 &lt;b&gt;_$x^$ &amp; 5% | λ" in read("report.html")
    assert (
        r"=1+1 \textless{}b\textgreater{}\_\$x\textasciicircum{}\$ \& 5\% \textbar{} $\lambda$"
        in read("tables/*.tex")
    )
    assert r"=1+1 \<b\>\_\$x^\$ \& 5% \| λ" in read("tables/*.md")
    assert pd.read_csv(study.folder / "results.csv").agent[0] == f"'{LABEL}"


def test_the_figure_has_its_reference_lines(study):
    env, rows = study.by_env()[0]
    axes = plots.learning_figure(env, rows, plots.agent_styles(rows)).axes[0]
    assert [line.get_ydata()[0] for line in axes.lines[3:]] == pytest.approx(
        [0, 62.5, -5.36], abs=0.01
    )
    assert axes.get_yscale() == "symlog"


def test_report_rebuilds_everything(study, tmp_path):
    copy = shutil.copytree(
        study.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("figures", "tables", "re*")
    )
    perfenv_command("report", copy)
    for pattern in ("*.html", "*.csv", "figures/*.png", "figures/*.pdf", "tables/*"):
        originals, rebuilt = (
            [path.read_bytes() for path in sorted(own.glob(pattern))]
            for own in (study.folder, copy)
        )
        assert originals
        assert originals == rebuilt


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (-62.456, 0.123, "−62.46 ± 0.12"),
        (1234.5, 210, "1234 ± 210"),
        (4.0441, 0, "4.044"),
        (2e-7, 1.5e-7, "2e-07 ± 1.5e-07"),
    ],
)
def test_figures_have_the_digits_their_margins_earn(mean, margin, text):
    assert tables.with_margin(mean, margin) == text


def test_reproduce_reports_claims_that_fail_too(tmp_path, monkeypatch):
    monkeypatch.setattr(reproduction, "QUICK_SAMPLES", 300)
    perfenv_command("reproduce", "--quick", "--out", tmp_path, "--jobs", 1)
    claims = (tmp_path / "claims.md").read_text(encoding="utf-8")
    assert re.search(r"Pricing \| DFO\(0.5\) finds the optimum .* does not hold", claims)
    assert re.search(r"Quartic \| SGD-GD misses the optimum .*\| holds", claims)
    assert pd.read_csv(tmp_path / "figure1.csv").groupby("env").agent.nunique().tolist() == [
        4,
        6,
        5,
    ]
    assert (tmp_path / "figure1.png").read_bytes().startswith(b"\x89PNG")
