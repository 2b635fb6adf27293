"""Timing, telemetry, budgets and `doctor`."""
