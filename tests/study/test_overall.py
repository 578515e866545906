"""Results over several envs: against simple formulas, and on studies with awkward runs."""

import itertools
import json
import math
import shutil

import numpy as np
import pytest
import study_helpers
from helpers import ROOT
from scipy import stats
from study_helpers import Level, Still

import perfenv
from perfenv.study import aggregates
from perfenv.study.comparison import rebuild_report
from perfenv.study.overall import Overall
from perfenv.study.report import digits, drawing, overall, plots
from perfenv.study.results import Study
from perfenv.study.store import Store

compare, unrendered = study_helpers.compare, study_helpers.unrendered
SKEWED = 1 - np.exp(np.random.default_rng(0).normal([-3, -2, -1], 1.5, (2, 6, 3)))


@pytest.fixture
def stored(tmp_path):
    """A study with these final risks, by env and agent. A run may be a status instead.

    Each env starts at 10 and has its optimum at 0, unless its keyword says otherwise.
    """

    def env_entry(title, start=10.0, optimum=0.0, error=0.0, **others):
        name, _, variant = title.partition(", ")
        references = {} if optimum is None else {"optimum": optimum}
        phase = {"at": 0, "references": references, "optimum": None, "optimum_error": 0.0}
        place = {"env": name, "variant": variant, "point": {"x": variant} if variant else {}}
        facts = {"estimated": error > 0, "objective": "step", "shared_noise": False}
        scale = {"references": references, "phases": [phase], "start_risks": [[start, error]]}
        return place | facts | scale | {"settings": {}} | others

    def write(risks, **facts):
        store, entries = Store(tmp_path / f"study-{len(list(tmp_path.iterdir()))}"), []
        envs = [env_entry(title, **facts.get(title, {})) for title in risks]
        with store.locked():
            for env, by_agent in zip(envs, risks.values(), strict=True):
                for agent, runs in by_agent.items():
                    keys = [f"{len(entries)}-{seed}" for seed in range(len(runs))]
                    place = {"env": env["env"], "variant": env["variant"], "point": {}}
                    names = {"agent": agent, "family": agent, "kind": "model", "settings": {}}
                    entries.append(place | names | {"tuning": None, "runs": keys})
                    for key, run in zip(keys, runs, strict=True):
                        if run != "missing":
                            store.add(key, record(store, run, env["start_risks"][0][1]))
        settings = {"samples": 1, "seeds": len(keys), "seed": 0, "tune": 0, "tune_seeds": 1}
        settings |= {"rank_by": "risk", "score_samples": None}
        rest = {"format": 3, "packages": {}, "checkpoints": [1], "skipped": [], "warnings": []}
        store.begin({"settings": settings, "envs": envs, "entries": entries} | rest)
        return Study(store.folder)

    def record(store, run, error):
        blank = store.read("none") | {"files": {}, "folder": "", "libraries": {}, "error": ""}
        if isinstance(run, str):
            return blank | {"status": run}
        scores = {
            "risk": run,
            "risk_se": error,
            "mean_loss": 5,
            "grad_norm_sq": 0,
            "deployments": 1,
        }
        return blank | {name: [value] for name, value in scores.items()} | {"status": "ok"}

    return write


def skewed(envs="ABC"):
    return {
        env: {agent: list(10 - 10 * own[:, i]) for agent, own in zip("ab", SKEWED, strict=True)}
        for i, env in enumerate(envs)
    }


def chance(first, second):
    return stats.mannwhitneyu(first, second, axis=-2).statistic.mean(-1) / len(SKEWED[0]) ** 2


def test_the_figures_agree_with_a_plain_bootstrap(stored):
    study, rng = stored(skewed()), np.random.default_rng(1)
    assert np.array(list(study.score_dict().values())) == pytest.approx(SKEWED)
    a, b = (own[rng.integers(6, size=(4000, 6, 3)), range(3)] for own in SKEWED)
    levels = np.array([0.3, 0.8, SKEWED[0, 0, 0]])
    iqm = study.aggregate().set_index("agent").loc["a", ["iqm", "low", "high"]]
    profile = aggregates.profile(SKEWED[0], "ABC", levels)
    cases = [
        (iqm, lambda x, y: stats.trim_mean(x.reshape(-1, 18), 0.25, axis=1)),
        (study.probability_of_improvement("a", "b"), chance),
        *((own, lambda x, y, t=t: np.mean(x > t, (-2, -1))) for own, t in zip(profile.T, levels)),  # noqa: B905
    ]
    for (estimate, *ends), statistic in cases:
        assert estimate == pytest.approx(statistic(*SKEWED).item())
        expected = np.percentile(statistic(a, b), [2.5, 97.5])
        assert ends == pytest.approx(expected, abs=0.05 * np.ptp(expected))


def test_the_range_holds_as_often_as_the_report_says(stored, monkeypatch):
    monkeypatch.setattr(aggregates, "RESAMPLES", 500)
    pool = 1 - np.exp(np.random.default_rng(2).normal([-4, -3, -2, -1], 2, (300, 5, 4)))
    truth = stats.trim_mean(pool, 0.25, axis=None)
    _, low, high = np.transpose([aggregates.interquartile_mean(own, "ABCD") for own in pool])
    said = str(stored(skewed())).partition("held the truth ")[2].partition("%")[0]
    least, most = map(int, said.split(" to "))
    assert least <= 100 * np.mean((low <= truth) & (truth <= high)) <= most


def test_no_figure_depends_on_the_call_or_the_order_of_agents(stored):
    study = stored(skewed())
    other = stored({env: dict(reversed(own.items())) for env, own in skewed().items()})
    assert study.aggregate().equals(other.aggregate())
    estimate, low, high = study.probability_of_improvement("a", "b")
    assert other.probability_of_improvement("a", "b") == (estimate, low, high)
    assert study.probability_of_improvement("b", "a") == (1 - estimate, 1 - high, 1 - low)


def test_the_variants_of_a_sweep_are_no_fresh_evidence(stored):
    runs = {"a": [1, 2, 3, 4, 5, 6, 7, 8]}
    alone, swept = stored({"A": runs}), stored({f"A, x={x}": runs for x in range(4)})
    assert swept.score_dict()["a"].shape == (8, 4)
    assert swept.aggregate().low[0] == pytest.approx(alone.aggregate().low[0])


@pytest.mark.parametrize("bad", ["failed", "diverged", math.inf, math.nan])
def test_a_lost_run_is_worse_than_any_other(stored, bad):
    study = stored({"A": {"a": [0, bad], "b": [10, 10]}, "B": {"a": [bad, bad], "b": [50, 10]}})
    assert study.score_dict()["a"] == pytest.approx(np.array([[1, -4], [-1, -4]]))
    assert study.probability_of_improvement("a", "b")[0] == 0.25
    assert study.aggregate()[["agent", "lost"]].to_numpy().tolist() == [["b", 0], ["a", 3]]
    assert "Lost runs" in str(study)


def test_agents_are_compared_only_on_the_same_envs(stored):
    both = {"a": [1, 1], "b": [2, 2]}
    risks = {"A": both | {"narrow": [0, 0]}, "B": both, "C": {"a": [9, "failed"]}}
    study = stored(risks)
    table = study.aggregate()
    assert list(table.iqm) == pytest.approx([0.9, 0.8, math.nan], nan_ok=True)
    assert (table.attrs["envs"], list(study.score_dict())) == (["A", "B"], ["a", "b"])
    for words in ("on 2 of 3 envs", "C, as it has no runs of b", "1 of a", "enough envs: narrow"):
        assert words in str(study)
    assert study.probability_of_improvement("narrow", "a") == (1, 1, 1)
    assert study.score_dict(["a"])["a"].shape == (2, 3)
    apart = stored({"A": {"a": [1]}, "B": {"b": [1]}})
    assert "There is no overall result" in str(apart)
    with pytest.raises(ValueError, match="in common"):
        apart.probability_of_improvement("a", "b")
    with pytest.raises(ValueError, match="Did you mean 'narrow'"):
        study.probability_of_improvement("a", "narow")


def test_a_run_not_yet_done_is_not_lost(stored):
    whole, none = [1, 2, 3], ["missing"] * 3
    runs = {"a": whole, "b": whole, "c": none}
    study = stored({"A": runs, "B": runs | {"b": ["missing", 5, 6]}})
    assert study.score_dict()["b"] == pytest.approx(np.array([[0.9, 0.5], [0.8, 0.4]]))
    assert study.aggregate()[["seeds", "lost"]].to_numpy().tolist() == [[3, 0], [2, 0], [0, 0]]
    assert "each agent counts only as many seeds" in str(study)


def test_one_seed_or_one_noise_gives_no_range(stored):
    one = stored({env: {"a": [1], "b": [2]} for env in "AB"})
    for study in (one, stored(skewed(), B={"shared_noise": True})):
        assert study.aggregate().isna().sum()[["iqm", "low", "high"]].tolist() == [0, 2, 2]
        assert np.isnan(study.probability_of_improvement("a", "b")).tolist() == [False, True, True]
        assert "nominal 95%" not in str(study)


def test_the_best_run_stands_in_for_an_unknown_optimum(stored):
    runs = {"a": [6, 8], "b": [12, 10]}
    study = stored({"A": runs, "B": runs}, B={"optimum": None})
    assert study.score_dict()["a"] == pytest.approx(np.array([[0.4, 1], [0.2, 0.5]]))
    assert study.score_dict(["b"])["b"][0] == pytest.approx([-0.2, -0.5])
    assert "No optimum is known on B, so the best result in the study stands in" in str(study)


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"optimum": 10.0}, "the start is already optimal"),
        ({"optimum": None, "start": 9.9}, "no run improved on the start"),
        ({"optimum": None, "error": 0.1}, "no run improved on the start, as far as"),
        ({"start": math.inf}, "the start has no finite score"),
    ],
)
def test_an_env_with_no_starting_excess_is_named_and_left_out(stored, facts, reason):
    runs = {"a": [9.9, 12]}
    study = stored({"A": runs, "B": runs}, B=facts)
    assert study.score_dict()["a"] == pytest.approx(np.array([[0.01], [-0.2]]))
    assert f"leaves out B, as {reason}" in str(study)
    with pytest.raises(ValueError, match=reason):
        stored({"B": runs}, B=facts).aggregate()


def test_a_world_that_changes_is_scored_by_the_fields_in_force(compare):
    changes = [{"at": 100, "fields": {"sensitivity": 1.0}}]
    study = compare(["spsa"], {"id": "perfenv/Pricing-v0", "changes": changes})
    before, after = perfenv.problems.Pricing(), perfenv.problems.Pricing(sensitivity=1.0)
    starts = [own.risk(np.array(own.theta0)) for own in (before, after)]
    best = [own["references"]["optimum"] for own in study.manifest["envs"][0]["phases"]]
    excesses, final = np.subtract(starts, best), study_helpers.final(study)
    by_risk, by_regret = (Study(study.folder, by).score_dict()["spsa"] for by in ("risk", "regret"))
    assert by_risk[:, 0] == pytest.approx(1 - final.excess_risk.to_numpy() / excesses[1])
    assert by_regret[:, 0] == pytest.approx(1 - final.regret.to_numpy() / (excesses @ [100, 200]))


class Steps(Level):
    """Episodes of four steps, each of which loses θ²."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return np.zeros(1), -float(action[0] ** 2), self.steps == 4, False, {}


class Scaled(Still):
    def __init__(self, space, theta0, seed=None, by=1.0):
        super().__init__(space, theta0 * by)


def test_the_start_is_measured_where_no_risk_is_known(compare):
    study = compare([{"name": Scaled, "sweep": {"by": [0.0, 0.5]}}], Steps, score_samples=600)
    assert study.manifest["envs"][0]["start_risks"] == [[4.0, 0.0]]
    assert list(study.aggregate().iqm) == pytest.approx([1, 0.75])


def without_starts(study):
    manifest = json.loads((study.folder / "study.json").read_text())
    for env in manifest["envs"]:
        del env["start_risks"]
    (study.folder / "study.json").write_text(json.dumps(manifest))
    return Study(study.folder)


def test_the_start_of_an_earlier_release_is_recovered_or_asked_for(compare, tmp_path):
    old = Study(shutil.copytree(ROOT / "tests/stored/format-1/study", tmp_path / "old"))
    final = study_helpers.final(old).query("agent == 'spsa'")
    expected = (36 - final.risk.to_numpy().reshape(2, 2).T) / (36 + 128 / 3)
    assert old.score_dict()["spsa"] == pytest.approx(expected)

    halved = {"name": Scaled, "settings": {"by": 0.5}}
    study = compare([halved, "keep"], Steps, score_samples=600)
    assert without_starts(study).aggregate().equals(study.aggregate())
    with pytest.raises(ValueError, match="repeat the command"):
        without_starts(compare([halved], Steps, score_samples=600)).aggregate()


def test_the_report_opens_with_the_table_and_the_profile(stored, unrendered, monkeypatch):
    monkeypatch.setattr(plots, "learning_figure", lambda *_: plots.Figure())
    runs = {"<b>$x$": [0.1, 0.11], "near": [0.001, 0.0011], "past": [-0.01, -0.011]}
    study = rebuild_report(stored({"A": runs, "B": runs}).folder)
    page = (study.folder / "report.html").read_text("utf-8")
    for text in (str(study), page, (study.folder / "tables/overall.md").read_text("utf-8")):
        assert text.index("1.00105") < text.index("0.999895") < text.index("0.9895")
        assert "On A" not in text[: text.index("0.9895")]
    assert "<b>" not in page
    assert (study.folder / "figures/overall.pdf").exists()
    assert "Overall" not in str(stored({"A": runs}))

    (axes,) = overall.profile_figure(Overall(study.by_env), drawing.agent_styles(study.frame)).axes
    falls = [line.get_xdata()[np.argmin(line.get_ydata())] for line in axes.lines[:3]]
    assert falls == pytest.approx([0.0011, -0.0001, -0.01], rel=0.06)
    places = axes.transData.transform([(x, 0) for x in falls])[:, 0]
    assert all(a - b > 0.1 * axes.bbox.width for a, b in itertools.pairwise(places))


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((0.95, 0.5, 0.99999), "0.950 [0.50, 0.999990]"),
        ((0.99993, math.nan, math.nan), "0.999930"),
        ((1.0, 1.0, 1.0), "1"),
        ((1e-17, 0.0, 2e-17), "0"),
        ((-3.21, -40.0, 0.5), "−3.2 [−40, 0.50]"),
    ],
)
def test_a_share_shows_its_distance_from_1(figures, text):
    assert digits.share(*figures) == text
