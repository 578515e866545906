import inspect
import json
import math
import re
import sys
import threading
from dataclasses import dataclass
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import study_helpers
from helpers import Subscriptions, make, subscriptions_risk
from scipy import stats
from study_helpers import Level, Still, final

import perfenv
from perfenv.study import scoring
from perfenv.study.runs import Run

COLUMNS = (
    "env variant agent kind seed samples risk risk_se excess_risk grad_norm_sq mean_loss "
    "deployments status error regret"
)


compare, performed = study_helpers.compare, study_helpers.performed


class Fragile(Still):
    def tell(self, reward, sample):
        super().tell(reward, sample)
        if self.told == 50 and self.seed % 2:
            raise KeyError("odd seed")


def test_everyone_gets_the_same_start_budget_and_chain(compare):
    def also_still(space, theta0, seed):
        return Still(space, theta0)

    ready = Still(None, np.array([12.0, -12, 12, -12, 12]))
    agents = {"a": Still, "b": also_still, "c": ready, "spsa": "spsa", "ppo": "ppo"}
    study = compare(agents, score_samples=4000)
    frame = study.frame
    assert list(frame) == COLUMNS.split()
    assert frame.groupby(["agent", "seed"]).samples.max().eq(300).all()
    first = frame.dropna(subset="risk").groupby(["agent", "seed"]).first()
    assert (abs(first.risk - 420) <= 5 * first.risk_se).all()
    paid = final(study).pivot(index="seed", columns="agent", values="mean_loss")
    assert paid.a.equals(paid.b)
    assert paid.a.equals(paid.c)
    assert (paid.a.nunique(), ready.told) == (2, 0)
    last = final(study).groupby("agent").first()
    assert (last.kind["ppo"], last.deployments["ppo"], last.deployments["a"]) == ("policy", 300, 1)
    assert last.risk_se["ppo"] > last.risk_se["spsa"] == 0
    assert (last.excess_risk["a"], last.grad_norm_sq["a"]) == (482.5, 965)


def test_neighbouring_seeds_share_no_run(compare):
    paid = pd.concat([final(compare([Still], seed=seed, seeds=3)).mean_loss for seed in (0, 1, 2)])
    assert paid.nunique() == 9


def test_scoring_does_not_disturb_a_run_or_the_global_generator(compare, tmp_path, monkeypatch):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    scored = compare(["a2c"], seeds=1, score_samples=1500).frame
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    monkeypatch.setattr(scoring.Scorer, "simulate", lambda *_: scoring.UNSCORED)
    assert compare(
        ["a2c"], seeds=1, score_samples=1500, out=tmp_path / "unscored"
    ).frame.mean_loss.equals(scored.mean_loss)


def test_holding_lets_spsa_and_cma_win_and_luck_is_never_scored(compare):
    hasty = {"name": "cma", "label": "hasty", "settings": {"wait": 0, "batch": 1, "growth": 1}}
    study = compare(["cma", "spsa", hasty], samples=2e4, seeds=2)
    risk = study.ranking.set_index("agent").risk
    assert max(risk["cma"], risk["spsa"]) < -55
    assert risk["hasty"] > -40
    assert study.frame.risk.min() >= -62.5


def test_a_failed_seed_stays_in_the_table(compare):
    wild = {"name": "dfo", "label": "wild", "settings": {"eta0": 1e3}}
    study = compare(
        [Fragile, wild, Still],
        env={"id": "Pricing-v0", "fields": {"bounds": (-np.inf, np.inf)}},
        seeds=6,
    )
    table = study.ranking.set_index("agent")
    assert 0 < table.failed["Fragile"] < 6
    assert (table.failed["wild"], table.failed["Still"], table["rank"]["Still"]) == (6, 0, 1)
    assert table.loc[["Fragile", "wild"], ["rank", "risk"]].isna().all(axis=None)
    causes = study.failures.groupby("agent").first()
    assert causes.status.to_dict() == {"Fragile": "failed", "wild": "diverged"}
    source, first = inspect.getsourcelines(Fragile)
    line = first + len(source) - 1
    assert causes.error["Fragile"] == f"KeyError: 'odd seed' (test_compare.py, line {line})"
    assert study.frame.groupby(["agent", "seed"]).size().nunique() == 1


def test_differences_are_paired(compare):
    study = compare(["dfo", "spsa"], seeds=9)
    risks = final(study).pivot(index="seed", columns="agent", values="risk")
    best, second = study.ranking.itertuples()
    gaps = risks[second.agent] - risks[best.agent]
    assert (second.behind_low, second.behind_high) == stats.quantile_test(
        gaps
    ).confidence_interval()
    assert (best.risk, second.behind) == pytest.approx((risks.median().min(), gaps.median()))


def test_only_what_is_missing_is_run_and_changed_settings_are_never_mixed(compare, performed):
    first = compare(["dfo"]).frame
    compare(["dfo", "spsa"], seeds=3)
    assert len(performed) == 2 + 4
    changes = [
        {"agents": [{"name": "dfo", "settings": {"radius": 0.1}}]},
        {"agents": ["dfo"], "env": make("Pricing", noise_std=2)},
        {"agents": ["dfo"], "seed": 1},
        {"agents": ["dfo"], "samples": 400},
    ]
    for change in changes:
        performed.clear()
        assert not final(compare(**change)).mean_loss.isin(first.mean_loss).any()
        assert len(performed) == 2
    performed.clear()
    assert compare(["dfo"]).frame.equals(first)
    assert not performed


def test_a_redefined_class_is_run_again(compare):
    for level in (1.0, 2.0):

        class Shifted(Still):
            def ask(self, level=level):
                return np.full(5, level)

        paid = final(compare([Shifted], samples=3000)).mean_loss
        assert paid.mean() == pytest.approx(5 * level + 2.5 * level**2, abs=1)


def test_a_problem_with_no_risk_is_estimated_on_two_jobs(compare):
    class Local(Subscriptions):
        pass

    study = compare([Still], env=Local, jobs=2)
    last = final(study)
    assert (last.risk_se > 0).all()
    assert (abs(last.risk - subscriptions_risk(9)) < 4 * last.risk_se).all()
    assert last.excess_risk.isna().all()
    assert study.manifest["envs"][0]["estimated"]


class Plain(gym.Env):
    metadata: ClassVar = {"render_modes": []}
    action_space = gym.spaces.Box(0, 2, (2,), np.float32)
    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return (
            np.zeros(1, np.float32),
            -float(action @ action),
            self.np_random.random() < 0.01,
            False,
            {},
        )


def test_a_plain_gymnasium_env(compare):
    options = {"seeds": 1, "samples": 20, "skip_unsuitable": True, "objective": "step"}
    study = compare([Still, "sgd-gd"], env=Plain(), **options)
    assert (study.frame.risk == 2).all()
    assert [row["agent"] for row in study.manifest["skipped"]] == ["sgd-gd"]


def test_users_own_sb3_class_and_trained_model(compare):
    from stable_baselines3 import DDPG, PPO

    model = PPO("MlpPolicy", perfenv.PolicyWrapper(make("Pricing")), seed=0)
    own = {
        "name": DDPG,
        "settings": {"learning_starts": 5, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}},
    }
    table = compare([own, model], samples=12, seeds=1, score_samples=3000).ranking.set_index(
        "agent"
    )
    assert (table.failed == 0).all()
    assert table.risk["trained PPO"] == pytest.approx(420, rel=0.03)


def test_a_policy_is_scored_on_the_population_that_it_serves(compare):
    @dataclass(frozen=True)
    class Grudge(perfenv.Problem):
        """Any change of θ costs 1 for ever. Exploring makes one, and the untrained policy none."""

        mixing_rate: float = 1.0
        theta0: tuple = (0.0,)
        bounds: tuple = (-1.0, 1.0)

        def initial_state(self, rng):
            return np.zeros(2)

        def transition(self, state, theta, rng):
            return np.array([state[0] or theta[0] != 0, rng.standard_normal()])

        def loss(self, theta, sample):
            return sample.sum()

        def risk(self, theta):
            return float(theta[0] != 0)

    (row,) = final(compare(["ppo"], env=Grudge, samples=3, seeds=1)).itertuples()
    assert row.risk_se == pytest.approx((64 * 1500) ** -0.5, rel=0.3)  # the chains are independent
    assert row.risk == pytest.approx(1, abs=4 * row.risk_se)


def test_tuning_is_equal_separate_and_counted(compare, performed):
    clumsy = {"name": "spsa", "settings": {"batch": 3}, "search": {"gain": [0.5, 2.0]}}
    study = compare(["dfo", clumsy, Still], samples=2000, tune=4, tune_seeds=2)
    dfo, spsa, still = study.manifest["entries"]
    for entry in (dfo, spsa):
        trials = [run for run in performed if run.tuning and run.agent.label == entry["agent"]]
        assert len(trials) == 4 * 2
        assert (entry["tuning"]["trials"], entry["tuning"]["samples"]) == (4, 16_000)
    assert still["tuning"] is None
    assert spsa["settings"]["settings"]["batch"] == 3
    assert spsa["settings"]["settings"]["gain"] == spsa["tuning"]["chosen"]["gain"]
    paid = [
        json.loads(path.read_text())["mean_loss"][-1] for path in (study.folder / "runs").iterdir()
    ]
    assert len(set(paid)) == len(paid)  # so no final run repeats a trial's seeds
    performed.clear()
    assert compare(["dfo", clumsy, Still], samples=2000, tune=4, tune_seeds=2).frame.equals(
        study.frame
    )
    assert not performed


def test_tuning_buys_no_head_start(compare, performed):
    """In Pricing's box of ±30, probes wider than 18 push a start of ±12 towards the optimum."""
    study = compare(["dfo"], samples=100, tune=8, tune_seeds=1)
    start = np.array([12, -12, 12, -12, 12])
    trials = {run.agent.settings.get("radius", 0.5): run for run in performed if run.tuning}
    risks = {radius: run.perform()["risk"][-1] for radius, run in trials.items()}
    assert min(risks, key=risks.get) > 0.6  # so the risk alone would have chosen a head start
    first = study.recommendations.query("samples == 1").filter(like="theta_")
    assert (first == start).all(axis=None)
    assert "began at the study's start" not in str(study)


def test_an_agent_that_begins_elsewhere_is_named(compare):
    class Elsewhere(Still):
        def __init__(self, space, theta0, seed):
            super().__init__(space, theta0 + np.array([3, 4, 0, 0, 0]))

        def ask(self):
            return self.theta + self.told % 2

    def fixed(space, theta0, seed):
        return Still(space, 0 * theta0)

    wide = {"name": "dfo", "label": "wide", "settings": {"delta0": 28}}
    (said,) = re.findall("study's start: (.*). That", str(compare([wide, "dfo", Elsewhere, fixed])))
    assert said == f"wide ({np.linalg.norm([12 - (30 - 28)] * 5):.3g} away), Elsewhere (5 away)"


@pytest.mark.parametrize("fault", ["disaster", "no score"])
def test_tuning_leaves_a_setting_that_is_best_on_most_seeds_but_not_all(
    compare, monkeypatch, fault
):
    def risky(space, theta0, seed, care=0.0):
        return Still(space, np.array([care]))

    def perform(run, perform=Run.perform):
        record = perform(run)
        if run.tuning and run.replicate == 0 and not run.agent.settings:
            record["risk"][-1] = 100.0 if fault == "disaster" else math.nan
        return record

    class Sloping(Level):
        def loss(self, action):
            return action[0]

    monkeypatch.setattr(Run, "perform", perform)
    agent = {"name": risky, "search": {"care": [0.5, 2.0]}}
    study = compare([agent], Sloping, samples=1, tune=2, score_samples=600)
    assert study.manifest["entries"][0]["tuning"]["chosen"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": ["dfo", "sspa"]}, "Did you mean 'spsa'"),
        ({"agents": []}, "at least one"),
        ({"agents": ["dfo", "dfo"]}, "its own label"),
        ({"agents": [{"name": "dfo", "setings": {}}]}, "Did you mean 'settings'"),
        ({"agents": [{"name": "dfo", "settings": {"forgeting": 0}}]}, "Did you mean 'forgetting'"),
        ({"agents": [{"name": "dfo", "sweep": {"forgetting": [0, 1]}}]}, "forgetting must be"),
        ({"agents": [{"name": "ppo", "settings": {"n_step": 8}}]}, "Did you mean 'n_steps'"),
        ({"agents": [lambda space: None]}, "it must take"),
        ({"agents": [3]}, "ask and tell"),
        ({"env": "Prizing-v0"}, "Did you mean 'perfenv/Pricing-v0'"),
        ({"env": "nowhere.py:Mine"}, "does not exist"),
        ({"env": "study.toml"}, "is a study file"),
        ({"env": "CartPole-v1"}, "Box of actions.*-feedback"),
        ({"env": "Promotion-v0", "agents": ["perfgd"]}, "whole numbers"),
        ({"env": "Pendulum-v1", "agents": ["rrm"]}, "needs loss"),
        ({"samples": 0}, "samples must be a whole number from 1"),
        ({"seeds": 10**9}, "seeds must"),
        ({"jobs": 0}, "jobs must"),
        ({"rank_by": "regrett"}, "Did you mean 'regret'"),
        ({"score_samples": 0}, "score_samples must"),
        ({"agents": ["ppo-feedback"]}, "a policy already"),
        ({"agents": ["rrm-feedback"]}, "needs loss"),
        ({"env": {"id": "Pricing-v0", "sweep": [{"noise_std": 1}, {}]}}, "the same names"),
        (
            {"env": {"id": "Pendulum-v1", "changes": [{"at": 5, "fields": {}}]}},
            "cannot have changes",
        ),
    ],
)
def test_mistakes_are_refused_before_any_work(compare, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"agents": ["dfo"]} | options)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("module", "options", "extra"),
    [
        ("stable_baselines3", {"agents": ["ppo"]}, "sb3"),
        ("optuna", {"tune": 2}, "tune"),
        ("distributed", {"scheduler": "tcp://127.0.0.1:1"}, "cluster"),
    ],
)
def test_a_missing_extra_is_refused_with_the_remedy(compare, monkeypatch, module, options, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"pip install '.\[{extra}\]'"):
        compare(**{"agents": ["dfo"]} | options)


def test_other_peoples_files_and_newer_studies_are_left_alone(compare, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match="not a study's"):
        compare(["dfo"], out=tmp_path)
    (tmp_path / "study.json").write_text('{"format": 99}')
    with pytest.raises(ValueError, match="upgrade perfenv"):
        compare(["dfo"], out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_values_derived_outside_the_fields_count_as_settings(compare, tmp_path):
    class Reading(perfenv.problems.Quartic):
        def __post_init__(self):
            self.derive(cost=float((tmp_path / "cost").read_text()))

        def risk(self, theta):
            return self.cost

    for cost in (1, 100):
        (tmp_path / "cost").write_text(str(cost))
        assert (compare([Still], env=Reading).frame.risk == cost).all()


def test_a_run_that_the_system_failed_is_tried_again(compare, tmp_path):
    class Logging(Still):
        def tell(self, reward, sample):
            (tmp_path / "logs" / "log").touch()

    assert len(compare([Logging], samples=3).failures) == 2
    (tmp_path / "logs").mkdir()
    study = compare([Logging], samples=3)
    assert study.failures.empty
    assert (np.array(list(study.thetas.theta)) == [[12, -12, 12, -12, 12]] * 2).all()


def test_an_agent_that_cannot_travel_leaves_the_folder_as_it_was(compare):
    manifest = compare(["dfo"]).folder / "study.json"
    before, agent = manifest.read_text(), Still(None, threading.Lock())
    with pytest.raises(ValueError, match="cannot be sent to a worker"):
        compare([agent], jobs=2)
    assert manifest.read_text() == before
