"""Search spaces: YAML, grids and overrides, resolved to typed settings."""

from streamrl.spaces.resolution import Defaults, TrialSpec, check_runnable, current_defaults, resolve, typed
from streamrl.spaces.space import Space, load_space, parse_overrides

__all__ = [
    "Defaults",
    "Space",
    "TrialSpec",
    "check_runnable",
    "current_defaults",
    "load_space",
    "parse_overrides",
    "resolve",
    "typed",
]
