"""Runs a rule on symbols, to find the arithmetic that its kernel must do.

The rule is ordinary Python, so helpers, `super()`, text settings and constants from any module all work, and
the kernel follows every one of them. An `if` on a value that only training gives is traced both ways.
"""

import builtins
import inspect
import math
import pickle
import random
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import torch

from streamrl.engine.rule import Rule, Scalar, initialise
from streamrl.engine.symbols import Graph, Symbol, Undecided, Untraceable, ancestry
from streamrl.engine.variables import outer_variables
from streamrl.errors import BadInput, unknown

_MOST_STATES, _MOST_BRANCHES = 16, 256
_ADVICE = (
    "A rule may use arithmetic, and NumPy's elementwise functions, sums and maxima. "
    "For anything else, write a torch optimiser and give it as optimizer=FILE.py:name."
)

type Outputs = dict[tuple[str, str], Symbol]  # by kind and name


@dataclass(frozen=True)
class Program:
    change: Symbol
    states: tuple[Symbol, ...]
    scalars: Mapping[str, tuple[Symbol, Symbol]]  # before and after
    logs: Mapping[str, Symbol]
    state_names: tuple[str, ...]
    cleared: tuple[str, ...]

    @property
    def outputs(self) -> list[Symbol]:
        return [
            self.change,
            *self.states,
            *(x for pair in self.scalars.values() for x in pair),
            *self.logs.values(),
        ]


def trace(rule: type[Rule], values: Mapping[str, object], has_traces: bool) -> Program:
    """`values` are the rule's settings. Raises BadInput, with the line at fault, if it can't be a kernel."""
    tracer = _Tracer(rule, values)
    before = _generators(rule)
    try:
        with _accepting_symbols(rule):
            found, held = tracer.both_ways({}), tracer.held()
            again, is_steady = tracer.both_ways({}), held == tracer.held()
        cleared = tracer.instance().cleared()
    except BadInput:
        raise
    except Exception as error:
        raise _explained(rule, values, error) from error
    if before != _generators(rule) or not is_steady or any(found[key] is not again.get(key) for key in found):
        raise BadInput(
            f"{rule.__name__}.update draws random numbers or keeps state where no seed or checkpoint reaches."
            " Use self.randn(w) or self.rand(w) for noise, and `name: float = streamrl.scalar(0.0)` for state"
        )
    known = (*tracer.states, *tracer.scalars)
    if not set(cleared) <= set(known) and (cleared is not Rule.traces or (tracer.states and has_traces)):
        raise BadInput(
            f"{rule.__name__}.traces must name the state that an episode's end clears: "
            f"a tuple of some of {known}, or () for none"
        )
    return Program(
        found["change", ""],
        tuple(found["state", name] for name in tracer.states),
        {name: (start, found["scalar", name]) for name, start in tracer.scalars.items()},
        {name: value for (kind, name), value in found.items() if kind == "log"},
        tracer.states,
        tuple(cleared),
    )


class _Tracer:
    def __init__(self, rule: type[Rule], values: Mapping[str, object]) -> None:
        self._rule, self._values, self._graph, self._branches = rule, values, Graph(), 0
        self.states = _state_names(rule)
        names = [name for name in dir(rule) if isinstance(getattr(rule, name), Scalar)]
        self.scalars = {name: self._graph.make("input", label=name) for name in names}
        self._instance, self._made = rule.__new__(rule), dict[str, object]()

    def instance(self) -> Rule:
        """Always the same one, so that any state in its lists and helpers shows."""
        if not self._made:
            initialise(self._instance, self._values)
            self._made = dict(vars(self._instance))
        vars(self._instance).clear()
        vars(self._instance).update(self._made)
        return self._instance

    def held(self) -> list[str]:
        """The content of its attributes and of the variables that its code names."""
        values = (*self._made.values(), *(variable.value for variable in outer_variables([self._rule])))
        return [repr((value, getattr(value, "__dict__", None))) for value in values]

    def both_ways(self, decisions: dict[Symbol, bool]) -> Outputs:
        self._branches += 1
        if self._branches > 4 * _MOST_BRANCHES:
            raise Untraceable(f"it has over {_MOST_BRANCHES} ways through, or a loop of unknown length")
        try:
            self._graph.decisions = decisions
            return self._run()
        except Undecided as undecided:
            (test,) = undecided.args
        if len(decisions) > 32:
            raise Untraceable("it has a loop of unknown length")
        yes, no = (self.both_ways(decisions | {test: outcome}) for outcome in (True, False))
        pairs = {key: (yes.get(key, math.nan), no.get(key, math.nan)) for key in yes | no}
        return {
            key: self._graph.lift(a) if a is b else self._graph.make("where", test, a, b)
            for key, (a, b) in pairs.items()
        }

    def _run(self) -> Outputs:
        graph, name, rule = self._graph, self._rule.__name__, self.instance()
        given = {key: graph.make("input", label=key) for key in ("delta", "t")}
        vars(rule).update(self.scalars | given | {"next_g": graph.make("next_g")})
        states = (graph.make("state", label=str(k)) for k in range(len(self.states)))
        arguments = (graph.make("w"), graph.make("g"), *states)
        before, graph.in_place = dict(vars(rule)), []
        if measure := getattr(rule, "measure", None):
            term = graph.lift(measure(*arguments))
            total = graph.make("sum", term if term.per_weight else term * graph.make("one"))
            before["total"] = vars(rule)["total"] = total
        result = getattr(rule, "update")(*arguments)  # noqa: B009
        results = result if isinstance(result, tuple | list) else (result,)
        if len(results) != len(arguments) - 1 or result is None:
            raise BadInput(f"{name}.update must return: {', '.join(('the change to w', *self.states))}")
        logs = vars(rule).pop("_logs", {})
        for key, value in vars(rule).items():
            is_kept = key in self.scalars or key == "_draws" or before.get(key) is value
            if not is_kept:
                raise BadInput(
                    f"{name} can't assign to self.{key}. Declare scalar state as `{key}: float ="
                    " streamrl.scalar(0.0)`; take each weight's state as an argument, and return it"
                )
        found = {("change", ""): results[0]}
        found |= {("state", key): value for key, value in zip(self.states, results[1:], strict=True)}
        found |= {("scalar", key): vars(rule)[key] for key in self.scalars}
        found |= {("log", key): value for key, value in logs.items()}
        outputs = {key: graph.lift(value) for key, value in found.items()}
        for (kind, key), value in outputs.items():
            if kind in ("scalar", "log") and value.per_weight:
                raise BadInput(
                    f"{name}'s {key} must be one number, not one for each weight; use np.sum or np.mean"
                )
        used = {*ancestry([*outputs.values(), *graph.decisions])}
        for target, changed in graph.in_place:
            is_stale = (
                target.operation == "state" and outputs["state", self.states[int(target.label)]] is target
            )
            if is_stale or (target.operation == "w" and changed not in used):
                raise BadInput(f"{name} changes w or its state in place, which is lost. Return the new value")
        return outputs


def uses_next_gradient(program: Program) -> bool:
    return any(node.operation == "next_g" for node in ancestry(program.outputs))


def _state_names(rule: type[Rule]) -> tuple[str, ...]:
    names = tuple(inspect.signature(getattr(rule, "update")).parameters)  # noqa: B009
    if names[1:3] != ("w", "g") or len(names) > 3 + _MOST_STATES:
        raise BadInput(f"{rule.__name__}.update must take self, w, g and up to {_MOST_STATES} kinds of state")
    if (measure := getattr(rule, "measure", None)) and tuple(inspect.signature(measure).parameters) != names:
        raise BadInput(f"{rule.__name__}.measure must take the same arguments as update")
    return names[3:]


def _scopes(rule: type[Rule]) -> list[dict[str, object]]:
    """The globals of the rule's methods."""
    methods = [item for owner in rule.__mro__ for item in vars(owner).values() if inspect.isfunction(item)]
    return list({id(method.__globals__): method.__globals__ for method in methods}.values())


def _generators(rule: type[Rule]) -> bytes:
    """The state of each source of randomness within the rule's reach."""
    held = [item for scope in (*_scopes(rule), *map(vars, rule.__mro__)) for item in scope.values()]
    own = [
        item for item in held if isinstance(item, np.random.Generator | np.random.RandomState | random.Random)
    ]
    return pickle.dumps((own, random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


@contextmanager
def _accepting_symbols(rule: type[Rule]) -> Iterator[None]:
    """Python's own `min`, `max`, `math` and `float` ask a symbol for its value, so NumPy's stand in."""
    names = {"pow": "power", "fabs": "absolute"} | {
        name: name for name in vars(math) if isinstance(getattr(np, name, None), np.ufunc) and name != "pow"
    }
    twins: dict[Callable[..., object], Callable[..., object]] = {
        getattr(math, a): getattr(np, b) for a, b in names.items()
    }
    twins |= {
        min: lambda x, *others: reduce(np.minimum, others, x) if others else np.min(x),
        max: lambda x, *others: reduce(np.maximum, others, x) if others else np.max(x),
    }
    swaps = [
        (scope, name, _either(item, twins[item]) if inspect.isbuiltin(item) else item.py_func)
        for scope in (vars(builtins), vars(math), *_scopes(rule))
        for name, item in scope.items()
        if (inspect.isbuiltin(item) and item in twins) or type(item).__name__ == "CPUDispatcher"
    ]
    with ExitStack() as stack:
        for scope, name, twin in swaps:
            stack.callback(scope.__setitem__, name, scope[name])
            scope[name] = twin
        for scope in (scope for scope in _scopes(rule) if scope["__name__"] != Rule.__module__):
            for name, twin in (("float", _Float), ("int", _Int)):
                if name not in scope:
                    stack.callback(scope.pop, name)
                    scope[name] = twin
        yield


def _either(plain: Callable[..., object], symbolic: Callable[..., object]) -> Callable[..., object]:
    def call(*arguments: object, **options: object) -> object:
        return (symbolic if any(isinstance(x, Symbol) for x in arguments) else plain)(*arguments, **options)

    return call


class _Cast(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__bases__)

    def __call__(cls, *values: object) -> object:
        if values and isinstance(values[0], Symbol):
            return np.trunc(values[0]) if cls is _Int else values[0]
        return cls.__bases__[0](*values)


class _Float(float, metaclass=_Cast): ...


class _Int(int, metaclass=_Cast): ...


def _explained(rule: type[Rule], values: Mapping[str, object], error: Exception) -> BadInput:
    if isinstance(error, AttributeError) and isinstance(error.obj, rule):
        missing = unknown(f"setting of {rule.__name__}", error.name, [*values, "delta", "t"])
        return BadInput(f"{missing} Declare a setting as `name: float = 0.5`.")
    libraries = (Path(__file__).parent, Path(np.__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries))]
    where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    return BadInput(f"{rule.__name__} can't be compiled{where}: {error}.\n{_ADVICE}")
