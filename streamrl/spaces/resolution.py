"""From the settings that a user gave to a trial: its resolved config and its id."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from streamrl import user_code
from streamrl.agents import streaming_settings as streaming
from streamrl.agents.table import AGENTS, settings_class
from streamrl.envs.games import canonical_env, family, squash
from streamrl.errors import BadInput, unknown
from streamrl.settings.base import OPERATIONAL, TrialSettings
from streamrl.settings.fields import Config, Field, Value, fields_of
from streamrl.spaces.yaml_file import blaming, folder_of

# agent (or the objective of users' own rules) -> family of environments -> setting -> default
Defaults = dict[str, dict[str, dict[str, Value]]]

_AGENT_BY_SQUASHED = {squash(name): name for name in AGENTS}
_EXPLAINED = {
    "beta1": "the two papers disagree on which moment beta1 decays. Use beta0 for the first moment and beta2"
    " for the second",
    "epsilon": "it could mean the optimiser's ε (eps), exploration (explore_end) or PPO's clip",
}
_OTHER_NAMES = {
    "learning_rate": "lr",
    "alpha": "lr",
    "eta": "lr",
    "lambda": "lam",
    "total_timesteps": "steps",
}


@dataclass(frozen=True)
class TrialSpec:
    id: str
    config: Config
    variant: str = ""


def current_defaults() -> Defaults:
    owners = AGENTS | {f"rule:{name}": settings for name, settings in streaming.OBJECTIVES.items()}
    return {
        owner: {kind: {k: f.default_for(kind) for k, f in fields_of(cls).items()} for kind in cls.families}
        for owner, cls in owners.items()
    }


def resolve(given: Mapping[str, Any], defaults: Defaults | None = None, variant: str = "") -> TrialSpec:
    """Checks and completes `given`. `defaults` are those that a run folder began with."""
    for key, example in (("agent", "stream_q"), ("env", "minatar/breakout")):
        if key not in given:
            _refuse_unknown(given, _every_key(), "")
            raise BadInput(f"{key} is missing; give one, such as {key}={example}")
    with blaming(given["agent"]):
        agent = _reference(given["agent"]) or _AGENT_BY_SQUASHED.get(squash(str(given["agent"])))
        cls = settings_class(agent or str(given["agent"]))
    if "optimizer" in given:
        with blaming(given["optimizer"]):
            cls = settings_class(str(agent), _reference(given["optimizer"]))
    with blaming(given["env"]):
        env = resolve_env(given["env"])
        if family(env) not in cls.families:
            raise BadInput(f"{agent} can't train on {env}; it takes {', '.join(cls.families)}")
    named = {"agent": str(agent), "env": env}
    pinned = None if defaults is None else _pinned(cls, named["agent"], family(env), defaults)
    config = complete(cls, {**given, **named}, family(env), pinned)
    return TrialSpec(_trial_id(cls, config, pinned), config, variant)


def complete(
    cls: type[TrialSettings], given: Mapping[str, Any], kind: str, pinned: Mapping[str, Value] | None = None
) -> Config:
    """`given` with its values typed and checked, defaults added and switched-off settings left out."""
    fields = fields_of(cls)
    _refuse_unknown(given, fields, str(given["agent"]))
    defaults = {key: (pinned or {}).get(key, field.default_for(kind)) for key, field in fields.items()}
    raw = _interpolated({**defaults, **given})
    config: Config = {}
    for key, field in fields.items():
        with blaming(raw[key]):
            config[key] = _parse(field, raw[key], int(config.get("steps", 0)))
        if field.cap and key not in given:
            config[key] = min(int(config[key]), int(field.cap * int(config["steps"])))
    config = {key: config[key] for key, field in fields.items() if field.when is None or field.when(config)}
    cls(**config).check()  # type: ignore[arg-type]
    return config


def resolve_env(given: object) -> str:
    if reference := _reference(given):
        if not str(given).startswith("gym/"):
            raise BadInput(f"your own environment needs its family: gym/{given}")
        return reference
    env = canonical_env(str(given))
    if family(env) != "gym":
        return env
    from streamrl.envs.gym_names import registered_spelling  # Gymnasium is slow to import

    return registered_spelling(env)


def typed(config: Mapping[str, Any]) -> Any:
    """A resolved config as its agent's dataclass."""
    return settings_class(config["agent"], config.get("optimizer"))(**config)


def check_runnable(configs: Iterable[Mapping[str, Any]]) -> None:
    """Refuses environments that this installation can't make."""
    for env in {config["env"] for config in configs}:
        if family(env) == "craftax" and sys.version_info < (3, 12):
            raise BadInput("craftax/classic needs Python 3.12 or later, where envpool ships it; this is 3.11")
        if family(env) == "gym":
            from streamrl.envs.gym_names import make_gym

            make_gym(env).close()


def _reference(given: object) -> str | None:
    if str(given).endswith(".py"):
        raise BadInput(f"say what to take from that file: {given}:NAME")
    if not user_code.is_reference(given):
        return None
    pinned = user_code.pin(str(given), folder_of(given))
    if not callable(user_code.load(pinned)):
        raise BadInput(f"{given} must be a class or a function")
    return pinned


def _parse(field: Field, given: object, steps: int) -> Value:
    if field.code and (reference := _reference(given)):
        return reference
    if field.code and field.kind is None and str(given).lower() not in field.words:
        raise BadInput(f"{field.name} must be {' or '.join(field.words)} or FILE.py:name, not '{given}'")
    return field.parse(given, steps)


def _interpolated(raw: dict[str, Any]) -> dict[str, Any]:
    """Follows references between settings, such as `beta2: ${beta0}`."""
    linked = [key for key, value in raw.items() if isinstance(value, str) and value.startswith("${")]
    if not linked:
        return raw
    try:
        settings = OmegaConf.create({key: str(value) for key, value in raw.items()})
        return raw | {key: settings[key] for key in linked}
    except OmegaConfBaseException as error:
        raise BadInput(f"{', '.join(linked)}: {str(error).splitlines()[0]}") from None


def _every_key() -> set[str]:
    return {key for cls in AGENTS.values() for key in fields_of(cls)}


def _refuse_unknown(given: Iterable[str], known: Iterable[str], agent: str) -> None:
    for key in (key for key in given if key not in known):
        with blaming(key):
            owners = [name for name, cls in AGENTS.items() if key in fields_of(cls)]
            if key in _EXPLAINED:
                raise BadInput(f"{key} is not a setting: {_EXPLAINED[key]}")
            if owners:
                raise BadInput(f"{agent} has no setting '{key}', which belongs to {', '.join(owners)}")
            if key in _OTHER_NAMES:
                raise unknown("setting", key, [_OTHER_NAMES[key]])
            raise unknown("setting", key, known)


def _pinned(cls: type[TrialSettings], agent: str, kind: str, defaults: Defaults) -> dict[str, Value] | None:
    if cls is AGENTS.get(agent):
        return defaults.get(agent, {}).get(kind)
    # The digest of a user's rule or optimiser already fixes the defaults that it declares.
    owner = agent if agent in AGENTS else f"rule:{user_code.load(agent).objective}"
    inherited = defaults.get(owner, {}).get(kind, {})
    return inherited | {key: fields_of(cls)[key].default_for(kind) for key in cls.__annotations__}


def _trial_id(cls: type[TrialSettings], config: Config, pinned: Mapping[str, Value] | None) -> str:
    decisive = {key: value for key, value in config.items() if key not in OPERATIONAL}
    if pinned is not None:
        # A setting newer than the run folder counts only once it is changed, so an upgrade restarts nothing.
        for key in decisive.keys() - pinned.keys():
            field = fields_of(cls)[key]
            if decisive[key] == field.parse(
                field.default_for(family(str(config["env"]))), int(config["steps"])
            ):
                del decisive[key]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:12]
