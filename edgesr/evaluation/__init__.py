"""Metrics, scoring, pictures and plots."""
