"""The variables outside of any object in which a user's code may keep state."""

import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import Field, dataclass
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + "/",
)


@dataclass
class Variable:
    """A global, an attribute of a class or a function, or what a method of a class has closed over."""

    holder: ModuleType | type | FunctionType
    name: str
    value: object
    method: str | None = None

    def assign(self) -> None:
        if self.method is None:
            setattr(self.holder, self.name, self.value)
        else:
            function = inspect.unwrap(vars(self.holder)[self.method])
            function.__closure__[function.__code__.co_freevars.index(self.name)].cell_contents = self.value


def is_users(module_name: str) -> bool:
    """Whether a module is neither streamrl's nor an installed library's."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return file is not None and not file.startswith(_LIBRARIES)


def outer_variables(code: Iterable[type | FunctionType]) -> list[Variable]:
    """Those that these classes and functions name, and those of the user's code that they call."""
    return _reach(code)[0]


def names_in(code: type) -> set[str]:
    """The attributes and globals that a class names, or any of the user's code that it calls."""
    functions = (item for item in _reach([code])[1] if isinstance(item, FunctionType))
    return {name for function in functions for name in _names(function.__code__)}


def _reach(code: Iterable[type | FunctionType]) -> tuple[list[Variable], list[type | FunctionType]]:
    found: dict[tuple[int, str, str | None], Variable] = {}
    pending, seen = list(code), dict[int, type | FunctionType]()
    while pending:
        item = pending.pop()
        if id(item) in seen or not is_users(item.__module__):
            continue
        seen[id(item)] = item
        for variable in _of_class(item) if isinstance(item, type) else _of_function(item):
            value = variable.value
            if isinstance(value, staticmethod | classmethod):
                value = value.__func__
            elif isinstance(value, property):
                value = value.fget
            if isinstance(value, type | FunctionType):
                pending.append(inspect.unwrap(value))
            elif not (inspect.ismodule(value) or inspect.isroutine(value) or hasattr(value, "__get__")):
                found[id(variable.holder), variable.name, variable.method] = variable
        pending += item.__bases__ if isinstance(item, type) else []
    return list(found.values()), list(seen.values())


def _of_class(cls: type) -> Iterator[Variable]:
    for name, value in vars(cls).items():
        if issubclass(cls, Enum) and not isinstance(value, FunctionType):  # its members can't be assigned
            continue
        if name in ("__annotate_func__", "__annotate__") or isinstance(value, Field):  # no state, but types
            continue
        if isinstance(value, FunctionType):
            yield Variable(cls, name, value)
            closed_over = inspect.getclosurevars(inspect.unwrap(value)).nonlocals
            yield from (
                Variable(cls, key, content, name)
                for key, content in closed_over.items()
                if not key.startswith("__")
            )
        elif not name.startswith(("__", "_abc_")):
            yield Variable(cls, name, value)


def _of_function(function: FunctionType) -> Iterator[Variable]:
    names = list(dict.fromkeys(_names(function.__code__)))
    home = sys.modules[function.__module__]
    imported = [value for name in names if inspect.ismodule(value := vars(home).get(name))]
    submodules = [value for module in imported for value in vars(module).values() if inspect.ismodule(value)]
    for module in (home, *imported, *submodules):
        if is_users(module.__name__):
            yield from (Variable(module, name, vars(module)[name]) for name in names if name in vars(module))
    if "." not in function.__qualname__:
        yield from (Variable(function, name, value) for name, value in vars(function).items())


def _names(code: CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
