"""Agents that learn from each transition once: a network, an objective and an update rule."""
