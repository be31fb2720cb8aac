"""Environments: single ones for streaming agents, pooled ones for PPO and DQN."""
