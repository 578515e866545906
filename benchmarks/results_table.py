"""A study's final excess, or its regret a sample, as one Markdown table for docs/results.md."""

import argparse

from perfenv.study.report.tables import markdown, with_margin
from perfenv.study.results import Study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--regret", action="store_true", help="the loss paid above the optimum's")
parser.add_argument("--seconds", action="store_true", help="add the CPU time of the median run")
options = parser.parse_args()

study = Study(options.folder, "regret" if options.regret else "risk")
table = study.ranking
score, per = ("regret", study.frame.samples.max()) if options.regret else ("excess_risk", 1)
table["column"] = table.variant.where(table.variant != "", table.env.str.extract("/(.*)-v")[0])
table["cell"] = list(map(with_margin, table[score] / per, table[f"{score}_margin"] / per))
table.loc[table.failed > 0, "cell"] = table.failed.astype(str) + " failed"
cells = table.pivot(index="agent", columns="column", values="cell")[table.column.unique()]
if options.seconds:
    cells["CPU seconds"] = study.times.groupby("agent").seconds.median().map("{:.3g}".format)
by_mean_rank = table.groupby("agent")["rank"].mean().sort_values().index
print(markdown(cells.loc[by_mean_rank].fillna("n/a").rename_axis("Agent").reset_index()))
