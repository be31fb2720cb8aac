"""Pickling that keeps what users' objects share: closures' variables, globals, and views of one array."""

import copy
import gc
import inspect
import itertools
import random
import sys
import threading
import weakref
from abc import ABCMeta
from collections.abc import Iterator
from functools import reduce
from operator import attrgetter
from types import CellType, CodeType, FunctionType, ModuleType

import cloudpickle
import numpy as np


class Pickler(cloudpickle.Pickler):
    """cloudpickle alone would give a lambda a copy of its globals, and each closure its own variables."""

    def reducer_override(self, item: object) -> object:
        match item:
            case np.ndarray(base=np.ndarray() as base) if _is_plain_view(item, base):
                offset = item.ctypes.data - base.ctypes.data
                return np.ndarray, (item.shape, item.dtype, base, offset, item.strides)
            case FunctionType() if not is_importable(item) and (module := _home(item)):
                names = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__")
                state = {name: getattr(item, name) for name in names}
                return _function, (item.__code__, module, item.__closure__), state, None, None, assign
            case FunctionType() if getattr(_named(item), "__func__", None) is item:  # or it would be copied
                return _class_method, (sys.modules[item.__module__], item.__qualname__)  # type: ignore[union-attr]
            case type() if _is_plain_local(item):  # cloudpickle would overwrite the original as it loads
                state = {k: v for k, v in vars(item).items() if k not in _MADE_WITH_A_CLASS}
                head = {"__module__": item.__module__, "__qualname__": item.__qualname__}
                return type(item), (item.__name__, item.__bases__, head), state, None, None, assign
            case CellType() if _is_full(item):
                return _cell, (), {"cell_contents": item.cell_contents}, None, None, assign
            case weakref.ref() if type(item) is weakref.ref and item() is not None:
                return weakref.ref, (item(),)
            case itertools.count():
                return itertools.count, tuple(_number(part) for part in repr(item)[6:-1].split(","))
            case itertools.cycle():
                return itertools.cycle, (_next_round(item),)
            case threading.Lock():
                return _lock, (False,)
            case _ if isinstance(item, _RLOCK):
                return _lock, (True,)
            case random.Random() | np.random.RandomState() if item is _global_generator(type(item)):
                return _global_generator, (type(item),)
        return super().reducer_override(item)


_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "_abc_impl", "__annotate_func__")
_RLOCK = type(threading.RLock())


def _named(item: type | FunctionType) -> object:
    home: object = sys.modules.get(item.__module__)
    return reduce(lambda at, name: getattr(at, name, None), item.__qualname__.split("."), home)


def is_importable(item: type | FunctionType) -> bool:
    named = _named(item)
    return named is item or (inspect.ismethod(named) and named.__func__ is item)


def _home(function: FunctionType) -> ModuleType | None:
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if module and vars(module) is function.__globals__ else None


def _is_plain_local(cls: type) -> bool:
    return "<locals>" in cls.__qualname__ and type(cls) in (type, ABCMeta) and "__slots__" not in vars(cls)


def _is_plain_view(view: np.ndarray, base: np.ndarray) -> bool:
    return type(view) is np.ndarray and base.flags.c_contiguous and not base.dtype.hasobject


def _is_full(cell: CellType) -> bool:
    return bool(gc.get_referents(cell))


def _number(text: str) -> float:
    return float(text) if "." in text or "e" in text else int(text)


def _next_round(cycle: Iterator[object]) -> list[object]:
    """A cycle has no public state. It holds what it has given so far and, in its first round, its source."""
    *source, given = (part for part in gc.get_referents(cycle) if not isinstance(part, type))
    if source:
        return [*copy.copy(source[0]), *given]
    return [next(cycle) for _ in given]  # a whole round leaves it where it was


# Checkpoints name the functions below.


def _function(code: CodeType, module: ModuleType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), closure=closure)


def _class_method(module: ModuleType, name: str) -> FunctionType:
    return attrgetter(f"{name}.__func__")(module)


def _cell() -> CellType:
    return CellType()


def _lock(reentrant: bool) -> object:
    return threading.RLock() if reentrant else threading.Lock()


def _global_generator(kind: type) -> object:
    return (random.seed if kind is random.Random else np.random.rand).__self__  # type: ignore[union-attr]


def assign(item: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(item, name, value)
