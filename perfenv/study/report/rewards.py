"""The scores of an env that has a `wording`: as rewards, so that higher is better."""

import math

import pandas as pd

from perfenv.core.wording import yardsticks
from perfenv.study.manifest import EnvEntry
from perfenv.study.scores import BY_COLUMN
from perfenv.study.statistics import ranking

THETA_CAPTION = "The {theta}s that each agent recommends at the end."
# What each score's column holds once it is a reward.
_NOUNS = {
    "risk": "{reward} a {sample} at the final {theta}s",
    "excess_risk": "{reward} a {sample} at the final {theta}s",
    "mean_loss": "{reward} a {sample} while learning",
    "regret": "extra {reward} while learning",
}
# A change of sign swaps the ends of a range.
_MIRRORED = {"": "", "_low": "_high", "_high": "_low", "_mean": "_mean", "_worst": "_worst"}


def noun(env: EnvEntry, column: str) -> str:
    """A score's name in a sentence, in the env's own words if it has any."""
    worded = "wording" in env and column in _NOUNS
    return _NOUNS[column].format_map(env["wording"]) if worded else BY_COLUMN[column].noun


def extra_reward(env: EnvEntry, rows: pd.DataFrame) -> pd.Series:
    """The total reward so far, less that of holding the start on the same seed."""
    held = env["start"]["mean_losses"]
    places = zip(rows.seed, rows.samples, strict=True)
    old = [held[seed].get(str(samples), math.nan) for seed, samples in places]
    return rows.samples * (old - rows.mean_loss)


def shown_ranking(rows: pd.DataFrame, rank_by: str, env: EnvEntry) -> pd.DataFrame:
    """`ranking`, with rewards for its scores if the env has a wording. The order is the same."""
    table = ranking(rows, rank_by, env)
    if "wording" not in env:
        return table
    losses = ranking(
        rows.assign(excess_risk=rows.risk, regret=-extra_reward(env, rows)), "risk", env
    )
    losses = losses.set_index("agent").loc[table.agent].reset_index()
    pairs = [(name + to, name + of) for name in _NOUNS for to, of in _MIRRORED.items()]
    return table.assign(**{to: -losses[of] for to, of in pairs})


def key_to_rewards(env: EnvEntry) -> str:
    """What the figures of such an env are to be set against."""
    words, best = env["wording"], env["references"].get("optimum", math.nan)
    return (
        f"{yardsticks(words, env['start']['risks'][-1], best)} Extra {words['reward']} is the "
        f"total over a run, less what the old {words['theta']}s earned on the same seed. Higher "
        f"{words['reward']} is better."
    ).strip()
