from agents.auto.agent import AutoDFO

__all__ = ["AutoDFO"]
