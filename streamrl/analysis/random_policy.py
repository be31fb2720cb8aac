"""The return of a random policy, which is what a run scores once it has diverged."""

import math

from streamrl import user_code
from streamrl.analysis.identity import task_of
from streamrl.analysis.scales import reference
from streamrl.envs.random_policy import random_return_in
from streamrl.errors import BadInput
from streamrl.records import RunFolder, TrialRecord


def random_score(record: TrialRecord) -> float:
    """The scale's 0, else what the trial measured, else a measurement now. NaN if none can be made."""
    if bounds := reference(task_of(record)):
        return bounds[0]
    if record.random_return is not None:
        return record.random_return
    user_code.search(RunFolder(record.path.parents[1], {}).code)
    try:
        return random_return_in(record.config)
    except BadInput, ImportError:  # as on a laptop that lacks the cluster's simulator
        return math.nan
