"""`perfenv.Feedback`: searching policies with agents that learn one θ."""

from perfenv.envs.feedback.env import Feedback
from perfenv.envs.feedback.policy import FeedbackPolicy

__all__ = ["Feedback", "FeedbackPolicy"]
