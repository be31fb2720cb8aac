"""The variables outside of any object in which a user's code may keep state."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import Field, dataclass
from enum import Enum
from types import FunctionType, ModuleType

from streamrl.envs.reach import held_by, is_users, mutable_defaults, names_of, set_variable
from streamrl.pickling import is_importable


@dataclass
class Variable:
    """A global, an attribute of a class or a function, default arguments, or what a method closes over."""

    holder: ModuleType | type | FunctionType
    name: str
    value: object
    method: str | None = None

    def assign(self) -> None:
        if self.method is None:
            set_variable(self.holder, self.name, self.value)
        else:
            function = inspect.unwrap(vars(self.holder)[self.method])
            function.__closure__[function.__code__.co_freevars.index(self.name)].cell_contents = self.value


def outer_variables(code: Iterable[type | FunctionType]) -> list[Variable]:
    """Those that these classes and functions name, and those of the user's code that they call."""
    return _reach(code)[0]


def names_in(code: type) -> set[str]:
    """The attributes and globals that a class names, or any of the user's code that it calls."""
    reached = (item for item in _reach([code])[1] if isinstance(item, FunctionType))
    functions = (item for item in reached if is_users(item.__globals__.get("__name__", "")))  # not decorators
    return {name for function in functions for name in names_of(function.__code__)}


def _reach(code: Iterable[type | FunctionType]) -> tuple[list[Variable], list[type | FunctionType]]:
    found: dict[tuple[int, str, str | None], Variable] = {}
    pending, seen, reached = list[object](code), dict[int, object](), list[type | FunctionType]()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if not isinstance(item, type | FunctionType):
            pending += held_by(item)
        elif is_users(item.__module__):
            reached.append(item)
            for variable in _of_class(item) if isinstance(item, type) else _of_function(item):
                pending.append(variable.value)
                if _is_state(variable.value):
                    found[id(variable.holder), variable.name, variable.method] = variable
            pending += item.__bases__ if isinstance(item, type) else [inspect.unwrap(item)]
    return list(found.values()), reached


def _is_state(value: object) -> bool:
    if inspect.ismethod(value):  # which holds its object
        return is_users(type(value.__self__).__module__)
    return not (isinstance(value, type | ModuleType) or inspect.isroutine(value) or hasattr(value, "__get__"))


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
    if is_importable(function):  # any other is pickled whole, with what holds it
        yield from (Variable(function, name, value) for name, value in mutable_defaults(function).items())
    if isinstance(inspect.unwrap(function), FunctionType) and hasattr(function, "__wrapped__"):
        return
    names = list(dict.fromkeys(names_of(function.__code__)))
    home = sys.modules[function.__module__]
    imported = [value for name in names if inspect.ismodule(value := vars(home).get(name))]
    submodules = [value for module in imported for value in vars(module).values() if inspect.ismodule(value)]
    for module in (home, *imported, *submodules):
        if is_users(module.__name__):
            yield from (Variable(module, name, vars(module)[name]) for name in names if name in vars(module))
    if "." not in function.__qualname__:
        yield from (Variable(function, name, value) for name, value in vars(function).items())
