"""The `perfenv` command: parsing and printing only."""

from perfenv.cli.commands import app, check, compare, list_all, main, report, reproduce

__all__ = ["app", "check", "compare", "list_all", "main", "report", "reproduce"]
