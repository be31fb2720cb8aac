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
    for j in range(0, columns, LANES):
        store(out + j, zeros(LANES), LANES)
    for i in range(rows):
        factor = d[i]
        if factor != 0:  # as it is for every action but the one taken
            for j in range(0, columns, LANES):
                store(out + j, load(out + j, LANES) + factor * load(matrix + (i * columns + j), LANES), LANES)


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
    source, patch = pointer(layer.input), pointer(layer.patches)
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
    target, patch = pointer(layer.input_gradient), pointer(layer.patch_gradients)
    corners, offsets = integers(layer.corners), integers(layer.offsets)
    size, runs = layer.kernel, layer.columns // layer.kernel
    for i in range(0, layer.inputs, LANES):
        store(target + i, zeros(LANES), LANES)
    for p in range(layer.positions):
        corner = target + corners[p]
        for run in range(runs):
            at = corner + offsets[run]
            store(at, load(at, LARGEST_KERNEL) + load(patch, LARGEST_KERNEL), size)
            patch = patch + size
