"""One setting: its description, defaults and range, and how text becomes its value."""

import dataclasses
import math
import operator
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Literal, overload

from streamrl.errors import BadInput, unknown
from streamrl.settings.values import BOOLEANS, Approximate, Config, Value

__all__ = ["FAMILIES", "Config", "Field", "Value", "fallback", "fields_of", "setting"]

# The families of environments that a setting may have a default for.
FAMILIES = ("minatar", "atari", "craftax", "gym", "mujoco")

_LARGEST_INTEGER = 2**62
_LARGEST_FLOAT32 = 3.4e38
_BOOLEANS = BOOLEANS | {"1": True, "0": False}
_COMPARISONS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}


def fallback(family: str) -> str:
    """The family whose defaults and agents serve where this one is not named: Gymnasium, for any new one."""
    return family if family in ("minatar", "atari", "craftax") else "gym"


@dataclasses.dataclass(frozen=True)
class Field:
    description: str = ""
    default: Value = ""
    by_family: Mapping[str, Value] = dataclasses.field(default_factory=dict)
    bounds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    when: Callable[[Config], bool] | None = None
    share: bool = False
    code: bool = False
    cap: float | None = None
    name: str = ""
    kind: type | None = None
    words: tuple[str, ...] = ()
    whole_as_int: bool = False  # `int | float`
    _parsed: dict[object, Value] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def default_for(self, family: str) -> Value:
        return self.by_family.get(family, self.by_family.get(fallback(family), self.default))

    def parse_default(self, family: str, steps: int) -> Value:
        default = self.default_for(family)
        return self.parse(default, steps) if self.share or self.kind is float else default

    def parse(self, given: object, steps: int = 0) -> Value:
        """The typed value of `given`, which may be text as it was typed."""
        if given is None or isinstance(given, (list, tuple, dict)):
            raise BadInput(f"{self.name} takes one value; several go under grid, as grid.{self.name}=[a,b]")
        key = type(given), str(given), steps if self.share else 0  # a grid gives each value many times
        if key not in self._parsed:
            self._parsed[key] = self._read(given, steps)
        return self._parsed[key]

    def _read(self, given: object, steps: int) -> Value:
        text = str(given).strip()
        for word in sorted(self.words, key=lambda word: word != text):
            if word.lower() == text.lower():
                return word
        if self.kind is None:
            raise unknown(self.name, text, self.words)
        if self.kind is str:
            return text
        if self.kind is bool:
            if text.lower() not in _BOOLEANS:
                raise BadInput(f"{self.name} must be true or false, not '{text}'")
            return _BOOLEANS[text.lower()]
        if self.share and text.endswith("%"):
            share = self._number(text[:-1]) / 100
            return self._in_range(math.ceil(share * steps) if share >= 0 else math.floor(share), text)
        number = self._number(text)
        if self.kind is float and not (self.whole_as_int and number == round(number)):
            return self._in_range(float(number) + 0.0, text)  # adding 0 makes -0.0 and 0.0 one trial
        if number != round(number) and not isinstance(given, Approximate):
            raise BadInput(f"{self.name} must be a whole number, not {text}")
        return self._in_range(round(number), text)

    def _number(self, text: str) -> Decimal:
        try:
            number = Decimal(text)
        except InvalidOperation:
            expected = " or ".join(["a number", *(f"'{word}'" for word in self.words)])
            hint = ". Write decimals with a point, and lists in brackets" if "," in text else ""
            raise BadInput(f"{self.name} must be {expected}, not '{text}'{hint}") from None
        if not number.is_finite():
            raise BadInput(f"{self.name} must be finite, not {text}")
        if number.copy_abs() > (_LARGEST_INTEGER if self.kind is int else _LARGEST_FLOAT32):
            raise BadInput(f"{self.name} is too large: {text}")
        return number

    def _in_range(self, value: float, text: str) -> float:
        if not all(_COMPARISONS[word](value, bound) for word, bound in self.bounds.items()):
            allowed = " and ".join(f"{word} {bound:,}" for word, bound in self.bounds.items())
            raise BadInput(f"{self.name} must be {allowed}, not {text}")
        return value


@overload
def setting(
    default: int | str,
    description: str,
    *,
    share: Literal[True],
    low: float | None = None,
    high: float | None = None,
    when: Callable[[Config], bool] | None = None,
    cap: float | None = None,
    **by_family: int | str,
) -> int: ...
@overload
def setting[T](
    default: T,
    description: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    below: float | None = None,
    when: Callable[[Config], bool] | None = None,
    code: bool = False,
    minatar: T = ...,
    atari: T = ...,
    craftax: T = ...,
    gym: T = ...,
    mujoco: T = ...,
) -> T: ...
def setting(  # type: ignore[misc]
    default: Value,
    description: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    below: float | None = None,
    when: Callable[[Config], bool] | None = None,
    share: bool = False,
    code: bool = False,
    cap: float | None = None,
    **by_family: Value,
) -> object:
    """A dataclass field that is a setting. Its annotation gives the type, or with `Literal` the choices.

    `low` and `high` are inclusive bounds; `above` and `below` are exclusive. Where `when(config)` is false
    the setting is switched off, and left out. `share` also admits a share of `steps`, such as "5%". `code`
    admits `FILE.py:name`. `cap` holds the default to that share of `steps`.
    `atari=...` and the like give a family of environments its own default; `mujoco` falls back on
    `gym`.
    """
    for name in by_family.keys() - set(FAMILIES):
        raise unknown("argument of setting()", name, (*FAMILIES, "low", "above", "high", "below"))
    limits = zip(_COMPARISONS, (low, above, high, below), strict=True)
    bounds = {word: bound for word, bound in limits if bound is not None}
    spec = Field(description, default, by_family, bounds, when, share, code, cap)
    return dataclasses.field(default=default, metadata={"setting": spec})


def _read_fields(settings: type) -> dict[str, Field]:
    hints = typing.get_type_hints(settings)
    found = {}
    for field in dataclasses.fields(settings):
        if field.name == "env_args":  # a config holds one key for each
            continue
        hint = hints[field.name]
        options = typing.get_args(hint) if isinstance(hint, typing.Union) else (hint,)  # type: ignore[arg-type]
        choices = [c for option in options if typing.get_origin(option) is Literal for c in option.__args__]
        kind = next((kind for kind in (float, int, bool, str) if kind in options), None)
        if not (kind or choices) or not all(isinstance(choice, str) for choice in choices):
            raise BadInput(
                f"setting {field.name} must be an int, a float, a bool, a str or a Literal of words"
            )
        found[field.name] = dataclasses.replace(
            field.metadata.get("setting") or Field(default=typing.cast(Value, field.default)),
            name=field.name,
            kind=kind,
            words=tuple(choices),
            whole_as_int=int in options,
        )
    return found


fields_of: Callable[[type], dict[str, Field]] = cache(_read_fields)
