"""What is drawn from a stored study: tables, figures and the page."""

from perfenv.study.report.page import FIXED_NAMES, outputs_of, write_outputs

__all__ = ["FIXED_NAMES", "outputs_of", "write_outputs"]
