"""Gymnasium environments as researchers write them: made, observed, scored, saved and copied."""
