"""Which settings an agent has: a built-in one, or a user's own rule."""

import copy
import dataclasses
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

from streamrl import user_code
from streamrl.agents import streaming_settings as streaming
from streamrl.engine.batched import settings as batched
from streamrl.errors import BadInput, unknown
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import fields_of

AGENTS: dict[str, type[TrialSettings]] = {**streaming.AGENTS, **batched.AGENTS}


def is_batched(config: Mapping[str, Any]) -> bool:
    return config["agent"] in batched.AGENTS


def settings_class(agent: str, optimizer: str | None = None) -> type[TrialSettings]:
    if user_code.is_reference(agent):
        return rule_settings(user_code.load(agent))
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    if agent in batched.AGENTS and user_code.is_reference(optimizer):
        return batched.with_optimizer(agent, optimizer)
    return AGENTS[agent]


@cache
def rule_settings(rule: Any) -> type[TrialSettings]:
    """The settings of a rule's objective, and those that the rule's class annotates."""
    if not (isinstance(rule, type) and hasattr(rule, "objective") and hasattr(rule, "update")):
        raise BadInput(f"{getattr(rule, '__name__', rule)} must be a streamrl.Rule with an update method")
    if rule.objective not in streaming.OBJECTIVES:
        raise unknown(f"objective of {rule.__name__}", rule.objective, streaming.OBJECTIVES)
    hints, own = typing.get_type_hints(rule), []
    for name in (name for name in dir(rule) if name not in hints and name[0] != "_"):
        if isinstance(value := getattr(rule, name), int | float | dataclasses.Field):
            kind = type(getattr(value, "default", value)).__name__
            raise BadInput(f"{rule.__name__}.{name} needs its type to be a setting: `{name}: {kind} = ...`")
    for name, hint in hints.items():
        if name in ("objective", "traces") or typing.get_origin(hint) is typing.ClassVar:
            continue
        if not hasattr(rule, name):
            raise BadInput(f"setting {name} of {rule.__name__} needs a default")
        if name != name.lower() or name in ("beta1", "t", "delta", "total"):
            raise BadInput(f"{rule.__name__} can't call a setting '{name}': it is reserved or not lower case")
        own.append((name, hint, copy.copy(getattr(rule, name))))
    made = dataclasses.make_dataclass(
        f"{rule.__name__}Settings",
        own,
        bases=(streaming.OBJECTIVES[rule.objective],),
        frozen=True,
        kw_only=True,
    )
    for name, _, _ in own:
        if fields_of(made)[name].kind not in (bool, int, float):
            raise BadInput(f"setting {name} of {rule.__name__} must be a float, an int or a bool")
    return made
