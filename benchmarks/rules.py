"""Each rule of our own agents, and the edit to `agents/` that turns it off.

The agents have no switches for these, which would double their length.
"""

from typing import NamedTuple

PLUS, AUTO, THRIFTY = ("dfo-plus",), ("auto",), ("thrifty",)
BOTH = AUTO + THRIFTY
ALL = PLUS + BOTH


class Rule(NamedTuple):
    name: str
    agents: tuple
    file: str
    on: str
    off: str

    def turned_off(self, source):
        if source.count(self.on) != 1:
            raise ValueError(f"{self.file} must hold {self.on!r} once, for the rule {self.name!r}")
        return source.replace(self.on, self.off)


def in_file(file, agents, *rules):
    return [Rule(name, agents, file, on, off) for name, on, off in rules]


RULES = [
    *in_file(
        "parts/winsorising.py",
        ALL,
        ("Winsorising", "ceiling = fence + ", "ceiling = np.inf + "),
        ("The restart", "if not (beyond_noise and", "if not (False and"),
    ),
    *in_file(
        "parts/candidates.py",
        ALL,
        ("The candidate test", "<= test.incumbent_loss + SIGNIFICANT * error", "< math.inf"),
    ),
    *in_file("parts/lag.py", ALL, ("The lag test", "_TOO_SHORT) > _SURE", "_TOO_SHORT) > 2")),
    *in_file(
        "dfo_plus.py",
        PLUS,
        ("`baseline`", "baseline: bool = True", "baseline: bool = False"),
        ("`averaging`", "averaging: bool = True", "averaging: bool = False"),
        ("`per_coordinate`", "per_coordinate: bool = True", "per_coordinate: bool = False"),
        ("Epochs of √n", "_GROWTH = 0.8", "_GROWTH = 0.0"),
        ("Narrowing costly probes", "_NARROWING if too_wide", "1.0 if too_wide"),
        ("Short first steps", "_STEP_OFFSET = 100", "_STEP_OFFSET = 1"),
    ),
    *in_file(
        "parts/monitor.py",
        PLUS,
        ("Huber clipping", "clamp(bulk, -limit, limit) + tail", "bulk + tail"),
        ("Going back when lost", "_STRIKES = 3", "_STRIKES = 10**9"),
        ("Wide probes for rare losses", "_WIDENING = 2.0", "_WIDENING = 1.0"),
    ),
    *in_file(
        "parts/travel.py",
        PLUS,
        ("The distance test", "travelling = squares > ", "travelling = -1.0 > "),
    ),
    *in_file("parts/boundary.py", PLUS, ("Straying past a bound", "_SLACK = 0.7", "_SLACK = 0.0")),
    *in_file(
        "parts/trust_region.py",
        BOTH,
        ("Holds of √n", "_GROWTH = 7.0", "_GROWTH = 0.0"),
        ("Leaving a cliff", "s.test.holding != INCUMBENT and self._is", "False and self._is"),
        ("Waiting out a backlog", "error and clearing", "error and False"),
        ("Starting afresh on a change", "if abs(rise) > SIGNIFICANT * error", "if False"),
        ("The fallback", "s.test.incumbent = s.fallback.copy()", "pass"),
        ("Halving a failed step", "s.step_share / 2", "s.step_share"),
    ),
    *in_file(
        "parts/quadratic.py",
        BOTH,
        ("Inflating stale variances", "if newest.all() or", "if True or"),
    ),
    *in_file(
        "auto.py",
        AUTO,
        ("The cubic remainder", "_first_misfit = 1.0", "_first_misfit = 0.0"),
        ("Narrowing noisy probes", "_NOISIER = 1.5", "_NOISIER = 1e300"),
        ("No widening in doubt", "and not in_doubt", ""),
    ),
    *in_file(
        "thrifty.py",
        THRIFTY,
        ("Wide probes while steps gain", "_GAIN_SHARE = 0.3", "_GAIN_SHARE = 0.0"),
        ("Doubting the curvature", "_MIN_PROVEN = 0.3", "_MIN_PROVEN = 1.0"),
        ("Narrow probes off a face", "_ON_A_FACE = 0.01", "_ON_A_FACE = -1.0"),
        ("Halving the age", "if fit.inflation > 1", "if False"),
    ),
    *in_file(
        "guided.py",
        ("guided",),
        ("Several rates for φ", "s.filters.best", "s.filters.slopes[1]"),
        ("Short steps where h changes", "[5.0, 0.25], [100, 0]", "[5.0, 5.0], [100, 100]"),
        ("Long steps elsewhere", "[5.0, 0.25], [100, 0]", "[0.25, 0.25], [0, 0]"),
        ("A head start for those", "[100, 0]", "[0, 0]"),
        ("Momentum", "_MOMENTUM = 0.9", "_MOMENTUM = 0.0"),
        ("Pressure on a face", " * exposed + pressure", " * exposed"),
        ("Lengths that grow", "[0.1, 0.7]", "[0.0, 0.0]"),
        ("Narrowing probes", "_NARROWING = 0.3", "_NARROWING = 0.0"),
        ("Widening cheap probes", "0.25, 12.0", "0.25, 1.0"),
        ("Holds of √n", "0.07, 0.3", "0.0, 0.0"),
        ("Allowing for the transient", "1 - left * (3 - rho**hold) / 2", "1.0"),
        ("Trials", "if s.rounds < s.trials.due:", "self.iterate = s.average\n        if True:"),
    ),
]
