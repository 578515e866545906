"""What tuning may try: a study's own `search`, and SB3's default ones."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import study_helpers
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from study_helpers import Level, Still

from perfenv.study.plan import make_plan
from perfenv.study.search import Choices, domain

compare, performed = study_helpers.compare, study_helpers.performed


class Sloping(Level):
    def loss(self, action):
        return action[0]


def holding(space, theta0, seed, shift=0.0, count=0, shape=(1.0,)):
    if not isinstance(shape, list | tuple):
        raise ValueError("shape must be a list")
    return Still(space, np.array([shape[0]]))


def test_choices_and_linear_ranges_are_searched(compare, performed):
    search = {
        "shape": {"choices": [[1.5, 9], [0.25]]},
        "shift": {"low": -1, "high": 1.0, "log": False},
        "count": {"low": 0, "high": 2, "log": False},
    }
    agent = {"name": holding, "search": search}
    study = compare([agent], Sloping, samples=1, seeds=1, tune=30, tune_seeds=1, score_samples=300)
    tried = [run.agent.settings for run in performed if run.tuning and run.agent.settings]
    assert {tuple(own["shape"]) for own in tried} == {(1.5, 9), (0.25,)}
    assert {own["count"] for own in tried} == {0, 1, 2}
    shifts = [own["shift"] for own in tried]
    assert -1 <= min(shifts) < 0 < max(shifts) <= 1
    assert study.manifest["entries"][0]["tuning"]["chosen"]["shape"] == [0.25]
    assert study.ranking.risk.item() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0, 1], "log = false"),
        ({"low": 0, "high": 1, "log": True}, "log = false"),
        ({"low": 1, "high": 1}, "above 1"),
        ({"low": 1, "high": 2, "log": "no"}, "true or false"),
        ({"low": 1, "hi": 2}, "must be a range"),
        ({"choices": []}, "at least one"),
        ({"choices": "ab"}, "must be a range"),
        ({"choices": [1], "low": 1}, "must be a range"),
        ([1, 2, 3], "choices"),
        ({"choices": [0.5, 7]}, "the choice 7 in search.forgetting"),
    ],
)
def test_a_bad_search_is_refused(compare, given, message):
    with pytest.raises(ValueError, match=message):
        compare([{"name": "dfo", "search": {"forgetting": given}}], tune=2)


def pairing(agent, samples):
    settings = {"envs": "perfenv/Pricing-v0", "agents": [agent], "samples": samples}
    return make_plan(settings, Path()).pairings[0]


@pytest.mark.parametrize(
    "agent", ["ppo", "a2c-blind", "sac-blind", "td3", TRPO, RecurrentPPO, TQC, CrossQ, ARS]
)
def test_the_default_search_holds_the_defaults_and_only_settings_that_build(agent):
    variant, spec = pairing(agent, 3000)
    untuned = spec.resolved(variant, 3000)["sb3"]
    domains = {name: domain(name, given) for name, given in spec.search_space().items()}
    for name in domains.keys() & untuned.keys():
        assert untuned[name] in domains[name].values
    for end in (0, -1):
        spec.settings |= {
            name: own.values[end] if isinstance(own, Choices) else (own.low, own.high)[end]
            for name, own in domains.items()
        }
        spec.check(variant, 3000)


@pytest.mark.parametrize("samples", [500, 3100, 10**6])
def test_every_rollout_of_ppo_fits_the_budget_in_whole_batches(samples):
    space = pairing("ppo", samples)[1].search_space()
    assert {"gamma", "gae_lambda", "n_epochs", "clip_range", "ent_coef", "net_arch"} < set(space)
    for steps, batch in itertools.product(
        *(space[k]["choices"] for k in ("n_steps", "batch_size"))
    ):
        assert steps <= samples / 4
        assert steps % batch == 0
