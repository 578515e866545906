"""What a study found, in sentences, for the page and the terminal alike."""

import math
from collections.abc import Iterable, Iterator

import pandas as pd

from perfenv.study.manifest import EnvEntry
from perfenv.study.report.digits import with_margin
from perfenv.study.results import AGENT, Study
from perfenv.study.scores import BY_COLUMN
from perfenv.study.statistics import ranked_column, ranking

_MOST_NAMES = 4


def verdict(env: EnvEntry, rows: pd.DataFrame, rank_by: str) -> str:
    """One sentence: who won, by how much, and whether the seeds can tell."""
    table, score = ranking(rows, rank_by), ranked_column(rows, rank_by)
    ranked = table[table["rank"].notna()]
    place, name = f"On {_place(env['env'], env['variant'])}", BY_COLUMN[score].noun
    if ranked.empty:
        return f"{place}, no agent finished all its runs, so none wins."
    best, rest = ranked.iloc[0], ranked.iloc[1:]
    if math.isinf(best[score]):
        return f"{place}, every agent's {name} is infinite, so none wins."
    if rest.empty:
        only = "agent" if len(table) == 1 else "agent that finished all its runs"
        figure = with_margin(best[score], best[f"{score}_margin"])
        return f"{place}, {best.agent} is the only {only}, and its {name} is {figure}."
    second = rest.iloc[0]
    if second["rank"] == 1:
        return f"{place}, {_listed(ranked.agent[ranked['rank'] == 1])} tie for the lowest {name}."
    if math.isinf(second.behind):
        return f"{place}, {best.agent} wins, as no other agent's {name} is finite on every seed."
    lead = with_margin(second.behind, second.behind_margin)
    by = f"with its {name} {lead} below that of {second.agent}"
    if best.runs == 1:
        return f"{place}, {best.agent} leads, {by}, but one seed cannot tell whether that is luck."
    close = rest.agent[rest.behind <= rest.behind_margin]
    if len(close):
        doubt = f"{best.runs} seeds cannot tell it from {_listed(close)}"
        return f"{place}, {best.agent} leads, {by}, but {doubt}."
    return f"{place}, {best.agent} wins, {by}, and {best.runs} seeds tell it from all the others."


def cautions(study: Study) -> Iterator[str]:
    """What a reader must know before trusting the tables."""
    seeds = study.manifest["settings"]["seeds"]
    yield from study.manifest["warnings"]
    stalls = study.stalls
    stalls["reason"] = stalls.groupby(AGENT).reason.transform("first")
    for (agent, reason), runs in stalls.groupby(["agent", "reason"], sort=False):
        places = dict.fromkeys(map(_place, runs.env, runs.variant))
        yield (
            f"{agent} on {_listed(places)} never left its start in {len(runs)} of "
            f"{seeds * len(places)} runs: {str(reason).rstrip('.')}."
        )
    for entry, rows in study.by_env():
        place, table = _place(entry["env"], entry["variant"]), ranking(rows, study.rank_by)
        for row in table[table.infinite > 0].itertuples():
            yield (
                f"{row.agent} on {place} ends at an infinite risk in {row.infinite} of {seeds} "
                "runs: there the loss grows without end."
            )
        if ranked_column(rows, study.rank_by) != study.rank_by and table["rank"].notna().any():
            yield f"{place} has no known optimum, so its agents are ranked by the loss paid."
        if entry["estimated"] and study.rank_by == "risk" and len(table) > 1:
            error = math.hypot(*table.scoring_margin[:2].fillna(0))
            if error > table.behind.iloc[1] > 0:
                yield (
                    f"On {place} the best two agents' scoring errors (± {error:.2g} together) "
                    "exceed the gap between them. Raise --score-samples to narrow them."
                )


def _place(env: str, variant: str) -> str:
    return f"{env} ({variant})" if variant else env


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    if len(others) >= _MOST_NAMES:
        others, last = others[: _MOST_NAMES - 1], f"{len(others) - _MOST_NAMES + 2} more"
    return f"{', '.join(others)} and {last}" if others else last
