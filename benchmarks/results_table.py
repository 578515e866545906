"""Final excess, or regret a sample, as one Markdown table for docs/results.md.

A cell is the median over seeds and its range. Several folders on the same envs give one table of
all their agents, and an agent that is in more than one is taken from the last.
With --overall it is the table of interquartile means instead, with its key and cautions.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

import pandas as pd

from perfenv.study.overall import Overall
from perfenv.study.report import drawing, overall
from perfenv.study.report.digits import with_range
from perfenv.study.report.tables import markdown
from perfenv.study.results import AGENT, Study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+")
parser.add_argument("--regret", action="store_true", help="the loss paid above the optimum's")
parser.add_argument("--seconds", action="store_true", help="add the CPU time of the median run")
parser.add_argument("--show", choices=["range", "median", "mean", "worst"], default="range")
parser.add_argument("--overall", action="store_true", help="one row for each agent, over all envs")
parser.add_argument("--agents", nargs="+", help="with --overall, compare only these")
parser.add_argument("--profile", metavar="STEM", help="with --overall, draw STEM.png and STEM.pdf")
options = parser.parse_args()

studies = [Study(folder, "regret" if options.regret else "risk") for folder in options.folders]
if len(budgets := {study.manifest["settings"]["samples"] for study in studies}) > 1:
    parser.error(f"the studies have different budgets: {sorted(budgets)}")
if options.overall:
    envs = {}
    for own in (own for study in studies for own in study.by_env):
        earlier = envs.get(own.title, own)
        rows, runs = (
            pd.concat([old[~old.agent.isin(new.agent)], new], ignore_index=True)
            for old, new in ((earlier.rows, own.rows), (earlier.runs, own.runs))
        )
        envs[own.title] = dataclasses.replace(own, rows=rows, runs=runs)
    whole = Overall(list(envs.values()), options.agents)
    print(f"{overall.heading(whole)}:\n\n{markdown(overall.cells(whole))}")
    print(overall.key(whole), *overall.cautions(whole), sep="\n\n")
    if options.profile:
        styles = drawing.agent_styles(pd.concat([study.frame for study in studies]))
        figure = overall.profile_figure(whole, styles)
        for name, content in drawing.files_of(figure, options.profile).items():
            Path(name).write_bytes(content)
    sys.exit()

score, per = ("regret", budgets.pop()) if options.regret else ("excess_risk", 1)
table = pd.concat([study.ranking for study in studies], ignore_index=True)
names = table.env.str.extract("/(.*)-v")[0].fillna(table.env)
table["column"] = table.variant.where(table.variant != "", names)
if table.groupby("column").env.nunique().max() > 1:  # several envs with the same sweep
    table["column"] = (names + " " + table.variant).str.strip()
columns, table = table.column.unique(), table.drop_duplicates(AGENT, keep="last").copy()

suffixes = {"range": ["", "_low", "_high"], "median": [""] * 3}.get(options.show)
figures = table[[score + suffix for suffix in suffixes or [f"_{options.show}"] * 3]] / per
table["cell"] = [
    with_range(median, *((low, high) if high - low > 1e-6 * abs(median) else (median, median)))
    for median, low, high in figures.to_numpy()
]
for fault in ("unscored", "failed"):
    table.loc[table[fault] > 0, "cell"] = table[fault].astype(str) + f" {fault}"
cells = table.pivot(index="agent", columns="column", values="cell")[columns]
if options.seconds:
    times = pd.concat([study.times for study in studies])
    seconds = times.drop_duplicates([*AGENT, "seed"], keep="last").groupby("agent").seconds.median()
    cells["CPU seconds"] = seconds.map("{:.3g}".format, na_action="ignore").fillna("-")
ranks = table.groupby("column")[score].rank(method="min", na_option="bottom")
by_mean_rank = ranks.groupby(table.agent).mean().sort_values(kind="stable").index
print(markdown(cells.loc[by_mean_rank].fillna("n/a").rename_axis("Agent").reset_index()))
