"""Search spaces: YAML, grids and overrides, resolved to typed settings."""

from streamrl.agents.table import typed
from streamrl.records.spec import Defaults, TrialSpec
from streamrl.spaces.halving import Halving
from streamrl.spaces.loading import load_space, parse_overrides
from streamrl.spaces.resolution import check_runnable, resolve, resolve_alone, task_of
from streamrl.spaces.space import Space

__all__ = [
    "Defaults",
    "Halving",
    "Space",
    "TrialSpec",
    "check_runnable",
    "load_space",
    "parse_overrides",
    "resolve",
    "resolve_alone",
    "task_of",
    "typed",
]
