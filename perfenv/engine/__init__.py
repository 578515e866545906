"""An agent on an env: `run`, with its drivers, its learning curve and what it reports."""

from perfenv.engine.curve import Result, checkpoints
from perfenv.engine.training import run

__all__ = ["Result", "checkpoints", "run"]
