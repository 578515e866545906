"""Figure 1 of Liu, Li and Wai (2024), and the paper's claims beside our measurements."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from perfenv.core.files import write_atomically
from perfenv.study.comparison import read_study_file, run_study
from perfenv.study.report import drawing, tables
from perfenv.study.results import Study
from perfenv.study.statistics import curve, interval

SETTINGS = Path(__file__).with_name("paper.toml")
QUICK_SAMPLES = 10**6
PAPER_RATE = -0.312
# An agent has converged if it is left with under this share of the stable point's excess.
_CONVERGED_SHARE = 0.05
_SHOULD_CONVERGE = ("DFO(0.5)", "DFO(0.25)", "2pt-II")


class Claim(NamedTuple):
    problem: str
    paper: str
    measured: str
    verdict: str


def reproduce(out: Path, *, quick: bool, jobs: int | None) -> tuple[Study, pd.DataFrame]:
    """Run the study, and write `figure1.png`, `.pdf`, `.csv` and `claims.md` beside its report."""
    settings = read_study_file(SETTINGS) | ({"samples": QUICK_SAMPLES} if quick else {})
    study = run_study(settings, SETTINGS.parent, out, jobs=jobs)
    panels = _panels(study)
    drawing.save(_figure(study, panels), out / "figure1")
    write_atomically(out / "figure1.csv", tables.csv(panels))
    table = pd.DataFrame(claims(study)).rename(columns=str.capitalize)
    write_atomically(out / "claims.md", tables.markdown(table))
    return study, table


def claims(study: Study) -> Iterator[Claim]:
    quartic = study.by_env()[0][1]
    yield _rate(quartic[quartic.agent == "DFO(0.5)"])
    yield from _forgetting(quartic)
    for env, rows in study.by_env():
        gap = env["references"]["stable_point"] - env["references"]["optimum"]
        for agent, own in rows.groupby("agent", sort=False):
            excess, margin = curve(own, "excess_risk").iloc[-1]
            expected, converged = agent in _SHOULD_CONVERGE, excess < _CONVERGED_SHARE * gap
            yield Claim(
                _short_name(env["env"]),
                f"{agent} {'finds' if expected else 'misses'} the optimum",
                f"excess {tables.with_margin(excess, margin)} (stable point: {gap:.3g})",
                "holds" if converged == expected and not math.isnan(excess) else "does not hold",
            )


def _rate(rows: pd.DataFrame) -> Claim:
    """The slope over the last two decades, with a jackknife over seeds for its error."""
    late = rows[rows.samples >= rows.samples.max() / 100]
    by_seed = late.pivot(index="samples", columns="seed", values="grad_norm_sq")

    def slope(values: pd.DataFrame) -> float:
        return np.polyfit(np.log(values.index), np.log(values.mean(axis=1)), 1)[0]

    fitted, seeds = slope(by_seed), by_seed.shape[1]
    pseudo = [seeds * fitted - (seeds - 1) * slope(by_seed.drop(columns=seed)) for seed in by_seed]
    margin = interval(pd.DataFrame([pseudo]))["margin"].iloc[0]
    verdict = "holds" if abs(fitted - PAPER_RATE) <= margin else "does not hold"
    paper = f"‖∇L‖² of DFO(0.5) falls as S^{PAPER_RATE}".replace("-", "−")
    return Claim("Quartic", paper, f"exponent {tables.with_margin(fitted, margin)}", verdict)


def _forgetting(rows: pd.DataFrame) -> Iterator[Claim]:
    last = rows.samples.max()
    for words, first, final, sign in (
        ("leads early", 10, 100, -1),
        ("is noisier late", last // 100, last, 1),
    ):
        window = rows[rows.samples.between(first, final)]
        means = window.pivot_table(index="agent", columns="seed", values="grad_norm_sq")
        half, quarter = means.loc["DFO(0.5)"], means.loc["DFO(0.25)"]
        difference, margin = interval(pd.DataFrame([sign * (half - quarter)])).iloc[0]
        verdict = "holds" if difference > 0 else "does not hold"
        if abs(difference) <= margin:
            verdict = "within noise"
        measured = (
            f"mean ‖∇L‖² {half.mean():.3g} against {quarter.mean():.3g}, "
            f"samples {first:,} to {final:,}"
        )
        yield Claim("Quartic", f"λ = 0.5 {words}, against 0.25", measured, verdict)


def _panels(study: Study) -> pd.DataFrame:
    """What the paper plots for each problem."""
    quantities = ("squared gradient norm", "expected revenue", "mean squared error")
    parts = []
    for (env, rows), quantity in zip(study.by_env(), quantities, strict=True):
        value = {"squared gradient norm": rows.grad_norm_sq, "expected revenue": -rows.risk}
        rows = rows.assign(value=value.get(quantity, rows.risk))
        for agent, own in rows.groupby("agent", sort=False):
            parts.append(
                curve(own, "value")
                .reset_index()
                .assign(env=env["env"], agent=agent, quantity=quantity)
            )
    return pd.concat(parts)[["env", "agent", "quantity", "samples", "mean", "margin"]]


def _figure(study: Study, panels: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    all_axes, styles, legend = figure.subplots(1, 3), drawing.agent_styles(study.frame), {}
    for axes, env in zip(all_axes, study.manifest["envs"], strict=True):
        panel = panels[(panels.env == env["env"]) & (panels.samples >= 10)]
        for agent, own in panel.groupby("agent", sort=False):
            figures = own.set_index("samples")
            legend[agent] = drawing.draw_curve(
                axes, figures, styles[agent], positive=axes is all_axes[0]
            )
        drawing.label_axes(axes, "samples", panel.quantity.iloc[0], panel.samples)
        axes.set_title(_short_name(env["env"]), fontsize=10)

    quartic, pricing, regression = all_axes
    _, prices, fits = (env["references"] for env in study.manifest["envs"])
    points = ("optimum", "stable_point")
    drawing.draw_references(pricing, {name: -prices[name] for name in points})
    legend |= drawing.draw_references(regression, {name: fits[name] for name in points})
    ends = np.array([1e3, study.manifest["settings"]["samples"]])
    lowest = panels[panels.env == panels.env.iloc[0]]["mean"].min()
    guide = 0.5 * lowest * (ends / ends[1]) ** PAPER_RATE
    (legend["slope −0.312"],) = quartic.plot(ends, guide, "k:", linewidth=0.9)
    quartic.set(yscale="log", ylim=(lowest / 4, 2e4))
    pricing.set_ylim(-150, 80)
    regression.set_ylim(55, 160)
    seeds = study.manifest["settings"]["seeds"]
    drawing.finish(figure, f"Means of {seeds} seeds, with 95% intervals", legend)
    return figure


def _short_name(id: str) -> str:
    return id.removeprefix("perfenv/").removesuffix("-v0")
