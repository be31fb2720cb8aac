"""Matrix products and convolution patches, at batch size one. BLAS would spend its time packing them.

Rows may be read past their end, and are then multiplied by the zeros that pad the other operand.
"""

from typing import Any

from streamrl.engine.fused.lanes import LANES, REGISTER, multiply_add
from streamrl.engine.fused.memory import (
    GROUP,
    WIDE,
    group_totals,
    integers,
    load,
    load_group,
    pointer,
    store,
    total,
    zeros,
)

Pointer = Any
LARGEST_KERNEL = 8


def matrix_vector(out: Pointer, matrix: Pointer, x: Pointer, rows: int, columns: int) -> None:
    """Sums in the order of the update's own product, so that a resumed run recomputes the same bits."""
    for i in range(rows - 1, -1, -1):  # the update has just left the last rows in the cache
        sums = zeros(LANES)
        for j in range(0, columns, LANES):
            sums = multiply_add(load(matrix + (i * columns + j), LANES), load(x + j, LANES), sums)
        out[i] = total(sums)


def vector_matrix(out: Pointer, d: Pointer, matrix: Pointer, rows: int, columns: int) -> None:
    clear(out, columns)
    for i in range(rows):
        factor = d[i]
        if factor != 0:  # as it is for every action but the one taken
            for j in range(0, columns, LANES):
                row = load(matrix + (i * columns + j), LANES)
                store(out + j, multiply_add(factor, row, load(out + j, LANES)), LANES)


def both_products(
    out: Pointer, back: Pointer, matrix: Pointer, x: Pointer, d: Pointer, rows: int, columns: int
) -> None:
    """`matrix_vector` and `vector_matrix`, to the same bits, in one read of the matrix."""
    clear(back, columns)
    for i in range(0, rows, 4):
        i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
        r0, r1, r2, r3 = (
            matrix + i * columns,
            matrix + i1 * columns,
            matrix + i2 * columns,
            matrix + i3 * columns,
        )
        d0, d1, d2, d3 = d[i], d[i + 1], d[i + 2], d[i + 3]
        s0 = s1 = s2 = s3 = zeros(LANES)
        for j in range(0, columns, LANES):
            inputs, sums = load(x + j, LANES), load(back + j, LANES)
            w0, w1, w2, w3 = (
                load(r0 + j, LANES),
                load(r1 + j, LANES),
                load(r2 + j, LANES),
                load(r3 + j, LANES),
            )
            s0, s1 = multiply_add(w0, inputs, s0), multiply_add(w1, inputs, s1)
            s2, s3 = multiply_add(w2, inputs, s2), multiply_add(w3, inputs, s3)
            sums = multiply_add(d1, w1, multiply_add(d0, w0, sums))
            store(back + j, multiply_add(d3, w3, multiply_add(d2, w2, sums)), LANES)
        out[i], out[i1], out[i2], out[i3] = total(s0), total(s1), total(s2), total(s3)


def clear(values: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        store(values + i, zeros(LANES), LANES)


def copy(target: Pointer, source: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        store(target + i, load(source + i, LANES), size - i)


def dot_rows(
    out: Pointer, a: Pointer, b: Pointer, rows: int, columns: int, b_rows: int, b_pitch: int
) -> None:
    """out[i, p] = a[i] · b[p]"""
    for p in range(0, b_rows, GROUP):
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            s0 = s1 = s2 = s3 = zeros(WIDE)
            for j in range(0, columns, REGISTER):
                group = load_group(b + (p * b_pitch + j), b_pitch)
                s0 = multiply_add(load_group(a + (i * columns + j), 0), group, s0)
                s1 = multiply_add(load_group(a + (i1 * columns + j), 0), group, s1)
                s2 = multiply_add(load_group(a + (i2 * columns + j), 0), group, s2)
                s3 = multiply_add(load_group(a + (i3 * columns + j), 0), group, s3)
            store(out + (i * b_rows + p), group_totals(s0), b_rows - p)
            store(out + (i1 * b_rows + p), group_totals(s1), b_rows - p)
            store(out + (i2 * b_rows + p), group_totals(s2), b_rows - p)
            store(out + (i3 * b_rows + p), group_totals(s3), b_rows - p)


def matmul(
    out: Pointer, a: Pointer, strides: tuple[int, int], b: Pointer, b_pitch: int, shape: tuple[int, int, int]
) -> None:
    """out = a b, where `strides` lead along a's rows and columns, and `shape` is (rows, inner, columns)."""
    (down, along), (rows, inner, columns) = strides, shape
    for j in range(0, columns, WIDE):
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            s0 = s1 = s2 = s3 = zeros(WIDE)
            for k in range(inner):
                row = load(b + (k * b_pitch + j), WIDE)
                s0 += a[i * down + k * along] * row
                s1 += a[i1 * down + k * along] * row
                s2 += a[i2 * down + k * along] * row
                s3 += a[i3 * down + k * along] * row
            store(out + (i * columns + j), s0, columns - j)
            store(out + (i1 * columns + j), s1, columns - j)
            store(out + (i2 * columns + j), s2, columns - j)
            store(out + (i3 * columns + j), s3, columns - j)


def unfold(layer: Any) -> None:
    """Copies what each output position sees into one row of `patches`."""
    source, patch = pointer(layer.padded or layer.input), pointer(layer.patches)
    for line in range(layer.lines):
        copy(
            source + integers(layer.line_starts)[line], pointer(layer.input) + line * layer.width, layer.width
        )
    corners, offsets = integers(layer.corners), integers(layer.offsets)
    size, pitch, runs = layer.kernel, layer.pitch, layer.columns // layer.kernel
    for p in range(layer.positions):
        corner = source + corners[p]
        for run in range(runs):  # each copy spills over, and the next covers that
            store(patch + run * size, load(corner + offsets[run], LARGEST_KERNEL), LARGEST_KERNEL)
        store(patch + runs * size, zeros(LARGEST_KERNEL), LARGEST_KERNEL)
        patch = patch + pitch


def fold(layer: Any) -> None:
    """The transpose of `unfold`: adds the gradient of each patch to that of the input."""
    target, patch = pointer(layer.padded_gradient or layer.input_gradient), pointer(layer.patch_gradients)
    corners, offsets = integers(layer.corners), integers(layer.offsets)
    size, runs = layer.kernel, layer.columns // layer.kernel
    clear(target, layer.padded_inputs)
    for p in range(layer.positions):
        corner = target + corners[p]
        for run in range(runs):
            at = corner + offsets[run]
            store(at, load(at, LARGEST_KERNEL) + load(patch, LARGEST_KERNEL), size)
            patch = patch + size
    for line in range(layer.lines):
        inside = target + integers(layer.line_starts)[line]
        copy(pointer(layer.input_gradient) + line * layer.width, inside, layer.width)
