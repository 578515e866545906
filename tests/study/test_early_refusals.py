"""Settings that would fail every run, or some trials, are refused by name before any."""

import pytest
from study_helpers import Level

import perfenv
from perfenv.study.agent_specs.sb3 import arguments


@pytest.mark.parametrize(
    ("algorithm", "entry", "message"),
    [
        ("PPO", {"target_kl": "lin_0.01"}, "target_kl cannot be text"),
        ("PPO", {"rollout_buffer_kwargs": "dict()"}, "rollout_buffer_kwargs cannot be text"),
        ("TD3", {"action_noise": "NormalActionNoise(0,0.1)"}, "action_noise cannot be text"),
        ("PPO", {"learning_rate": "lin_0"}, "start of the schedule of learning_rate"),
        ("PPO", {"learning_rate": "lin_fast"}, "a schedule like"),
    ],
)
def test_text_that_a_parameter_cannot_take(algorithm, entry, message):
    with pytest.raises(ValueError, match=message):
        arguments(algorithm, Level(), samples=100, hyperparams=entry)


def test_text_that_a_parameter_can_take():
    from torch.nn import ReLU

    entry = {"ent_coef": "auto_0.1", "target_entropy": "auto", "tensorboard_log": "logs"}
    network = {"policy_kwargs": "dict(activation_fn=torch.nn.modules.activation.ReLU)"}
    given = arguments("SAC", Level(), samples=100, hyperparams=entry | network)
    assert given == given | entry | {"policy_kwargs": {"activation_fn": ReLU}}


def test_a_range_with_an_impossible_end(tmp_path):
    agent = {"name": "dfo", "search": {"forgetting": [0.9, 1.1]}}
    with pytest.raises(ValueError, match=r"the end 1\.1 in search\.forgetting"):
        perfenv.compare(Level(), [agent], samples=100, tune=2, out=tmp_path)
