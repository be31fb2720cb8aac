"""The arguments of a user's torch optimiser, as settings."""

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple, cast

import torch

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.settings.fields import Value, setting

type Source = str | Callable[..., torch.optim.Optimizer]

_ADAMS = ("eps", "beta0", "beta2")  # an agent's own, which give way to an optimiser's of the same name
_WORDS = {"none": None, "inf": math.inf, "-inf": -math.inf, "true": True, "false": False}


class Argument(NamedTuple):
    """A keyword argument, and its setting, or for a tuple the setting of each element."""

    name: str
    keys: tuple[str, ...]
    sequence: type[tuple] | type[list] | None
    is_text: bool

    def value(self, settings: object) -> object:
        given = [getattr(settings, key) for key in self.keys]
        values = given if self.is_text else [_WORDS.get(v, v) if isinstance(v, str) else v for v in given]
        return self.sequence(values) if self.sequence else values[0]


def factory_of(source: Source) -> Callable[..., torch.optim.Optimizer]:
    factory = user_code.load(source) if isinstance(source, str) else source
    return cast("Callable[..., torch.optim.Optimizer]", factory)  # `make` checks what it gives


def name_of(source: Source) -> str:
    return source.partition("@")[0] if isinstance(source, str) else getattr(source, "__name__", "optimizer")


@cache
def settings_for[S](base: type[S], source: Source) -> type[S]:
    """`base`, with a setting for each argument whose default is a number, text, None, or a tuple of those.

    The class says which `optimizer_arguments` they make up, and which are `own_settings`. Those that are
    `uncounted_at_default` were no settings in version 0.1, so they change no id until changed.
    """
    factory, name = factory_of(source), name_of(source)
    parameters = list(inspect.signature(factory).parameters.values())[1:]
    if not any(parameter.name == "lr" for parameter in parameters):
        raise BadInput(f"{name} must take the parameters and then lr, as torch's optimisers do")
    fields: list[tuple[str, object, object]] = []
    arguments: list[Argument] = []
    uncounted: list[str] = []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.name == "lr":
            # An optimiser that finds its own step size has a multiplier of 1, which an agent's would shrink.
            if parameter.default == 1 and factory is not torch.optim.Adadelta:
                fields.append(("lr", float, setting(1.0, f"Multiplies the step size of {name}", above=0)))
            continue
        if parameter.default is parameter.empty:
            raise BadInput(f"argument {parameter.name} of {name} needs a default")
        parts = dict(_parts(parameter, base, [other.name for other in parameters]))
        if not parts or not all(isinstance(part, Value | None) for part in parts.values()):
            continue
        sequence = type(parameter.default) if type(parameter.default) in (tuple, list) else None
        for key, default in parts.items():
            kind, value = _declared(default, str(parameter.annotation), sequence is not None)
            fields.append((key, kind, setting(value, f"An argument of {name}")))
        is_text = all(isinstance(part, str) for part in parts.values())
        arguments.append(Argument(parameter.name, tuple(parts), sequence, is_text))
        uncounted += parts if sequence or parameter.default is None else ()

    keys = [key for key, _, _ in fields]
    may_be_adam = not isinstance(factory, type) or issubclass(factory, torch.optim.Adam)
    if may_be_adam and hasattr(base, "adam_reset") and getattr(base, "resets_own_adam", False):
        policy = setting("none", f"What {name} forgets when the objective changes")
        fields.append(("adam_reset", Literal["none", "rel", "mr"], policy))
        uncounted.append("adam_reset")
    namespace = {
        "optimizer_arguments": tuple(arguments),
        "own_settings": tuple(keys),
        "uncounted_at_default": tuple(uncounted),
    }
    return dataclasses.make_dataclass(
        base.__name__, fields, bases=(base,), namespace=namespace, frozen=True, kw_only=True
    )


def _parts(parameter: inspect.Parameter, base: type, names: list[str]) -> Iterator[tuple[str, object]]:
    """The name and default of each setting of an argument."""
    name, default = parameter.name, parameter.default
    if type(default) not in (tuple, list):
        keys, defaults = [name], [default]
    elif name == "betas" and len(default) == 2 and not {"beta0", "beta2"} & set(names):
        keys, defaults = ["beta0", "beta2"], default
    else:
        keys, defaults = [f"{name}_{i}" for i in range(len(default))], default
    for key, part in zip(keys, defaults, strict=True):
        taken = (hasattr(base, key) and key not in _ADAMS) or key != key.lower()
        yield f"optimizer_{key.lower()}" if taken else key, part


def _declared(default: object, annotation: str, in_sequence: bool) -> tuple[object, Value]:
    """The type of a setting, and its default. None and the infinities are words, which JSON can hold."""
    named = set(re.findall(r"\b(?:bool|int|float|str|Literal)\b", annotation))
    if default is None:
        if named == {"bool"}:
            return bool | Literal["none"], "none"
        if named & {"str", "Literal"}:
            return str | Literal["none"], "none"
        return int | float | Literal["none", "inf", "-inf", "true", "false"], "none"
    assert isinstance(default, Value)
    if isinstance(default, float) and math.isinf(default):
        return float | Literal["inf", "-inf"], str(default)
    if type(default) is int and annotation in ("float", str(float)):
        return float, default
    if type(default) is int and (named != {"int"} or in_sequence):
        return int | float, default  # many write `weight_decay=0`
    return type(default), default
