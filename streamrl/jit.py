"""Compiles a plain Python function, and those that it calls, through Numba's disk cache.

Numba itself notices edits only to the file of the outermost function, and its index can mix up entries that
two processes add at once. So each kernel is named for a digest of all that goes into it, and has one entry.
"""

import dis
import hashlib
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from pickle import UnpicklingError
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

TARGET = cpu_target.target_context.codegen().magic_tuple()  # triple, CPU and features
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_FOUNDATION = repr(
    (
        TARGET,
        [
            path.read_bytes()
            for path in (Path(__file__), *sorted(Path(__file__).parent.glob("engine/fused/*.py")))
        ],
    )
)
_compiled: dict[str, Any] = {}


def kernel(function: Callable[..., Any], *arguments: Any, **bound: Any) -> Callable[..., Any]:
    """`function`, compiled for arguments of the same types as these. Calls to it check no types.

    `bound` replaces globals, in `function` and in what it calls.
    """
    signature = tuple(numba.typeof(argument) for argument in arguments)
    clone = _clone(function, bound, repr(signature))
    if clone.__qualname__ not in _compiled:
        try:
            dispatcher = numba.njit([signature], cache=True, **_OPTIONS)(clone)
        except OSError, RuntimeError, EOFError, UnpicklingError:  # an unwritable, full or damaged cache
            dispatcher = numba.njit([signature], **_OPTIONS)(clone)
        _compiled[clone.__qualname__] = dispatcher
    return _compiled[clone.__qualname__].get_overload(signature)


def _clone(function: Any, bound: Mapping[str, Any], signature: str = "") -> FunctionType:
    """A copy that calls compiled functions, and whose name follows its code and the values that it reads."""
    names = names_used(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
    scope = function.__globals__ | dict(bound)
    used = {
        name: _inlined(scope[name], bound)
        for name in names_used(function.__code__, "LOAD_GLOBAL")
        if name in scope
    }
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = (function.__code__, function.__defaults__, *used.values(), *cells)
    digest = hashlib.sha256(f"{_FOUNDATION}{signature}{_describe(parts, names)}".encode()).hexdigest()[:20]
    clone = FunctionType(function.__code__, scope | used, None, function.__defaults__, function.__closure__)
    clone.__qualname__ = f"{function.__name__}_{digest}"
    clone.__module__ = __name__  # a cached kernel imports this name, and a user's module may be gone by then
    return clone


def _inlined(value: Any, bound: Mapping[str, Any]) -> Any:
    if not isinstance(value, FunctionType):
        return value
    clone = _clone(value, bound if value.__module__.startswith("streamrl.") else {})
    if clone.__qualname__ not in _compiled:
        inline = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
        _compiled[clone.__qualname__] = inline(clone)
    return _compiled[clone.__qualname__]


def names_used(code: CodeType, *operations: str) -> list[str]:
    """The names that these bytecode operations take, in `code` and in the functions nested in it."""
    nested = [names_used(const, *operations) for const in code.co_consts if isinstance(const, CodeType)]
    own = [step.argval for step in dis.get_instructions(code) if step.opname in operations]
    return list(dict.fromkeys(chain(own, *nested)))


def _describe(value: Any, names: list[str]) -> str:
    if isinstance(value, tuple):
        return repr([_describe(item, names) for item in value])
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_consts, value.co_names, value.co_varnames), names)
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    if is_jitted(value):
        ours = value.py_func.__qualname__ in _compiled
        return (value.py_func if ours else _clone(value.py_func, {})).__qualname__
    if isinstance(value, ModuleType):  # Numba freezes a module's constants too
        found = [vars(value).get(name) for name in names]
        frozen = [
            x for x in found if isinstance(x, int | float | np.number | np.ndarray | tuple) or is_jitted(x)
        ]
        return value.__name__ + _describe(tuple(frozen), names)
    return repr(value)
