"""A study's final excess as one Markdown table, as docs/results.md shows it.

python benchmarks/results_table.py FOLDER
"""

import sys

from perfenv.study.report.tables import markdown, with_margin
from perfenv.study.results import Study

table = Study(sys.argv[1]).ranking
table["column"] = table.variant.where(table.variant != "", table.env.str.extract("/(.*)-v")[0])
table["cell"] = list(map(with_margin, table.excess_risk, table.excess_risk_margin))
table.loc[table.failed > 0, "cell"] = table.failed.astype(str) + " failed"
cells = table.pivot(index="agent", columns="column", values="cell")[table.column.unique()]
by_mean_rank = table.groupby("agent")["rank"].mean().sort_values().index
print(markdown(cells.loc[by_mean_rank].fillna("n/a").rename_axis("Agent").reset_index()))
