"""From the class of a rule or of a whole agent to its objective and its settings."""

import copy
import dataclasses
import inspect
import typing
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from types import CodeType

from streamrl.agents.agent import Agent
from streamrl.agents.objective import Objective, StreamingSettings
from streamrl.agents.q_learning import TraceSettings
from streamrl.engine.rule import Rule, Scalar
from streamrl.engine.variables import names_in
from streamrl.envs.families import family_of
from streamrl.envs.reach import held_by, names_of
from streamrl.errors import BadInput, unknown
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import fields_of

OBJECTIVES = {
    "td": "streamrl.agents.q_learning:WatkinsQ",
    "sarsa": "streamrl.agents.stream_sarsa:Sarsa",
    "actor_critic": "streamrl.agents.actor_critic:ActorCritic",
    "dqn": "streamrl.agents.stream_dqn:TDLoss",
    "c51": "streamrl.agents.stream_c51:Categorical",
    "qr": "streamrl.agents.stream_qr:Quantiles",
}
_RESERVED = ("beta1", "t", "delta", "total", "training", "agent", "env", "env_args")
_RESERVED_FOR_WATCHING = ("log_every", "checkpoint_seconds", "stall_seconds")  # which change no id

type Declared = dict[str, tuple[object, object]]  # each setting's type and default


def objective_of(rule: type[Rule]) -> type[Objective]:
    if isinstance(rule.objective, type) and issubclass(rule.objective, Objective):
        return rule.objective
    if rule.objective not in OBJECTIVES:
        raise unknown(f"objective of {rule.__name__}", rule.objective, OBJECTIVES)
    return resolve_name(OBJECTIVES[str(rule.objective)])


@cache
def settings_of(
    cls: type, optimizer: str | Callable[..., object] | None, is_built_in: bool
) -> type[StreamingSettings]:
    """The settings of a rule's objective, or those of every stream, and those that the class annotates."""
    name = getattr(cls, "__name__", cls)
    is_whole = isinstance(cls, type) and issubclass(cls, Agent)
    if not is_whole and not (isinstance(cls, type) and issubclass(cls, Rule) and hasattr(cls, "update")):
        raise BadInput(f"{name} must be a streamrl.Rule with an update method, or a streamrl.Agent")
    if optimizer and not is_built_in:
        raise BadInput(f"optimizer would replace all of {name}'s update. Give it with a built-in agent")
    if is_whole:
        if inspect.isabstract(cls):
            raise BadInput(f"{name} must define act and learn")
        return _with(cls, StreamingSettings, _declared(cls))
    base, own = objective_of(cls).Settings, _declared(cls)
    if not issubclass(base, TraceSettings):
        own.pop("trace_reset", None)  # inherited from a rule for Q(λ)
    if not optimizer:
        return _with(cls, base, own)
    from streamrl.engine.optimizer_settings import settings_for  # which imports torch

    hints = typing.get_type_hints(base)
    defaults = {key: declared for key, declared in own.items() if hints.get(key) == declared[0]}
    plain = _with(cls, base, _declared(objective_of(cls).plain_rule()) | defaults)
    return settings_for(plain, optimizer)  # type: ignore[arg-type]


def streaming_bytes(cls: type, settings: TrialSettings) -> int:
    """Weights and their state, and a checkpoint's copy. A user's network counts as a default one."""
    hidden = getattr(settings, "hidden", 0)
    width, family = hidden if isinstance(hidden, int) and hidden else 512, family_of(settings.env)
    outputs = 18 * getattr(settings, "atoms", getattr(settings, "quantiles", 1))
    weights = width * ((width if family.name in ("gym", "mujoco") else 0) + 1024 + outputs)
    has_two = not issubclass(cls, Rule) or objective_of(cls).actor != "q"
    return 2 * 4 * 4 * weights * (2 if has_two else 1)


def _with[S](cls: type, base: type[S], own: Declared) -> type[S]:
    fields = [(key, hint, copy.copy(default)) for key, (hint, default) in own.items()]
    name, methods = cls.__name__, dict[str, object](unread=_unread(cls, own.keys() - fields_of(base).keys()))
    if names_in(cls) & {"steps", "make_agent"}:  # an agent within another is given its `steps`
        methods["follows_steps"] = lambda _: [
            f"{name}'s code uses steps; give its schedule a setting of its own"
        ]
    made = dataclasses.make_dataclass(
        f"{name}Settings", fields, bases=(base,), namespace=methods, frozen=True, kw_only=True
    )
    fields_of(made)  # refuses a type that can't be a setting
    return made


def _unread(cls: type, settings: set[str]) -> tuple[str, ...]:
    """Of a user's rule or whole agent. None where its code could reach a setting without naming it."""
    names, is_rule = names_in(cls), issubclass(cls, Rule)
    if not names or (is_rule and "super" not in names and names & {"update", "measure"}):  # another rule's
        return ()
    inherited = [
        (name, {used for code in _code_of(member) for used in names_of(code)}, member)
        for owner in cls.__mro__
        if owner not in (*Rule.__mro__, Agent)
        for name, member in vars(owner).items()
    ]
    for _ in cls.__mro__:  # an overridden method counts once it is named, and may itself call `super`
        for name, used, member in inherited:
            if name in names or name == "__init__" or inspect.getattr_static(cls, name) is member:
                names |= used
    if names & {"getattr", "vars", "__dict__", "attrgetter", "asdict"}:
        return ()
    short = {key: key.partition("_")[2] if is_rule else key for key in settings}  # as in actor_lr
    return tuple(key for key in settings if not names & {key, short[key]})


def _code_of(member: object) -> list[CodeType]:
    functions = (item for item in (member, *held_by(member)) if inspect.isfunction(item))
    return [
        inspect.unwrap(function).__code__ for function in functions if function.__name__ != "__annotate__"
    ]


def _declared(cls: type) -> Declared:
    owners = [owner for owner in reversed(cls.__mro__) if owner not in (*Rule.__mro__, *Agent.__mro__)]
    annotated = {name for owner in owners for name in inspect.get_annotations(owner)}
    hints = {name: hint for name, hint in typing.get_type_hints(cls).items() if name in annotated}
    for name, value in (item for owner in owners for item in vars(owner).items()):
        is_number = isinstance(value, int | float | dataclasses.Field) and not isinstance(value, Scalar)
        if is_number and name not in hints and name[0] != "_" and name not in ("continuous", "discrete"):
            kind = type(getattr(value, "default", value)).__name__
            raise BadInput(f"{cls.__name__}.{name} needs its type to be a setting: `{name}: {kind} = ...`")
    own: Declared = {}
    for name, hint in hints.items():
        is_constant = typing.get_origin(hint) is typing.ClassVar or name in (
            "objective",
            "traces",
            "continuous",
            "discrete",
        )
        if is_constant or isinstance(getattr(cls, name, None), Scalar):
            continue
        if not hasattr(cls, name):
            if issubclass(cls, Agent) and hint not in (bool, int, float, str):
                continue  # an attribute that `__init__` sets
            raise BadInput(f"setting {name} of {cls.__name__} needs a default")
        if name != name.lower() or name in _RESERVED + _RESERVED_FOR_WATCHING:
            raise BadInput(f"{cls.__name__} can't call a setting '{name}': it is reserved or not lower case")
        own[name] = hint, getattr(cls, name)
    return own
