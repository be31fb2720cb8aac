"""Stand-ins for weights and scalars that record the NumPy arithmetic done to them."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partialmethod
from numbers import Real

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

REDUCTIONS = ("sum", "max", "layer_sum", "layer_max")
_PER_WEIGHT = ("w", "g", "next_g", "state", "uniform", "normal", "one")
_PRIMITIVES = {
    *("add", "subtract", "multiply", "divide", "negative", "square", "absolute", "maximum", "minimum"),
    *("sqrt", "exp", "log", "tanh", "cos", "sign", "floor", "less", "less_equal", "equal", "not_equal"),
}


class Untraceable(TypeError):
    """A rule did something that a kernel can't."""


class Undecided(BaseException):
    """An `if` on a scalar that only training will give. It passes through a rule's own `except`."""


class Graph:
    """Equal expressions are one symbol. `decisions` holds the outcome to assume for each `if`."""

    def __init__(self) -> None:
        self.decisions: Mapping[Symbol, bool] = {}
        self.in_place: list[tuple[Symbol, Symbol]] = []  # the target and the result of each `*=` and the like
        self._symbols: dict[tuple[object, ...], Symbol] = {}

    def make(self, operation: str, *operands: object, label: str = "") -> Symbol:
        arguments = tuple(map(self.lift, operands))
        key = (operation, label, *map(id, arguments))
        if key not in self._symbols:
            self._symbols[key] = Symbol(self, operation, arguments, label)
        return self._symbols[key]

    def lift(self, value: object) -> Symbol:
        if isinstance(value, Symbol):
            return value
        if isinstance(value, np.ndarray | np.bool) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, Real):
            raise Untraceable(f"a {type(value).__name__} can't be used where a number or weights go")
        return self.make("constant", label=repr(float(value)))


class Symbol(NDArrayOperatorsMixin):
    __hash__ = object.__hash__

    def __init__(self, graph: Graph, operation: str, arguments: tuple[Symbol, ...], label: str) -> None:
        self.graph, self.operation, self.arguments, self.label = graph, operation, arguments, label
        reduces = operation in REDUCTIONS
        self.per_weight: bool = not reduces and (
            operation in _PER_WEIGHT or any(x.per_weight for x in arguments)
        )
        # How many passes over the weights must come first.
        self.stage: int = reduces + max((argument.stage for argument in arguments), default=0)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Symbol:
        if method != "__call__" or options:
            raise Untraceable(f"np.{ufunc.__name__} can't take those options here")
        return self._apply(ufunc.__name__, *operands)

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        operands: tuple[object, ...],
        options: dict[str, object],
    ) -> Symbol:
        return self._apply(function.__name__, *operands, **options)

    def _apply(self, name: str, *operands: object, **options: object) -> Symbol:
        if name in _PRIMITIVES or name == "where":
            return self.graph.make(name, *operands)
        if name not in _COMPOSED:
            raise Untraceable(f"np.{name} is neither elementwise arithmetic nor a sum or maximum")
        return self.graph.lift(_COMPOSED[name](*operands, **options))

    def _in_place(self, ufunc: np.ufunc, other: object) -> Symbol:
        """Even `z *= x` gives a new symbol, which only that name sees."""
        result = ufunc(self, other)
        self.graph.in_place += [(self, result)] if self.per_weight else []
        return result

    __iadd__, __isub__ = partialmethod(_in_place, np.add), partialmethod(_in_place, np.subtract)
    __imul__, __itruediv__ = partialmethod(_in_place, np.multiply), partialmethod(_in_place, np.divide)
    __imod__, __ifloordiv__ = partialmethod(_in_place, np.mod), partialmethod(_in_place, np.floor_divide)
    __iand__, __ior__ = partialmethod(_in_place, np.bitwise_and), partialmethod(_in_place, np.bitwise_or)
    __ipow__ = partialmethod(_in_place, np.power)

    def __bool__(self) -> bool:
        if self.per_weight:
            raise Untraceable("`if`, `and` and `or` can't test a weight; use np.where, & and |")
        if self not in self.graph.decisions:
            raise Undecided(self)
        return self.graph.decisions[self]

    def __float__(self) -> float:
        raise Untraceable("its value isn't known until training; use NumPy's functions on it")

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        raise Untraceable("weights can't be made into an array")

    def __round__(self) -> Symbol:
        return self._apply("rint", self)

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        if name not in ("sum", "max", "min", "mean", "std", "var", "clip", "dot", "copy"):
            raise AttributeError(f"weights have no {name} here")
        return lambda *operands, **options: self._apply(name, self, *operands, **options)

    @property
    def size(self) -> Symbol:
        return reduced("sum", self.graph.make("one")) if self.per_weight else self.graph.lift(1)


def reduced(operation: str, x: Symbol) -> Symbol:
    if not x.per_weight and any(node.operation.startswith("layer_") for node in ancestry([x])):
        raise Untraceable("a layer's value can't be summed over layers; sum an expression of the weights")
    return x.graph.make(operation, x) if x.per_weight else x


def ancestry(wanted: Iterable[Symbol], within: Callable[[Symbol], bool] = lambda _: True) -> list[Symbol]:
    """These symbols and all that they are made of, each after its arguments."""
    found: dict[Symbol, None] = {}

    def visit(node: Symbol) -> None:
        if node not in found:
            for argument in node.arguments if within(node) else ():
                visit(argument)
            found[node] = None

    for node in wanted:
        visit(node)
    return list(found)


def _power(x: Symbol, y: Symbol | float) -> object:
    """The library's pow takes one lane at a time, so common powers avoid it."""
    if isinstance(y, Symbol) or not x.per_weight:
        return (y if isinstance(y, Symbol) else x).graph.make("power", x, y)
    if y < 0:
        return 1 / x**-y
    if y in (0, 0.5, 1, 2):
        return {0: np.ones_like(x), 0.5: np.sqrt(x), 1: x, 2: np.square(x)}[y]
    if y % 1:
        return np.exp(y * np.log(x))
    return x * x ** (y - 1) if y % 2 else np.square(x ** (y // 2))


def _clip(
    x: Symbol, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Symbol:
    for operation, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in (bound for bound in bounds if bound is not None):
            x = x.graph.make(operation, x, bound)
    return x


def _dot(x: Symbol, y: Symbol) -> Symbol:
    return (x * y).sum() if all(getattr(side, "per_weight", False) for side in (x, y)) else x * y


def _norm(x: Symbol, ord: float | None = None) -> Symbol:
    power = 2 if ord is None else ord
    return abs(x).max() if power == math.inf else (abs(x) ** power).sum() ** (1 / power)


def _rint(x: Symbol) -> Symbol:
    up = np.floor(x + 0.5)
    return np.where((up - x == 0.5) & (up % 2 == 1), up - 1, up)


def _near_zero(x: Symbol, series: Symbol, exact: Symbol) -> Symbol:
    return x.graph.make("where", abs(x) < 0.01, series, exact)


_COMPOSED: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("power", "float_power"), _power),
    **dict.fromkeys(("positive", "copy"), lambda x: x),
    **dict.fromkeys(("bitwise_and", "logical_and"), lambda x, y: np.minimum(x != 0, y != 0)),
    **dict.fromkeys(("bitwise_or", "logical_or"), lambda x, y: np.maximum(x != 0, y != 0)),
    **dict.fromkeys(("invert", "logical_not"), lambda x: x == 0),
    **dict.fromkeys(("dot", "matmul", "vdot"), _dot),
    **dict.fromkeys(("max", "amax"), lambda x: reduced("max", x)),
    **dict.fromkeys(("min", "amin"), lambda x: -(-x).max()),
    **dict.fromkeys(("rint", "round"), _rint),
    "greater": lambda x, y: np.less(y, x),
    "greater_equal": lambda x, y: np.less_equal(y, x),
    "fabs": abs,
    "reciprocal": lambda x: 1 / x,
    "hypot": lambda x, y: np.sqrt(x**2 + y**2),
    "copysign": lambda x, y: np.where(y < 0, -abs(x), abs(x)),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "floor_divide": lambda x, y: np.floor(x / y),
    "remainder": lambda x, y: x - y * (x // y),
    "sin": lambda x: np.cos(x - math.pi / 2),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": lambda x: _near_zero(x, x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4))), np.log(1 + x)),
    "expm1": lambda x: _near_zero(x, x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))), np.exp(x) - 1),
    "isfinite": lambda x: abs(x) < math.inf,
    "isnan": lambda x: np.logical_not(x == x),
    "clip": _clip,
    "zeros_like": lambda x: 0 * np.ones_like(x),
    "ones_like": lambda x: x.graph.make("one") if x.per_weight else 1.0,
    "sum": lambda x: reduced("sum", x),
    "mean": lambda x: x.sum() / x.size,
    "var": lambda x: ((x - x.mean()) ** 2).mean(),
    "std": lambda x: np.sqrt(x.var()),
    "norm": _norm,
}
