"""RL Zoo's hyperparameter files, and the copies and normalising that they ask for."""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import study_helpers
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from study_helpers import Level, final

import perfenv
from perfenv.study.agent_specs import sb3
from perfenv.study.agent_specs.sb3 import training
from perfenv.study.plan import make_plan

compare, performed = study_helpers.compare, study_helpers.performed
short_lag = study_helpers.short_lag

FILE = """
atari:
  env_wrapper: [some.Wrapper]
default: &shared
  n_timesteps: !!float 1e6
  policy: 'MlpPolicy'
  n_steps: 8
  batch_size: 8
  n_epochs: 1
perfenv/Pricing-v0:
  <<: *shared
  n_envs: 3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  gamma: 0.9
  ent_coef: 1e-3
  learning_rate: lin_2e-3
  clip_range: lin_0.4
  policy_kwargs: "dict(log_std_init=-2,
                       activation_fn=nn.ReLU,
                       net_arch=[dict(pi=[5], vf=[7, 7])],
                       )"
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "ppo.yml").write_text(FILE)
    return path


@pytest.fixture
def models(monkeypatch):
    """Those trained."""
    seen, train = [], training.train
    monkeypatch.setattr(
        training, "train", lambda model, *a, **k: (seen.append(model), train(model, *a, **k))
    )
    return seen


def planned(settings, base=Path(), name="ppo", env="perfenv/Pricing-v0", samples=100, **keys):
    agents = [{"name": name, "settings": settings, **keys}]
    return make_plan({"envs": [env], "agents": agents, "samples": samples}, base)


def first_run(plan, score_samples=0):
    run = plan.runs(*plan.pairings[0])[0]
    record = dataclasses.replace(run, score_samples=score_samples).perform()
    assert record["status"] == "ok", record["error"]
    return record


def test_an_entry_is_honoured_and_what_it_leaves_out_is_sb3s_default(file, models):
    env = {"id": "Pricing-v0", "label": "mine"}
    first_run(planned({"hyperparams": "ppo.yml", "vf_coef": 0.25}, file.parent, env=env))
    (model,), stock = models, PPO("MlpPolicy", Level())
    normaliser = model.get_vec_normalize_env()
    assert (model.n_envs, model.n_steps, model.ent_coef, model.vf_coef) == (3, 8, 1e-3, 0.25)
    assert (normaliser.norm_obs, normaliser.norm_reward, normaliser.gamma) == (True, False, 0.9)
    assert (model.lr_schedule(0.25), model.clip_range(0.5)) == pytest.approx((5e-4, 0.2))
    assert model.policy.net_arch == {"pi": [5], "vf": [7, 7]}
    assert (model.policy.activation_fn, model.policy.log_std_init) == (torch.nn.ReLU, -2)
    assert (model.gae_lambda, model.max_grad_norm) == (stock.gae_lambda, stock.max_grad_norm)


def test_on_a_plain_env_an_entry_trains_as_sb3_alone_would(file):
    """But for the first policy, which is the study's start."""
    file.write_text(FILE.replace("n_epochs: 1", "n_envs: 3"))
    variant, spec = planned({"hyperparams": file}, env="CartPole-v1").pairings[0]
    with sb3.isolated():
        ours = spec._build([variant.build() for _ in range(3)], variant, 100, seed=0)
        sb3.train(ours, 100, lambda: None)
        alone = PPO("MlpPolicy", make_vec_env("CartPole-v1", 3), n_steps=8, batch_size=8, seed=0)
        torch.nn.init.zeros_(alone.policy.action_net.weight)
        alone.learn(96)
    np.testing.assert_array_equal(*(own.policy.parameters_to_vector() for own in (ours, alone)))


def test_the_entries_of_other_algorithms(models):
    entry = {"noise_type": "ornstein-uhlenbeck", "noise_std": 0.5, "buffer_size": 1e3}
    entry |= {"train_freq": [1, "episode"], "gradient_steps": -1, "policy": "MultiInputPolicy"}
    first_run(planned({"hyperparams": entry}, name="td3", samples=3))
    kwargs = "dict(optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(eps=1e-5))"
    first_run(planned({"hyperparams": {"policy_kwargs": kwargs}}, name="a2c", samples=3))
    td3, a2c = models
    assert isinstance(td3.action_noise, OrnsteinUhlenbeckActionNoise)
    assert (td3.action_noise._sigma == 0.5).all()
    assert (td3.train_freq.unit.value, td3.buffer_size, td3.tau) == ("episode", 1000, 0.005)
    assert type(a2c.policy.optimizer).__name__ == "RMSpropTFLike"
    assert (a2c.n_steps, a2c.normalize_advantage) == (A2C("MlpPolicy", Level()).n_steps, False)


def test_text_that_is_meant_for_a_users_own_policy_is_left_alone():
    own = {"mode": "fast", "features_extractor_kwargs": {"name": "a b"}}
    given = sb3.arguments("PPO", Level(), samples=9, hyperparams={}, policy_kwargs=own)
    assert given["policy_kwargs"] == own


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env_wrapper: a.B", "env_wrapper cannot be honoured"),
        ("callback: [a.B]", "callback cannot be honoured"),
        ("frame_stack: 4", "frame_stack cannot be honoured"),
        ("policy: CnnPolicy", "CnnPolicy"),
        ("policy: mine.Policy", "mine.Policy"),
        ("n_step: 5", "Did you mean 'n_steps'"),
        ("seed: 5", "unknown setting 'seed'"),
        ("n_envs: 0", "n_envs must be"),
        ("n_envs: !!float 1e9", "n_envs must be"),
        ("gamma: 0,99", "gamma must be"),
        ("gamma:", "gamma must be a number"),
        ("vf_coef: half", "vf_coef must be a number"),
        ("ent_coef: auto", "ent_coef must be a number"),
        ("learning_rate: cos_1e-3", "learning_rate must be"),
        ("noise_type: normal", "noise_type"),
        ("normalize: {norm_ob: true}", "Did you mean 'norm_obs'"),
        ("policy_kwargs: dict(net_arc=[4])", "net_arc"),
        ("policy_kwargs: dict(features_extractor_class=Mine)", "policy_kwargs.*Mine"),
        ("policy_kwargs: dict(log_std_init=open('MARK', 'w'))", "policy_kwargs.*is code"),
        ("normalize: open('MARK', 'w')", "normalize.*is code"),
        ("gamma: !!python/object/apply:builtins.open [MARK, w]", "plain YAML"),
        ("policy_kwargs: &self [*self]", "a few plain values"),
        ("- 1", "must be lines"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(file, line, message, monkeypatch):
    monkeypatch.chdir(file.parent)
    file.write_text(f"default:\n  {line}\n")
    with pytest.raises(ValueError, match=message):
        planned({"hyperparams": file})
    assert not Path("MARK").exists()


def test_a_missing_file_or_entry_is_refused(file):
    with pytest.raises(ValueError, match=r"cannot read none\.yml"):
        planned({"hyperparams": "none.yml"})
    file.write_text("Pricing-v1: {n_steps: 8}")
    with pytest.raises(ValueError, match="The nearest is 'Pricing-v1'"):
        planned({"hyperparams": file})


def test_only_an_edit_of_its_entry_repeats_a_run(file, compare, performed, short_lag):
    def runs_after(text):
        file.write_text(text)
        performed.clear()
        agent = {"name": "ppo", "settings": {"hyperparams": str(file)}}
        compare([agent], Level, samples=10, seeds=1, score_samples=100)
        return len(performed)

    edits = [FILE, FILE.replace("lin_0.4", "0.1"), FILE.replace("n_epochs: 1", "n_epochs: 2")]
    assert list(map(runs_after, edits)) == [1, 0, 1]


def test_a_search_overrides_the_file_but_not_the_settings(file):
    settings = {"hyperparams": file, "gae_lambda": 0.5, "learning_rate": 1e-3}
    variant, spec = planned(settings, samples=5000).pairings[0]
    assert {"gamma", "n_steps", "net_arch"} < set(spec.search_space())
    assert not {"gae_lambda", "peak_learning_rate"} & set(spec.search_space())
    with variant.opened(seed=0) as env:
        entry = spec.settings["hyperparams"]
        given = sb3.arguments("PPO", env, samples=9, hyperparams=entry, gamma=0.8, net_arch=[3])
    assert given["gamma"] == 0.8
    assert given["policy_kwargs"] == {
        "log_std_init": -2,
        "activation_fn": torch.nn.ReLU,
        "net_arch": [3],
    }


class Logged(Level):
    """Its episodes last three steps."""

    steps = None

    def reset(self, *, seed=None, options=None):
        self.rewards = []
        return super().reset(seed=seed)

    def step(self, action):
        self.rewards.append(self.np_random.normal())
        Logged.steps.append((id(self), action.item(), list(self.rewards)))
        return self.np_random.normal(size=1), self.rewards[-1], len(self.rewards) == 3, False, {}


@pytest.mark.parametrize("name", ["ppo", "a2c-blind", "sac"])
def test_copies_share_the_budget_and_are_each_counted(name, monkeypatch):
    monkeypatch.setattr(Logged, "steps", [])
    plan = planned({"n_envs": 4, "normalize": True}, name=name, env=Logged, samples=50)
    Logged.steps.clear()
    record, steps = first_run(plan), Logged.steps
    copies = [[step for step in steps if step[0] == own] for own in {step[0] for step in steps}]
    returns = [sum(rewards) for *_, rewards in steps if len(rewards) == 3]
    changes = [np.count_nonzero(np.diff([action for _, action, _ in own])) for own in copies]
    assert (len(steps), len(copies)) == (50, 4)
    assert len({own[0][2][0] for own in copies}) == 4  # each has its own noise
    assert record["mean_loss"][-1] == pytest.approx(-np.mean(returns))
    assert record["deployments"][-1] == 4 + sum(changes)


@dataclasses.dataclass(frozen=True)
class Toll(perfenv.Problem):
    toll: float = 0.0
    theta0, bounds, mixing_rate = (0.0,), (-1, 1), 1.0

    def initial_state(self, rng):
        return np.zeros(1)

    def transition(self, state, theta, rng):
        return rng.normal(size=1)

    def loss(self, theta, sample):
        return self.toll


def test_a_change_comes_to_every_copy_at_the_runs_own_count():
    env = {"id": Toll, "changes": [{"at": 30, "fields": {"toll": 1.0}}]}
    record = first_run(planned({"n_envs": 4}, name="a2c", env=env, samples=100))
    assert record["mean_loss"][-1] == pytest.approx(0.7)


def test_a_normalised_policy_is_scored_as_it_was_trained(compare, short_lag):
    class Echo(Level):
        """The loss is the squared gap between the action and a sample near 1,000, less 999."""

        observation_space = gym.spaces.Box(0, 2000, (1,), np.float64)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.shown = 1000 + self.np_random.uniform(-1, 1, 1)
            return self.shown, {}

        def step(self, action):
            loss = (action[0] - self.shown[0] + 999) ** 2
            return self.reset()[0], -loss, False, False, {}

    entry = {"n_envs": 16, "normalize": True, "gamma": 0, "learning_rate": 3e-3}
    agent = {"name": "a2c", "settings": {"hyperparams": entry, "exploration": 0.3}}
    study = compare([agent], Echo, samples=3000, seeds=1, score_samples=300)
    assert final(study).risk.item() < 0.05  # any fixed action has at least 1/3
