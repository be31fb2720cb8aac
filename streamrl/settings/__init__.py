"""Typed settings and search spaces. A trial is its resolved settings."""

from streamrl.settings.agents import is_batched
from streamrl.settings.base import OPERATIONAL
from streamrl.settings.fields import Config, Value
from streamrl.settings.resolution import Defaults, TrialSpec, check_runnable, current_defaults, resolve, typed
from streamrl.settings.space import Space, load_space, parse_overrides

__all__ = [
    "OPERATIONAL",
    "Config",
    "Defaults",
    "Space",
    "TrialSpec",
    "Value",
    "check_runnable",
    "current_defaults",
    "is_batched",
    "load_space",
    "parse_overrides",
    "resolve",
    "typed",
]
