"""What the experiment has shown so far."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from perfenv.core.files import FilePath
from perfenv.core.pricing import profit
from perfenv.core.pricing.model import Draws, learn
from perfenv.core.pricing.shop import History, Shop
from perfenv.data.periods import Period
from perfenv.live.ledger import Stop
from perfenv.live.plan import Plan

Verdict = Literal["better", "unclear", "stopped"]
DRAWS = 400
_STOP_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Report:
    """What `Live.report` returns. Its `str` is the verdict in words."""

    verdict: Verdict
    recommended: dict[str, float]
    gain: float
    """The long-run profit at `recommended` over that at the old prices, less 1."""
    interval: tuple[float, float]
    """The 95% range of `gain`."""
    earned: float
    """The profit of the recorded periods, less what the old prices would have made in them."""
    earned_interval: tuple[float, float]
    elasticities: dict[str, tuple[float, float]] = field(repr=False)
    """By item, the long-run elasticity at the old price, and its standard error."""
    stop: Stop | None = field(repr=False)
    plan: Plan = field(repr=False)
    history: History = field(repr=False)
    periods: list[Period] = field(repr=False)
    """All that have a proposal or a result, in order."""

    @property
    def recorded(self) -> int:
        """How many periods have a result."""
        return _recorded(self.history)

    def __str__(self) -> str:
        written = self.plan.format_price
        prices = ", ".join(f"{item} {written(own)}" for item, own in self.recommended.items())
        if not self.recorded:
            return f"No sales are recorded yet, so the old prices are recommended ({prices})."
        low, high = self.earned_interval
        so_far = (
            f"so far the experiment has {'earned' if self.earned >= 0 else 'cost'} about "
            f"{abs(self.earned):,.0f} against the old prices (range {low:+,.0f} to {high:+,.0f})"
        )
        if self.stop:
            return (
                f"Go back to the old prices ({prices}), for a gain of 0%; {so_far}. "
                f"{why_stopped(self.plan, self.stop)}"
            )
        verdict = {
            "better": "These prices are better than the old ones.",
            "unclear": "It is still unclear whether these prices are better than the old ones.",
        }
        if self.verdict == "unclear" and self.recorded < (needed := _needed(self.plan.shop)):
            verdict["unclear"] += f" A verdict needs {needed} periods, and has {self.recorded}."
        return (
            f"The recommended prices ({prices}) should change long-run profit by {self.gain:+.1%} "
            f"(95% range {self.interval[0]:+.1%} to {self.interval[1]:+.1%}), and {so_far}. "
            f"{verdict[self.verdict]}"
        )

    def write_page(self, path: FilePath) -> None:
        """Write the report as a page with plots."""
        from perfenv.live.pages import write_report_page  # Matplotlib is slow to import

        write_report_page(self, path)


def make_report(plan: Plan, history: History, stop: Stop | None, periods: list[Period]) -> Report:
    shop, recorded = plan.shop, _recorded(history)
    prices, gain, better = shop.old, profit.Gain(0.0, 0.0, 0.0), False
    earned, elasticities = np.zeros(1), {}
    if recorded:
        draws = learn(shop, history, DRAWS)
        earned = profit.earned(shop, draws, history)
        slopes = np.c_[draws.long_run.mean(axis=0), draws.long_run.std(axis=0)].tolist()
        elasticities = dict(zip(plan.items, map(tuple, slopes), strict=True))
    if recorded and not stop:
        prices, gain, better = judge(shop, history, draws)
    low, middle, high = np.quantile(earned, [0.025, 0.5, 0.975]).tolist()
    return Report(
        "stopped" if stop else "better" if better else "unclear",
        dict(zip(plan.items, prices.tolist(), strict=True)),
        gain.estimate,
        (gain.low, gain.high),
        middle,
        (low, high),
        elasticities,
        stop,
        plan,
        history,
        periods,
    )


def judge(shop: Shop, history: History, draws: Draws) -> tuple[np.ndarray, profit.Gain, bool]:
    """The recommended prices, their gain, and whether they are shown to be better."""
    choice = profit.choose(shop, draws)
    gain = profit.gain(shop, draws, choice)
    if shop.belief is not None:  # a log may be biased, so the range must also hold without it
        unprompted = dataclasses.replace(shop, belief=None)
        draws = learn(unprompted, history, DRAWS)
        rivals = profit.choose(unprompted, draws).rivals
        alone = profit.gain(unprompted, draws, choice._replace(rivals=rivals))
        gain = gain._replace(low=min(gain.low, alone.low), high=max(gain.high, alone.high))
    return choice.recommended, gain, gain.low > 0 and _recorded(history) >= _needed(shop)


def probable_loss(shop: Shop, history: History) -> float:
    """The loss so far that is as likely as not to have been passed."""
    return -float(np.median(profit.earned(shop, learn(shop, history, _STOP_DRAWS), history)))


def why_stopped(plan: Plan, stop: Stop) -> str:
    return (
        f"The experiment is stopped: by {stop.period} it had probably lost {stop.lost:,.0f}, which "
        f"is past max_loss ({plan.max_loss:,.0f}). Prices step back to the old ones, for good."
    )


def _recorded(history: History) -> int:
    return int((~np.isnan(history.units)).any(axis=1).sum())


def _needed(shop: Shop) -> int:
    """The results that a verdict waits for: those of a probe and its mirror image."""
    return 2 * shop.probe_periods
