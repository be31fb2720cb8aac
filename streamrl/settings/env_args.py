"""Arguments of an environment. Nothing declares their types, so the way that each is written decides.

A config holds them flat, as `env_args.KEY`. A number, a boolean or a word stands as it is. Anything else,
such as a list, is its JSON text, so that every value of a config can be hashed and compared.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral, Real

from streamrl.errors import BadInput
from streamrl.settings.values import BOOLEANS, Approximate, Text, Value, blaming

PREFIX = "env_args."

type EnvArg = Value | list[EnvArg] | dict[str, EnvArg] | None

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]*(_[0-9]+)*)")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|[0-9]+e[+-]?[0-9]+|\.?inf|infinity)")


def env_args_of(config: Mapping[str, object]) -> dict[str, EnvArg]:
    """The keyword arguments that a config's environment is made with."""
    return {key.removeprefix(PREFIX): _read(value) for key, value in config.items() if key.startswith(PREFIX)}


def stored(key: str, given: object) -> Value:
    """`given` as a config holds it. Storing that again changes nothing."""
    with blaming(key):
        if not key.removeprefix(PREFIX).isidentifier():
            raise BadInput(f"{key} must be {PREFIX}NAME, with the name of one argument")
        if given == "" or (isinstance(given, str) and re.fullmatch(r"\(.*,.*\)", given)):
            raise BadInput(f"{key} needs a value, and a list is written in brackets: [a, b]")
    value = _read(given)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, str) and value and _read(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _read(given: object, nested: bool = False) -> EnvArg:
    if given is None or isinstance(given, bool):
        return given
    if isinstance(given, Integral) or (isinstance(given, Approximate) and given.is_integer()):
        return int(given)
    if isinstance(given, Real):
        return float(given) + 0.0
    if isinstance(given, list | tuple):
        return [_read(item, nested=True) for item in given]
    if isinstance(given, Mapping):
        return {str(key): _read(given[key], nested=True) for key in given}
    if not isinstance(given, str):
        raise BadInput(f"an environment's argument is a number, a boolean, text or a list, not {given!r}")
    quoted = given.quoted if isinstance(given, Text) else nested  # Python's own lists are typed already
    if not nested and (given[:1] in '[{"' or given in ("null", "Infinity", "-Infinity", "NaN")):
        with suppress(ValueError):
            return json.loads(given)
    return str(given) if quoted else _unquoted(str(given))


def _unquoted(text: str) -> EnvArg:
    word = text.lower()
    if word in BOOLEANS:
        return BOOLEANS[word]
    if text in ("null", "None", "~"):
        return None
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word.replace(".inf", "inf")) + 0.0 if _FLOAT.fullmatch(word) else text
