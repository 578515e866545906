"""Measuring a chain by simulation: its risk, its mixing rate, and `check`."""
