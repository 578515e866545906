"""How a study builds and runs each kind of agent."""

from perfenv.study.agent_specs.base import AgentSpec
from perfenv.study.agent_specs.feedback import FeedbackSpec
from perfenv.study.agent_specs.lookup import POLICY_NAMES, AgentSource, catalogue, make_agent_spec
from perfenv.study.agent_specs.model import ModelSpec
from perfenv.study.agent_specs.sb3 import SB3Spec
from perfenv.study.agent_specs.trained import TrainedSpec

__all__ = [
    "POLICY_NAMES",
    "AgentSource",
    "AgentSpec",
    "FeedbackSpec",
    "ModelSpec",
    "SB3Spec",
    "TrainedSpec",
    "catalogue",
    "make_agent_spec",
]
