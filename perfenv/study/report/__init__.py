"""What is drawn from a stored study: tables, figures and the page."""

from perfenv.study.report.page import write_outputs

__all__ = ["write_outputs"]
