"""Fast, resumable sweeps for studying optimisers in reinforcement learning."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `streamrl status` loads neither torch nor Ray.
_PUBLIC = {
    "BadInput": "streamrl.errors",
    "ResettableAdam": "streamrl.engine.batched.adam",
    "Rule": "streamrl.agents.rules",
    "Trainable": "streamrl.sweep.trainable",
    "load_final": "streamrl.trial.final",
    "make_agent": "streamrl.agents.interface",
    "setting": "streamrl.settings.fields",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'streamrl' has no attribute '{name}'")
    return getattr(import_module(_PUBLIC[name]), name)
