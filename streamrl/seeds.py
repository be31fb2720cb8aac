"""A trial's independent random streams. They follow its seed alone, so comparisons are paired."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    WEIGHTS = 1
    EXPLORATION = 2
    TRAINING = 3
    EVALUATION = 4


def derive(seed: int, stream: Stream, step: int = 0) -> int:
    """62 bits, so that no two runs share one."""
    return int(np.random.SeedSequence([seed, stream, step]).generate_state(1, np.uint64)[0] >> 2)
