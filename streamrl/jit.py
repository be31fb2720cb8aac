"""Compiles a plain Python function, and those that it calls, through Numba's disk cache.

Numba itself notices edits only to the file of the outermost function, and its index can mix up entries that
two processes add at once. So each kernel is named for a digest of all that goes into it, and has one entry.
"""

import dis
import hashlib
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

TARGET = cpu_target.target_context.codegen().magic_tuple()  # triple, CPU and features
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INTRINSICS = ("jit.py", "engine/fused/lanes.py", "engine/fused/memory.py")
_FOUNDATION = repr((TARGET, [(Path(__file__).parent / name).read_bytes() for name in _INTRINSICS]))
_CACHE_ERRORS = (OSError, RuntimeError, EOFError, UnpicklingError)  # it is unwritable, full or damaged
_compiled: dict[str, Any] = {}


def kernel[**P, R](function: Callable[P, R], *arguments: object) -> Callable[P, R]:
    """`function`, compiled for arguments of the same types as these. Calls to it check no types."""
    signature = tuple(numba.typeof(argument) for argument in arguments)
    clone = _clone(function, repr(signature))
    if clone.__qualname__ not in _compiled:
        _compiled[clone.__qualname__] = _cached(
            lambda cache: numba.njit([signature], cache=cache, **_OPTIONS), clone
        )
    return _compiled[clone.__qualname__].get_overload(signature)


def subroutine(function: Callable[[int, int], None]) -> int:
    """The address of `function`, compiled once for all the kernels that call it."""
    clone = _clone(function, "subroutine")
    if clone.__qualname__ not in _compiled:
        _compiled[clone.__qualname__] = _cached(
            lambda cache: numba.cfunc("void(int64, int64)", cache=cache, error_model="numpy"), clone
        )
    return _compiled[clone.__qualname__].address


def _cached(compiler: Callable[[bool], Callable[[FunctionType], object]], function: FunctionType) -> object:
    with suppress(*_CACHE_ERRORS):
        return compiler(True)(function)
    return compiler(False)(function)


def _clone(function: Any, signature: str = "") -> FunctionType:
    """A copy that calls compiled functions, and whose name follows its code and the values that it reads."""
    scope = function.__globals__
    used = {name: _inlined(scope[name]) for name in _globals_read(function.__code__) if name in scope}
    free = [_inlined(cell.cell_contents) for cell in function.__closure__ or ()]
    parts = (function.__code__, function.__defaults__, *used.values(), *free)
    digest = hashlib.sha256(f"{_FOUNDATION}{signature}{_describe(parts)}".encode()).hexdigest()[:20]
    cells = tuple(map(CellType, free)) or None
    clone = FunctionType(function.__code__, scope | used, None, function.__defaults__, cells)
    clone.__qualname__ = f"{function.__name__}_{digest}"
    clone.__module__ = __name__  # a cached kernel imports this name
    return clone


def _inlined(value: object) -> object:
    if not isinstance(value, FunctionType):
        return value
    clone = _clone(value)
    if clone.__qualname__ not in _compiled:
        inline = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
        _compiled[clone.__qualname__] = inline(clone)
    return _compiled[clone.__qualname__]


def _globals_read(code: CodeType) -> list[str]:
    nested = [_globals_read(const) for const in code.co_consts if isinstance(const, CodeType)]
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return list(dict.fromkeys(chain(own, *nested)))


def _describe(value: Any) -> str:
    if isinstance(value, tuple):
        return repr([_describe(item) for item in value])
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_consts, value.co_names, value.co_varnames))
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    if is_jitted(value):
        return value.py_func.__qualname__
    return value.__name__ if isinstance(value, ModuleType) else repr(value)
