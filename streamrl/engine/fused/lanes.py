"""`Lanes`: a short vector of float32 that lives in registers, with NumPy's arithmetic.

Code that is written for one number runs on a whole vector, at the CPU's full width and in a fixed order of
summation. Numba's own vectoriser promises neither.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from streamrl.jit import TARGET

_FEATURES = TARGET[2].split(",")
REGISTER = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Two registers at a time hide the latency of a running sum, where there are 32 of them.
LANES = REGISTER if REGISTER == 8 else 2 * REGISTER

FLOAT, INT = ir.FloatType(), ir.IntType(32)
_SCALARS = (types.Integer, types.Float, types.Boolean)
_FUSABLE = ("contract",)


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, _SCALARS) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, _SCALARS) else None


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width))


def pick(builder: Any, vector: Any, lanes: Any, second: Any = None) -> Any:
    """The given lanes of `vector`, which `second` continues."""
    order = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if second is None else second, order)


def joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [pick(builder, a, lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def splat(builder: Any, scalar: Any, width: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INT(0))
    return pick(builder, one, [0] * width)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _like(x: Any, value: float) -> Any:
    return ir.Constant(x.type, [value] * x.type.count)


def _llvm(name: str, builder: Any, *operands: Any) -> Any:
    return call(builder, f"llvm.{name}.v{operands[0].type.count}f32", operands[0].type, *operands)


def _broadcast(context: Any, builder: Any, source: Any, target: Lanes, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, source, types.float32), target.width)


for _scalar in (*_SCALARS, types.IntegerLiteral, types.BooleanLiteral):
    lower_cast(_scalar, Lanes)(_broadcast)


def _define(arity: int, emit: Callable[..., Any], *functions: Any) -> None:
    """Gives each function a meaning for operands among which there are Lanes."""

    def generic(self: Any, operands: Any, keywords: Any) -> Any:
        lanes = {operand for operand in operands if isinstance(operand, Lanes)}
        fits = len(operands) == arity and all(isinstance(x, (Lanes, *_SCALARS)) for x in operands)
        return signature(*lanes, *operands) if fits and len(lanes) == 1 and not keywords else None

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        pairs = zip(values, called.args, strict=True)
        return emit(builder, *(context.cast(builder, x, kind, called.return_type) for x, kind in pairs))

    for function in functions:
        infer_global(function)(type("LanesTemplate", (AbstractTemplate,), {"generic": generic}))
        for kinds in product((Lanes, *_SCALARS), repeat=arity):
            if Lanes in kinds:
                lower_builtin(function, *kinds)(lower)


def _divide(builder: Any, a: Any, b: Any) -> Any:
    # By a scalar, multiply by the reciprocal, which LLVM then takes out of the loop.
    if isinstance(b, ir.ShuffleVector) and b.operands[0].type.count == 1:
        return builder.fmul(a, builder.fdiv(_like(a, 1), b), flags=_FUSABLE)
    return builder.fdiv(a, b)


def _sqrt(builder: Any, x: Any) -> Any:
    if REGISTER < 16 or TARGET[1].startswith("znver"):
        return _llvm("sqrt", builder, x)
    # Intel's divider is slow at this width. An estimate and one Newton step are good to the last bit or two.
    positive = builder.fadd(x, _like(x, 2.0**-126))
    parts = [pick(builder, positive, range(i, i + 16)) for i in range(0, x.type.count, 16)]
    name, every = "llvm.x86.avx512.rsqrt14.ps.512", ir.IntType(16)(-1)
    inverse = joined(builder, [call(builder, name, part.type, part, part, every) for part in parts])
    root = builder.fmul(x, inverse)
    error = _llvm("fmuladd", builder, builder.fneg(root), root, x)
    return _llvm("fmuladd", builder, error, builder.fmul(inverse, _like(x, 0.5)), root)


def _exp(builder: Any, x: Any) -> Any:
    """2^n e^r with |r| <= ln(2) / 2. LLVM's own would call the C library for each lane."""
    n = _llvm("rint", builder, builder.fmul(x, _like(x, 1 / math.log(2))))
    coarse = 355 / 512  # so few bits of ln 2 that n times it is exact
    r = _llvm("fmuladd", builder, n, _like(x, -coarse), x)
    r = _llvm("fmuladd", builder, n, _like(x, coarse - math.log(2)), r)
    series = _polynomial(builder, r, [1 / math.factorial(power) for power in range(8)])
    biased = _clip(builder, builder.fadd(n, _like(x, 127)), _like(x, 0), _like(x, 255))
    exponent = builder.fptosi(biased, ir.VectorType(INT, x.type.count))
    scale = builder.bitcast(builder.shl(exponent, _like(exponent, 23)), x.type)
    return builder.select(
        builder.fcmp_ordered("<", x, _like(x, -87)), _like(x, 0), builder.fmul(series, scale)
    )


def _log(builder: Any, x: Any) -> Any:
    """With x = 2^n m and m near 1:  n ln 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = builder.bitcast(x, ir.VectorType(INT, x.type.count))
    n = builder.ashr(builder.sub(bits, _like(bits, 0x3F3504F3)), _like(bits, 23))  # those of √½
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _like(bits, 23))), x.type)
    s = builder.fdiv(builder.fsub(m, _like(x, 1)), builder.fadd(m, _like(x, 1)))
    series = _polynomial(builder, builder.fmul(s, s), [2 / power for power in range(1, 11, 2)])
    whole = builder.fmul(builder.sitofp(n, x.type), _like(x, math.log(2)))
    found = _llvm("fmuladd", builder, s, series, whole)
    edge = builder.select(builder.fcmp_ordered("==", x, _like(x, 0)), _like(x, -math.inf), _like(x, math.nan))
    found = builder.select(builder.fcmp_ordered(">", x, _like(x, 0)), found, edge)
    return builder.select(builder.fcmp_ordered("==", x, _like(x, math.inf)), x, found)


def _tanh(builder: Any, x: Any) -> Any:
    """1 - 2 / (e^2x + 1), or its Taylor series where that would cancel."""
    grown = _exp(builder, _clip(builder, builder.fadd(x, x), _like(x, -40), _like(x, 40)))
    far = builder.fsub(_like(x, 1), builder.fdiv(_like(x, 2), builder.fadd(grown, _like(x, 1))))
    series = _polynomial(builder, builder.fmul(x, x), [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    is_near = builder.fcmp_ordered("<", _llvm("fabs", builder, x), _like(x, 0.3))
    return builder.select(is_near, builder.fmul(x, series), far)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """From the constant term up."""
    value = _like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _llvm("fmuladd", builder, value, x, _like(x, coefficient))
    return value


@intrinsic
def uniform(_: Any, key: Any, index: Any) -> Any:
    """Draws in (0, 1) for the weights from `index` on. Each is a hash of the 64-bit key and its own index."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(INT, LANES), list(range(LANES)))
        x = builder.add(splat(builder, builder.trunc(values[1], INT), LANES), lanes)
        for half in (values[0], builder.lshr(values[0], values[0].type(32))):
            x = builder.xor(x, splat(builder, builder.trunc(half, INT), LANES))
            for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finaliser
                x = builder.mul(builder.xor(x, builder.lshr(x, _like(x, shift))), _like(x, factor))
        odd = builder.sitofp(
            builder.or_(builder.lshr(x, _like(x, 8)), _like(x, 1)), ir.VectorType(FLOAT, LANES)
        )
        return builder.fmul(odd, _like(odd, 2.0**-24))

    return signature(Lanes(LANES), types.uint64, types.int64), emit


def _extreme(beaten: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(beaten, a, b), b, a)


def _clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    return _extreme(">", builder, _extreme("<", builder, x, low), high)


def _compare(relation: str, builder: Any, a: Any, b: Any) -> Any:
    """A truth is 1.0 or 0.0, so that it multiplies as NumPy's do."""
    return builder.select(builder.fcmp_ordered(relation, a, b), _like(a, 1), _like(a, 0))


def _where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("!=", condition, _like(a, 0)), a, b)


def _sign(builder: Any, x: Any) -> Any:
    return builder.fsub(_compare(">", builder, x, _like(x, 0)), _compare("<", builder, x, _like(x, 0)))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded the same way wherever it stands."""
    return signature(c, c, c, c), lambda context, builder, _, values: _llvm("fmuladd", builder, *values)


_define(2, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE), operator.add, operator.iadd)
_define(2, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE), operator.sub, operator.isub)
_define(2, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE), operator.mul, operator.imul)
_define(2, _divide, operator.truediv, operator.itruediv)
_define(2, partial(_llvm, "pow"), operator.pow)
_define(2, partial(_extreme, "<"), max)
_define(2, partial(_extreme, ">"), min)
_define(1, lambda builder, x: builder.fneg(x), operator.neg)
_define(1, partial(_llvm, "fabs"), abs)
_define(1, partial(_llvm, "floor"), np.floor)
_define(1, partial(_llvm, "cos"), np.cos)
_define(1, _log, np.log)
_define(1, _tanh, np.tanh)
_define(1, _sqrt, math.sqrt, np.sqrt)
_define(1, _exp, np.exp)
_define(1, _sign, np.sign)
_define(3, _where, np.where)
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(2, partial(_compare, _relation), getattr(operator, _name))
