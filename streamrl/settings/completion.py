"""From the settings that a user gave to a whole config, and from that to its agent's dataclass."""

from collections.abc import Mapping
from dataclasses import dataclass

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.settings import env_args
from streamrl.settings.advice import no_effect, unknown_setting
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Field, fields_of
from streamrl.settings.values import Config, Value, blaming, folder_of


@dataclass(frozen=True)
class Completion:
    config: Config
    values: Config  # with the settings that are switched off
    shares: tuple[str, ...]  # the settings whose value came from `steps`


def complete(cls: type[TrialSettings], given: Mapping[str, object], family: str) -> Config:
    """One agent's settings, typed and checked, with their defaults. One that has no effect is refused."""
    done = completion(cls, given, family)
    for key in given:
        if key not in done.config and given[key] != "":
            with blaming(key):
                raise no_effect(fields_of(cls)[key], done.values)
    return done.config


def completion(
    cls: type[TrialSettings], given: Mapping[str, object], family: str, pinned: Mapping[str, Value] = {}
) -> Completion:
    """Settings that are switched off are left out of the config. `pinned` replaces today's defaults."""
    fields = fields_of(cls)
    for key in given:
        if key not in fields and not key.startswith(env_args.PREFIX):
            with blaming(key):
                raise unknown_setting(key, str(given.get("agent", "this agent")), fields)
    defaults = {key: pinned.get(key, field.default_for(family)) for key, field in fields.items()}
    raw = _interpolated({**defaults, **given})
    values: Config = {}
    shares = []
    for key, field in fields.items():
        steps = int(values.get("steps", 0))
        if key in given:
            with blaming(raw[key]):
                values[key] = _parse(field, raw[key], steps)
        else:
            values[key] = field.parse(raw[key], steps)
        if field.cap and key not in given and int(values[key]) > field.cap * steps:
            values[key] = int(field.cap * steps)
            shares.append(key)
        elif field.share and values[key] and str(raw[key]).strip().endswith("%"):
            shares.append(key)
    config = {key: values[key] for key, field in fields.items() if field.when is None or field.when(values)}
    config |= {str(key): env_args.stored(key, raw[key]) for key in sorted(given) if key not in fields}
    build(cls, config, family).check()
    return Completion(config, values, tuple(key for key in shares if key in config))


def build[S: TrialSettings](cls: type[S], config: Mapping[str, object], family: str) -> S:
    """A config as its dataclass. What it lacks is switched off, or newer than its run folder."""
    steps = int(str(config["steps"]))
    values = {
        key: config[key] if key in config else field.parse_default(family, steps)
        for key, field in fields_of(cls).items()
    }
    return cls(**values, env_args=env_args.env_args_of(config))  # type: ignore[arg-type]


def reference(given: object) -> str | None:
    """`given` with its digest, if it names a user's code."""
    if str(given).endswith(".py"):
        raise BadInput(f"say what to take from that file: {given}:NAME")
    if not user_code.is_reference(given):
        return None
    pinned = user_code.pin(str(given), folder_of(given))
    if not callable(user_code.load(pinned)):
        raise BadInput(f"{given} must be a class or a function")
    return pinned


def _parse(field: Field, given: object, steps: int) -> Value:
    if field.code and (pinned := reference(given)):
        return pinned
    is_known = field.name in ("agent", "env") or str(given).lower() in (*field.words, field.default)
    if field.code and not is_known:
        raise BadInput(f"{field.name} must be {' or '.join((*field.words, 'FILE.py:name'))}, not '{given}'")
    return field.parse(given, steps)


def _interpolated(raw: dict[str, object]) -> dict[str, object]:
    """Follows ties between settings, such as `beta2: ${beta0}`."""
    for key, value in raw.items():
        seen = [key]
        while isinstance(value, str) and value.startswith("${") and value.endswith("}"):
            other = value[2:-1].strip()
            with blaming(raw[key]):
                if other not in raw:
                    raise BadInput(f"{key}: there is no setting '{other}' to take its value from")
                if other in seen:
                    raise BadInput(f"{' and '.join(seen)} take their values from each other")
            seen.append(other)
            value = raw[other]
        raw[key] = value
    return raw
