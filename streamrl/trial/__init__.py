"""One training loop for every agent: step, evaluate, checkpoint, stop."""
