"""Raw float32 memory for kernels: pointers, loading and storing Lanes, and summing across them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import signature
from numba.extending import intrinsic, lower_builtin, type_callable

from streamrl.engine.fused.lanes import FLOAT, INT, LANES, REGISTER, TARGET, Lanes, call, joined, pick, splat

POINTER = types.CPointer(types.float32)
GROUP = 2 if REGISTER == 8 else 4  # registers across a tile of a matrix product, which is four rows deep
WIDE = GROUP * REGISTER
PADDING = 128  # kernels may read this many floats past the end of a buffer
_HUGE_PAGE = 2**19  # in floats


def buffer(size: int) -> np.ndarray:
    """Aligned zeros, with padding after them.

    NumPy asks for huge pages from 4 MB. On those, a large buffer spreads evenly over the cache's sets.
    """
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 8 else 16
    whole = np.empty(round_up(size + PADDING, alignment) + alignment, np.float32)
    start = -(whole.ctypes.data // 4) % alignment
    whole[start : start + size + PADDING] = 0
    return whole[start : start + size]


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _literal_intrinsic(definition: Callable[..., Any]) -> Any:
    """For an intrinsic whose last argument is a constant."""
    return intrinsic(prefer_literal=True)(definition)


@intrinsic
def pointer(_: Any, to: Any) -> Any:
    """From an address, or from an array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if isinstance(to, types.Array):
            return context.make_array(to)(context, builder, values[0]).data
        return builder.inttoptr(values[0], FLOAT.as_pointer())

    return signature(POINTER, to), emit


def _pointer_to(kind: Any) -> Any:
    def cast(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(called.return_type))

        return signature(types.CPointer(kind), types.int64), emit

    cast.__name__ = f"pointer_to_{kind}"
    return intrinsic(cast)


integers, doubles = _pointer_to(types.int64), _pointer_to(types.float64)


@intrinsic
def record(_: Any, address: Any, dtype: Any, index: Any) -> Any:
    """A row of the table at `address`. An address costs a call far less than an array does."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        table = builder.inttoptr(values[0], context.get_value_type(dtype.dtype))
        return builder.gep(table, [values[2]])

    return signature(dtype.dtype, types.int64, dtype, types.int64), emit


@intrinsic
def call_subroutine(_: Any, address: Any, a: Any, b: Any) -> Any:
    """See `jit.subroutine`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return signature(types.void, types.int64, types.int64, types.int64), emit


@type_callable(operator.add)
def _type_offset(_: Any) -> Any:
    return lambda start, by: POINTER if start == POINTER and isinstance(by, types.Integer) else None


@lower_builtin(operator.add, POINTER, types.Integer)
def _offset(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _mask(builder: Any, count: Any, width: int) -> Any:
    lanes = ir.Constant(ir.VectorType(INT, width), list(range(width)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(count, INT), width))


def _emit_load(builder: Any, at: Any, width: int, count: Any = None) -> Any:
    kind = ir.VectorType(FLOAT, width)
    at = builder.bitcast(at, kind.as_pointer())
    if count is None:
        return builder.load(at, align=4)
    mask = _mask(builder, count, width)
    return call(builder, f"llvm.masked.load.v{width}f32.p0", kind, at, INT(4), mask, ir.Constant(kind, None))


def _emit_store(builder: Any, at: Any, value: Any, count: Any) -> None:
    width = value.type.count
    at, mask = builder.bitcast(at, value.type.as_pointer()), _mask(builder, count, width)
    call(builder, f"llvm.masked.store.v{width}f32.p0", ir.VoidType(), value, at, INT(4), mask)


@_literal_intrinsic
def zeros(_: Any, width: Any) -> Any:
    kind = Lanes(width.literal_value)
    return signature(kind, width), lambda context, *_: context.get_constant_null(kind)


@_literal_intrinsic
def load(_: Any, at: Any, width: Any) -> Any:
    size = width.literal_value
    return signature(Lanes(size), at, width), lambda _, builder, __, values: _emit_load(
        builder, values[0], size
    )


@intrinsic
def load_first(_: Any, at: Any, count: Any) -> Any:
    """Up to LANES floats, and zeros in the other lanes."""
    called = signature(Lanes(LANES), at, types.int64)
    return called, lambda _, builder, __, values: _emit_load(builder, values[0], LANES, values[1])


@intrinsic
def load_group(_: Any, at: Any, stride: Any) -> Any:
    """One register from each of GROUP rows, side by side."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start, step = values
        rows = [builder.gep(start, [builder.mul(step, step.type(row))]) for row in range(GROUP)]
        return joined(builder, [_emit_load(builder, row, REGISTER) for row in rows])

    return signature(Lanes(WIDE), at, types.int64), emit


@intrinsic
def store(_: Any, at: Any, value: Any, count: Any) -> Any:
    """The first `count` lanes at most. A constant count that covers them all costs nothing."""
    called = signature(types.void, at, value, types.int64)
    return called, lambda _, builder, __, values: _emit_store(builder, *values)


@intrinsic
def first(_: Any, value: Any, count: Any, others: Any) -> Any:
    """`value` in the first `count` lanes, and `others` in the rest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(_mask(builder, values[1], LANES), values[0], values[2])

    return signature(Lanes(LANES), Lanes(LANES), types.int64, Lanes(LANES)), emit


def _fold(builder: Any, value: Any, groups: int, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // groups // 2) > 0:
        lower = [2 * half * group + lane for group in range(groups) for lane in range(half)]
        value = combine(pick(builder, value, lower), pick(builder, value, [lane + half for lane in lower]))
    return value


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1, builder.fadd), INT(0))

    return signature(types.float32, value), emit


@intrinsic
def largest(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.fmax.v{value.width}f32", FLOAT, values[0])

    return signature(types.float32, value), emit


@intrinsic
def group_totals(_: Any, value: Any) -> Any:
    """The sum of each of the GROUP registers."""
    called = signature(Lanes(GROUP), value)
    return called, lambda _, builder, __, values: _fold(builder, values[0], GROUP, builder.fadd)


@intrinsic
def unless(_: Any, cleared: Any, value: Any) -> Any:
    """`value`, or zeros if `cleared` is not 0."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        keep = splat(builder, builder.select(cgutils.is_true(builder, values[0]), INT(0), INT(-1)), LANES)
        return builder.bitcast(builder.and_(builder.bitcast(values[1], keep.type), keep), values[1].type)

    return signature(value, types.int64, value), emit


FLUSH_DENORMALS = 0x9FC0  # x86's default mode, with flush-to-zero and denormals-are-zero


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Sets x86's floating-point mode, and gives the one before. Other CPUs take denormals at full speed."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        before, after = (cgutils.alloca_once_value(builder, values[0]) for _ in range(2))
        if TARGET[0].startswith("x86_64"):
            call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), before)
            call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), after)
        return builder.load(before)

    return signature(types.int32, types.int32), emit
