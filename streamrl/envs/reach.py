"""What users' code can reach: shared by the checkpoints of environments and of agents."""

import inspect
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace

DEFAULTS = ("__defaults__", "__kwdefaults__")

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}/",
)
_FIXED = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    Enum,
    type,
    FunctionType,
    BuiltinFunctionType,
    ModuleType,
)
_MOST_ITEMS = 1000  # that are looked at in one container, which may be a whole data set


def is_users(module_name: str) -> bool:
    """Whether a module is neither streamrl's nor an installed library's."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return isinstance(file, str) and not file.startswith(_LIBRARIES)


def names_of(code: CodeType) -> Iterator[str]:
    """The attributes and globals that it names."""
    yield from (name for name in code.co_names if name == "__dict__" or not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_of(constant)


def mutable_defaults(function: FunctionType) -> dict[str, object]:
    """Those of `DEFAULTS` that may hold state, of the function under any decorators."""
    found = {name: getattr(inspect.unwrap(function), name, None) for name in DEFAULTS}
    return {
        name: values
        for name, values in found.items()
        if not _is_fixed(tuple(values.values()) if isinstance(values, dict) else values)
    }


def set_variable(holder: ModuleType | type | FunctionType, name: str, value: object) -> None:
    setattr(inspect.unwrap(holder) if callable(holder) and name in DEFAULTS else holder, name, value)


def held_by(item: object) -> list[object]:
    """One step from a value towards the classes and functions that can be called through it."""
    if isinstance(item, property):
        return [item.fget, item.fset]
    held: list[object] = [type(item)]
    if isinstance(item, list | tuple | dict | set | frozenset | deque):
        held += islice(item.values() if isinstance(item, dict) else item, _MOST_ITEMS)
    if isinstance(item, SimpleNamespace) or is_users(type(item).__module__):
        held += getattr(item, "__dict__", {}).values()
    # Where a method, a `partial` or a cached function holds its function.
    held += (
        getattr(item, name, None) for name in ("__func__", "__self__", "func") if hasattr(type(item), name)
    )
    return held + [
        inspect.getattr_static(item, name, None)
        for name in ("func", "__wrapped__")
        if callable(item) or hasattr(type(item), "__get__")
    ]


def _is_fixed(value: object) -> bool:
    return all(map(_is_fixed, value)) if isinstance(value, tuple | frozenset) else isinstance(value, _FIXED)
