"""`perfenv.check`: is this problem written correctly?"""

from perfenv.measure.checks.report import Report, check

__all__ = ["Report", "check"]
