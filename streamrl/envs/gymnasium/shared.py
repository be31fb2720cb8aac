"""The globals and class attributes that environments' code uses, kept private to one group of environments.

A group starts from copies, and binds them only while it is the one in play. So evaluation can't move
training's counters, and nothing that a process played earlier reaches a trial.
"""

import enum
import inspect
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import ClassVar

import numpy as np

from streamrl.envs.reach import held_by, is_users, mutable_defaults, names_of, set_variable
from streamrl.pickling import Pickler, is_importable
from streamrl.seeds import GlobalRandom

type Holder = ModuleType | type | FunctionType
type Variables = dict[tuple[Holder, str], object]


class SharedState:
    active: ClassVar[SharedState | None] = None

    def __init__(self, code: Iterable[object]) -> None:
        self._names: dict[Holder, set[str] | None] = {}  # of a class or a function, all count
        self._aside: Variables = {}  # the values that are not bound now: ours, or else the originals
        self._before = SharedState.active
        self.enter()
        self.follow(code)

    def enter(self) -> None:
        if SharedState.active is not self:
            if SharedState.active:
                SharedState.active._swap()
            self._swap()
            SharedState.active = self

    def close(self) -> None:
        if SharedState.active is self:
            self._swap()
            SharedState.active = None
            if self._before and self._before._names:
                self._before.enter()
        self._names, self._aside, self._before = {}, {}, None

    def follow(self, code: Iterable[object]) -> None:
        """Adds the variables that these classes and functions can reach, and binds copies of them."""
        if new := self._add(_reachable(code)):
            with GlobalRandom(0):  # a generator draws a seed as it is unpickled
                self._bind(_copies(new), new)

    def variables(self) -> Variables:
        return {
            (holder, name): value
            for holder, names in self._names.items()
            for name, value in vars(holder).items()
            if (_is_data(name, value) if names is None else name in names)
        } | {
            (holder, name): value
            for holder in self._names
            if isinstance(holder, FunctionType)
            for name, value in mutable_defaults(holder).items()
        }

    def assign(self, variables: Variables) -> None:
        self._add((holder, {name} if isinstance(holder, ModuleType) else None) for holder, name in variables)
        self._bind(variables, {})

    def _add(self, found: Iterable[tuple[Holder, set[str] | None]]) -> Variables:
        self.enter()
        known = self.variables()
        for holder, names in found:
            self._names[holder] = None if names is None else names | (self._names.get(holder) or set())
        new = {key: value for key, value in self.variables().items() if key not in known}
        self._aside |= new
        return new

    def _swap(self) -> None:
        bound = self.variables()
        for holder, name in bound.keys() - self._aside.keys():
            delattr(holder, name)
        self._bind(self._aside, bound)
        self._aside = bound

    @staticmethod
    def _bind(variables: Variables, bound: Variables) -> None:
        for key, value in variables.items():
            if key not in bound or bound[key] is not value:
                set_variable(*key, value)


def is_constant(value: object) -> bool:
    """A marker is known by its identity, and a read-only array may be a whole data set."""
    return type(value) is object or (isinstance(value, np.ndarray) and not value.flags.writeable)


def _copies(variables: Variables) -> Variables:
    """What can't be copied stays shared."""
    constants = {id(value): value for value in variables.values() if is_constant(value)}

    def pickled(value: object) -> bytes | None:
        pickler = Pickler(file := io.BytesIO())
        pickler.persistent_id = lambda item: id(item) if id(item) in constants else None
        try:
            pickler.dump(value)
        except Exception:
            return None
        return file.getvalue()

    keys = [key for key, value in variables.items() if pickled(value)]
    unpickler = pickle.Unpickler(io.BytesIO(pickled([variables[key] for key in keys]) or b""))
    unpickler.persistent_load = constants.__getitem__  # type: ignore[method-assign]
    return dict(zip(keys, unpickler.load(), strict=True))


def _is_data(name: str, value: object) -> bool:
    return not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__")


def _reachable(code: Iterable[object]) -> Iterator[tuple[Holder, set[str] | None]]:
    """The holders that users' code can reach from `code`, with the names that it may use of each module."""
    pending, seen = list(code), {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if not isinstance(item, type | FunctionType):
            pending += held_by(item)
        elif is_users(item.__module__) and not isinstance(item, enum.EnumType):
            if is_importable(item):  # any other is copied whole, with what holds it
                yield item, None
            pending += vars(item).values()
            if isinstance(item, type):
                pending += item.__bases__
                continue
            names = set(names_of(item.__code__))
            pending += item.__defaults__, item.__kwdefaults__
            pending += inspect.getclosurevars(item).nonlocals.values()
            for module in _modules(item, names):
                yield module, names
                pending += (vars(module)[name] for name in sorted(names) if name in vars(module))


def _modules(function: FunctionType, names: set[str]) -> list[ModuleType]:
    found = [sys.modules.get(name) for name in (function.__globals__.get("__name__", ""), *sorted(names))]
    modules = [module for module in found if module and is_users(module.__name__)]
    for module in modules:  # which grows, as `lab.tasks.count` leads from one to the next
        named = (vars(module).get(name) for name in sorted(names))
        modules += [
            m for m in named if isinstance(m, ModuleType) and is_users(m.__name__) and m not in modules
        ]
    return modules
