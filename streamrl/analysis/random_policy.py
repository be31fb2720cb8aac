"""The return of a random policy, which is what a run scores once it has diverged."""

import math

from streamrl.envs.games import REFERENCE_SCORES
from streamrl.records.record import TrialRecord


def random_score(record: TrialRecord) -> float:
    return REFERENCE_SCORES.get(str(record.config["env"]), (math.nan,))[0]
