import math
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from perfenv.cli import app
from perfenv.study import comparison, reproduction
from perfenv.study.report import digits, drawing, plots, tables
from perfenv.study.report.exhibits import Exhibit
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
    assert "with no range: that takes 5 seeds" in printed
    return Study(folder / "out")


def test_the_page_is_offline_and_counts_failures(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{4})', page)) == {"data", "#fai"}
    assert page.count("<img") == len(list(study.folder.glob("figures/*.png"))) == 9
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


def test_the_page_opens_with_the_overall_result_and_each_verdict(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    verdicts = re.findall('class="verdict">(.*)</p>', page)
    assert [re.split(r",| \(", verdict)[0] for verdict in verdicts] == [
        *["On perfenv/Pricing-v0"] * 2,
        "On perfenv/Regression-v0",
    ]
    assert "no agent finished" in verdicts[2]
    assert re.findall("<h2>(.*)</h2>", page[: page.index(verdicts[2])]) == [
        "Overall, on 2 of 3 envs",
        "On each env",
    ]


def test_sweeps_get_columns_and_tables(study):
    frame = pd.read_csv(study.folder / "results.csv")
    assert frame.groupby("variant").size().sum() == len(frame)
    assert set(frame.mixing_rate.dropna()) == {0.1, 1.0}
    assert set(frame.batch[frame.agent == "spsa batch=50"]) == {50}
    table = (study.folder / "tables/1-sweep-pricing-v0-mixing-rate.md").read_text("utf-8")
    header, _, *lines = (line.strip("| ").split(" | ") for line in table.splitlines())
    assert header == ["Agent", "Over seeds", r"mixing\_rate=0.1", r"mixing\_rate=1.0"]
    own = frame[(frame.agent == "spsa batch=5") & (frame.samples == 1000)]
    first = next(index for index, line in enumerate(lines) if line[0] == "spsa batch=5")
    for line, figure in zip(lines[first:], ("median", "mean", "max"), strict=False):
        expected = own.groupby("mixing_rate").excess_risk.agg(figure)
        assert list(map(float, line[-2:])) == pytest.approx(list(expected), rel=0.001)


def test_a_narrow_terminal_keeps_the_ranked_figures_on_one_line(study, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "90")
    head, _, *lines = str(study).split("\n\n")[4].splitlines()
    assert re.split("  +", head)[:6] == [
        "Rank",
        "Agent",
        "Excess",
        "Mean",
        "Worst seed",
        "Behind the best",
    ]
    assert (len(lines), len(head) <= 90) == (3, True)


def test_latex_uses_booktabs(study):
    rules = re.findall(
        r"\\(\w*rule|hline)", min(study.folder.glob("tables/*.tex")).read_text("utf-8")
    )
    assert "Agent & Excess & Mean & Worst seed & Behind the best & Regret &" in min(
        study.folder.glob("tables/*.tex")
    ).read_text("utf-8")
    assert rules == ["toprule", "midrule", "bottomrule"]
    assert r"$\Delta$ & 2$\times10^{-7}$" in tables.latex(pd.DataFrame([["Δ", "2e-07"]]))


def test_the_best_policy_is_marked_only_beside_a_policy(study):
    results = study.by_env[0]
    rows, styles = results.rows, drawing.agent_styles(results.rows)
    for kind, levels in (("model", [0, 62.5]), ("policy", [0, 62.5, -5.36])):
        figure = plots.learning_figure(replace(results, rows=rows.assign(kind=kind)), styles)
        left, right = figure.axes
        assert [line.get_ydata()[0] for line in left.lines[3:]] == pytest.approx(levels, abs=0.01)
        below_optimum = (left.transScale + left.transLimits).transform((100, 0))[1]
        assert below_optimum < 0.15 or kind == "policy"
    assert (figure.get_suptitle(), right.get_ylabel()) == ("", "regret")
    assert right.lines[0].get_ydata()[-1] == pytest.approx(
        rows[(rows.agent == LABEL) & (rows.samples == 1000)].regret.median()
    )


def test_each_coordinate_is_drawn_with_its_optimum(study):
    figure = plots.theta_figure(study.by_env[0], drawing.agent_styles(study.frame))
    assert [axes.lines[-1].get_ydata()[0] for axes in figure.axes] == [5, -5, -5, 5, -5]


def test_report_rebuilds_everything(study, tmp_path, monkeypatch):
    def files_of(figure, stem, draw=drawing.files_of):
        """One figure shows that drawing repeats, and the rest are taken as they were."""
        if stem.endswith("0-1"):
            return draw(figure, stem)
        return {stem + end: (study.folder / (stem + end)).read_bytes() for end in (".png", ".pdf")}

    assert list(study.folder.glob("figures/*0-1.png"))
    monkeypatch.setattr(drawing, "files_of", files_of)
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
    ("figures", "text"),
    [
        ((0.1623, 0.0521, 104.3), "0.16 [0.052, 104]"),
        ((-62.342, -62.451, 41.5), "−62.34 [−62.45, 42]"),
        ((2.1e-7, 1.5e-8, 0.0031), "2.1e-07 [1.5e-08, 0.0031]"),
        ((1195741, 1100000, 1300123), "1,196,000 [1,100,000, 1,300,000]"),
        ((1.5, 0, math.inf), "1.5 [0, ∞]"),
        ((math.inf, 2.04, math.inf), "∞ [2.0, ∞]"),
        ((4.0441, 4.0441, 4.0441), "4.044"),
        ((4.0441, 4.0441 - 3e-13, 4.0441 + 3e-13), "4.044"),
        ((4.0441, 4.0441, 4.059), "4.044 [4.044, 4.059]"),
        ((4.0441, math.nan, math.nan), "4.044"),
        ((math.inf, math.nan, math.nan), "∞"),
        ((1e9 + 1, 1e9 + 0.5, 1e9 + 1.5), "1000000001.00 [1000000000.50, 1000000001.50]"),
    ],
)
def test_each_end_of_a_range_has_the_digits_that_it_earns(figures, text):
    assert digits.with_range(*figures) == text


def test_figures_that_differ_look_different():
    assert digits.plain([1e9, 1e9 + 1]) == ["1,000,000,000", "1,000,000,001"]
    assert digits.column(*[[1.00001, 1.00002, 2 / 3]] * 3) == ["1.00001", "1.00002", "0.666667"]


def test_a_band_with_no_upper_end_reaches_the_top_and_keeps_the_scale():
    axes = Figure().subplots()
    figures = pd.DataFrame({"median": 2.0, "low": 1.0, "high": [3, 3, math.inf, math.inf]})
    drawing.draw_curve(axes, figures, {"color": "k"})
    bottom, top = axes.get_ylim()
    assert (bottom, top) == pytest.approx((1, 3), abs=0.2)
    paths = [path for band in axes.collections for path in band.get_paths()]
    assert [any(path.contains_point((x, top)) for path in paths) for x in (0.5, 2.5)] == [0, 1]


@pytest.mark.parametrize(
    ("slopes", "verdict"),
    [
        ([-0.4, -0.35, -0.3, -0.25, -0.2], "holds"),
        ([-0.7, -0.5, -0.3, 0.1, 0.4], "within noise"),
        ([-0.2, -0.15, -0.1, -0.05, -0.01], "does not hold"),
    ],
)
def test_the_papers_rate_holds_only_where_a_fall_was_shown(slopes, verdict):
    rows = pd.DataFrame(
        {"seed": seed, "samples": samples, "grad_norm_sq": samples**slope}
        for seed, slope in enumerate(slopes)
        for samples in (100, 1000, 10_000)
    )
    assert reproduction._rate(rows)[-1] == verdict


def test_reproduce_reports_claims_that_fail_too(tmp_path, monkeypatch):
    settings = reproduction.read_study_file(reproduction.SETTINGS) | {"seeds": 5}
    monkeypatch.setattr(reproduction, "read_study_file", lambda path: settings)
    monkeypatch.setattr(reproduction, "QUICK_SAMPLES", 300)
    monkeypatch.setattr(comparison, "write_outputs", lambda study: None)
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


def test_a_page_says_why_a_wide_theta_stayed_and_does_not_list_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Exhibit, "files", lambda self, styles: dict.fromkeys(self.names(self.stem), b"")
    )
    options = {"samples": 20, "seeds": 1, "jobs": 1, "out": tmp_path, "progress": False}
    comparison.compare("perfenv/WideRegression-v0", ["perfgd"], **options)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "a fit to 1,003 rounds, which is 1,047,132 samples" in page
    assert "and 997 more, all kept in study.json" in page
    assert (tmp_path / "study.json").read_text("utf-8").count("0.0,") >= 999
    assert page.count("0.0,") < 30
