"""What Ellis et al., "Adam on Local Time", predict for the update after a jump in the gradient."""

import numpy as np


def update_size(t: np.ndarray, k: float, beta0: float, beta2: float, reset: str) -> np.ndarray:
    """Adam's update, in step sizes, `t` updates after a long-constant gradient grew `k` times (ε = 0)."""
    old_m, old_v = beta0 ** (t + 1.0), beta2 ** (t + 1.0)
    adam = (old_m + k * (1 - old_m)) / np.sqrt(old_v + k**2 * (1 - old_v))  # Equation 3
    if reset == "rel":
        return np.sqrt(1 - old_v) / (1 - old_m) * adam  # Equation 4
    return np.ones_like(adam) if reset == "mr" else adam
