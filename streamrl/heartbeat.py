"""A count that rises while a trial makes progress, so that another thread can tell a hang from slow work."""

_beats = 0


def beat() -> None:
    """Call it from any loop that may run for long without training a step, as evaluation does."""
    global _beats
    _beats += 1


def beats() -> int:
    return _beats
