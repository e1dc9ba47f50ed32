"""Sampling, planning and scheduling: one runner for `run` and `normalize`."""
