"""A streaming agent's state in the checkpoints of format 1's first release."""

from typing import Any


def migrated(state: dict[str, Any]) -> Any:
    if "optimiser" not in state:
        return state
    model, optimiser, steps = state["model"], state["optimiser"], state["steps"]
    td_error, q_value, gradient, change, trace, clipped, updates, peak, step_size, moves = optimiser["window"]
    window = [updates, gradient, change, trace, peak, step_size, moves]
    rule = {"t": steps, "cleared": optimiser["cleared"], "scalars": {}, "logs": {}, "window": window}
    network = {
        "network": model["network"],
        "optimizer": {"weights": model["optimiser"], "rule": rule, "torch": None},
        "model": {"updates": steps},
    }
    return state | {
        "next_action": None,
        "obs": model["obs"].numpy().tobytes(),
        "window": (steps - int(updates), [td_error, q_value, clipped]),
        "networks": {"q": network},
    }
