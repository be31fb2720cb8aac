"""The Tune trainable, and the runner that feeds Tune the trials that a folder lacks."""
