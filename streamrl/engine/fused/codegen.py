"""Turns a traced rule into one kernel.

Every scalar has a place in a row of values, and is worked out once an update, in float64. Sums and maxima
take a pass over the weights, and one more for each that depends on another. Numbers are values too, not
code, so trials that differ in a step size share a kernel.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streamrl.engine.fused import lanes, memory, update
from streamrl.engine.symbols import REDUCTIONS, Symbol, ancestry
from streamrl.engine.tracing import Program
from streamrl.jit import kernel

_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_FORMS = {
    **{
        "add": "{} + {}",
        "subtract": "{} - {}",
        "multiply": "{} * {}",
        "divide": "{} / {}",
        "negative": "-{}",
    },
    **{"power": "{} ** {}", "square": "{} ** 2", "absolute": "abs({})"},
    **{"maximum": "max({}, {})", "minimum": "min({}, {})", "where": "np.where({}, {}, {})"},
    **{name: f"np.{name}({{}})" for name in ("sqrt", "exp", "log", "tanh", "cos", "sign", "floor")},
    **{name: f"{{}} {sign} {{}}" for name, sign in _COMPARISONS.items()},
}
_SCALAR_FORMS = _FORMS | {"where": "{1} if {0} else {2}"}
_LEAVES = {
    "w": "load_first(at, count)",
    "g": "g",
    "next_g": "next_g",
    "state": "unless(cleared & (1 << {0}), load_first(at + stride * ({0} + 1), count))",
    "uniform": "uniform(mixed(key, {0}), index)",
    "normal": "normal(mixed(key, {0}), index)",
    "one": "zeros(LANES) + 1",
}
_NAMES = {"np": np, "math": math} | vars(lanes) | vars(memory) | vars(update)


class Compiled:
    """`run(rule, blocks, delta, t, cleared, unfolded)` is one update: whether all stayed finite."""

    def __init__(self, program: Program) -> None:
        self._nodes = ancestry(program.outputs)
        scalars = [node for node in self._nodes if not node.per_weight]
        self.places = {node: place for place, node in enumerate(scalars)}
        # Each logged value then has its sum and its count.
        self.log_places = {name: len(scalars) + 2 * k for k, name in enumerate(program.logs)}
        self.pitch = len(scalars) + 2 * len(program.logs)
        self.by_layer = any(node.operation.startswith("layer_") for node in scalars)
        self._scope = dict(_NAMES)
        self.run: Callable[..., bool] = kernel(self._write(program), 0, 0, 0.0, 0, 0, False)

    def _write(self, program: Program) -> Callable[..., bool]:
        body = [
            "rule, mode, check = record(address, RULE, 0), swap_float_mode(FLUSH_DENORMALS), delta",
            "key = mixed(rule.key, t)",
        ]
        given = [node for node in self.places if node.operation == "input" and node.label in ("delta", "t")]
        work = [f"{self._value(node)} = {node.label}" for node in given]
        for stage in range(1 + max(node.stage for node in self._nodes)):
            found = [node for node in self.places if node.stage == stage and node.arguments]
            if sums := [node for node in found if node.operation in REDUCTIONS]:
                work += [f"{self._value(node)} = {_start(node)}" for node in sums]
                self._scope[f"sum_{stage}"] = self._summing_pass(sums)
                body += [*_in_each_row(work), f"sum_{stage}(rule, blocks, cleared, key)"]
                work = [f"check += {self._value(node)}" for node in sums]
            for node in (node for node in found if node.operation not in REDUCTIONS):
                form = _SCALAR_FORMS[node.operation].format(*map(self._value, node.arguments))
                work.append(f"{self._value(node)} = {form}")
        self._scope["apply"] = self._updating_pass(program)
        body += [*_in_each_row(work), "check += apply(rule, blocks, cleared, key, delta, unfolded)"]
        body += [*_in_each_row(self._ending(program)), "swap_float_mode(mode)", "return math.isfinite(check)"]
        return self._function("address, blocks, delta, t, cleared, unfolded", body)

    def _ending(self, program: Program) -> list[str]:
        lines = []
        for name, node in program.logs.items():  # NaN where a branch logs nothing
            place, value = self.log_places[name], self._value(node)
            lines.append(f"if {value} == {value}: v[{place}] += {value}; v[{place + 1}] += 1")
        if program.scalars:
            old, new = (
                ", ".join(map(self._value, side)) for side in zip(*program.scalars.values(), strict=True)
            )
            lines.append(f"{old} = {new}")
        return lines

    def _summing_pass(self, sums: Sequence[Symbol]) -> Callable[..., None]:
        read, lines, terms = self._on_weights([node.arguments[0] for node in sums])

        def joined(others: Iterable[str]) -> str:
            pairs = enumerate(zip(sums, others, strict=True))
            return "return " + _tuple(_join(node, f"sums[{k}]", other) for k, (node, other) in pairs)

        added = joined(
            f"first({term}, count, {_start(node)})" for node, term in zip(sums, terms, strict=True)
        )
        kept = []
        for k, node in enumerate(sums):
            value, whole = self._value(node), f"{'total' if _adds(node) else 'largest'}(sums[{k}])"
            when = "if is_own_layer: " if node.operation.startswith("layer_") else ""
            kept.append(f"{when}{value} = {_join(node, value, whole)}")
        return update.summing_pass(
            read,
            self._function("", ["return " + _tuple(f"zeros(LANES) + {_start(node)}" for node in sums)]),
            self._function("sums, known, at, index, g, next_g, count", [*lines, added]),
            self._function("sums, others", [joined(f"others[{k}]" for k in range(len(sums)))]),
            self._function("v, sums, is_own_layer", kept),
        )

    def _updating_pass(self, program: Program) -> Callable[..., float]:
        read, lines, (change, *states) = self._on_weights([program.change, *program.states])
        lines += [f"store(at + stride * {k}, {state}, count)" for k, state in enumerate(states, 1)]
        lines.append(f"return {change}, {states[0] if states else 'g'}")
        return update.updating_pass(read, self._function("known, at, index, g, next_g, count", lines))

    def _on_weights(self, wanted: Sequence[Symbol]) -> tuple[Callable[..., object], list[str], list[str]]:
        """A function that reads the scalars that `wanted` need, the lines that find them, and their names."""
        nodes = ancestry(wanted, within=lambda node: node.per_weight)
        scalars = [node for node in nodes if not node.per_weight]
        names = {node: f"scalars[{k}]" for k, node in enumerate(scalars)}
        lines = ["scalars, stride, cleared, key = known"]
        for node in (node for node in nodes if node.per_weight):
            names[node] = f"x{len(names)}"
            parts = [names[argument] for argument in node.arguments] or [node.label]
            lines.append(f"{names[node]} = {(_FORMS | _LEAVES)[node.operation].format(*parts)}")
        read = self._function("v", ["return " + _tuple([*map(self._value, scalars), "0.0"])])
        return read, lines, [names[x] if x.per_weight else f"zeros(LANES) + {names[x]}" for x in wanted]

    def _value(self, node: Symbol) -> str:
        return f"v[{self.places[node]}]"

    def _function(self, arguments: str, body: Sequence[str]) -> update.Code:
        scope: dict[str, Any] = dict(self._scope)
        # Numba caches only functions whose file exists.
        exec(compile("\n    ".join([f"def rule({arguments}):", *body]), __file__, "exec"), scope)
        return scope["rule"]


def _in_each_row(lines: Sequence[str]) -> list[str]:
    return [
        "for layer in range(rule.rows):",
        *(f"    {line}" for line in ("v = values_of(rule, layer)", *lines)),
    ]


def _adds(reduction: Symbol) -> bool:
    return reduction.operation.endswith("sum")


def _start(reduction: Symbol) -> str:
    return "0.0" if _adds(reduction) else "-math.inf"


def _join(reduction: Symbol, a: str, b: str) -> str:
    return f"{a} + {b}" if _adds(reduction) else f"max({a}, {b})"


def _tuple(items: Iterable[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"
