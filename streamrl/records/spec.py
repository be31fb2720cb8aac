"""A trial as it is asked of a run folder."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamrl.settings import Config, Value

# agent -> family of environments -> setting -> default
type Defaults = dict[str, dict[str, Config]]


@dataclass(frozen=True)
class TrialSpec:
    id: str
    config: Config
    variant: str = ""
    shares: tuple[str, ...] = field(default=(), compare=False)  # the settings whose value came from `steps`
    pins: Defaults = field(default_factory=dict, compare=False)  # defaults that its folder has yet to keep


def digest_of(settings: Mapping[str, Value]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
