"""Timing this machine: estimates for a plan, and the benchmark."""
