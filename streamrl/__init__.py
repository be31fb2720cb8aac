"""Fast, resumable sweeps for studying optimisers in reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamrl.agents.agent import Agent as Agent
    from streamrl.agents.interface import make_agent as make_agent
    from streamrl.analysis.frames import load_results as load_results
    from streamrl.engine.batched.adam import ResettableAdam as ResettableAdam
    from streamrl.engine.rule import Rule as Rule
    from streamrl.engine.rule import Weights as Weights
    from streamrl.engine.rule import scalar as scalar
    from streamrl.envs.actions import Actions as Actions
    from streamrl.errors import BadInput as BadInput
    from streamrl.settings.fields import setting as setting
    from streamrl.sweep.trainable import Trainable as Trainable
    from streamrl.trial.final import load_agent as load_agent
    from streamrl.trial.final import load_final as load_final
    from streamrl.trial.probe import Window as Window
else:
    # Imported on first use, so that `streamrl status` loads neither torch nor Ray.
    _PUBLIC = {
        "Actions": "envs.actions",
        "Agent": "agents.agent",
        "BadInput": "errors",
        "ResettableAdam": "engine.batched.adam",
        "Rule": "engine.rule",
        "Trainable": "sweep.trainable",
        "Weights": "engine.rule",
        "Window": "trial.probe",
        "load_agent": "trial.final",
        "load_final": "trial.final",
        "load_results": "analysis.frames",
        "make_agent": "agents.interface",
        "scalar": "engine.rule",
        "setting": "settings.fields",
    }
    __all__ = list(_PUBLIC)

    def __getattr__(name: str) -> object:
        if name not in _PUBLIC:
            raise AttributeError(f"module 'streamrl' has no attribute '{name}'")
        return getattr(import_module(f"streamrl.{_PUBLIC[name]}"), name)
