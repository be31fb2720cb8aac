"""Transposes a square of floats in registers, which Numba would do one float at a time."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamrl.engine.fused.lanes import REGISTER

_ROW = ir.VectorType(ir.FloatType(), REGISTER)
_HALVES = [  # each interleaves that half of two rows
    ir.VectorType(ir.IntType(32), REGISTER)([start + i // 2 + i % 2 * REGISTER for i in range(REGISTER)])
    for start in (0, REGISTER // 2)
]


@intrinsic
def transpose(
    _: object, target: types.Type, target_pitch: types.Type, source: types.Type, source_pitch: types.Type
) -> tuple[object, Callable[..., None]]:
    """REGISTER rows of REGISTER floats."""

    def emit(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> None:
        def addresses(start: ir.Value, pitch: ir.Value) -> list[ir.Value]:
            starts = (builder.gep(start, [builder.mul(pitch, pitch.type(i))]) for i in range(REGISTER))
            return [builder.bitcast(row, _ROW.as_pointer()) for row in starts]

        rows = [builder.load(address, align=4) for address in addresses(*values[2:])]
        for _ in range(REGISTER.bit_length() - 1):
            pairs = zip(rows[: REGISTER // 2], rows[REGISTER // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in _HALVES]
        for row, address in zip(rows, addresses(*values[:2]), strict=True):
            builder.store(row, address, align=4)

    return types.void(target, types.int64, source, types.int64), emit
