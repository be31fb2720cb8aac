"""A rule, compiled: its settings, its timestep, when its state is cleared, and its telemetry."""

import inspect
import math
import re
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from streamrl.agents.objectives import Objective
from streamrl.agents.rules import Rule
from streamrl.engine.fused import update
from streamrl.engine.fused.passes import LAYER
from streamrl.errors import BadInput, unknown
from streamrl.jit import kernel, names_used

_MOST_STATES = 16


class Optimiser:
    def __init__(self, rule: Any, settings: Any, objective: Objective) -> None:
        self.states = _state_names(rule)
        self._everything = (1 << len(self.states)) - 1
        self._traces = sum(1 << k for k, name in enumerate(self.states) if name in rule.traces)
        if getattr(settings, "trace_reset", "") == "watkins_and_variance":
            self._traces = self._everything
        self._adam_reset = getattr(settings, "adam_reset", "none")
        self._period = math.inf if self._adam_reset == "none" else settings.adam_reset_every
        self._t, self._cleared = 0.0, 0
        self._objective = objective
        self._window = np.zeros(1, update.WINDOW)

        numbers = {key: value for key, value in vars(settings).items() if isinstance(value, int | float)}
        numbers |= {"delta": 0.0, "t": 0.0, "total": 0.0}
        fields = np.dtype([(key, type(value)) for key, value in numbers.items()], align=True)
        self._rule = np.array([tuple(numbers.values())], fields)
        self._update = self._compile(rule)

    def step(self, blocks: np.ndarray, next_layers: np.ndarray, stride: int, delta: float) -> bool:
        """Whether all stayed finite."""
        self._t += 1
        finite = self._update(
            blocks,
            next_layers,
            self._rule,
            delta,
            self._t,
            self._cleared,
            stride,
            self._objective.terms,
            self._window,
        )
        self._cleared = 0
        if self._t >= self._period:
            self._t = 0.0
            self._cleared = self._everything if self._adam_reset == "mr" else 0
        return finite

    def clear_traces(self) -> None:
        self._cleared |= self._traces

    def telemetry(self) -> dict[str, float]:
        """Over the updates since the last call: the largest change to a weight, and means of the rest."""
        sums = dict(zip(update.WINDOW.names or (), self._window.item(), strict=True))
        self._window[:] = 0
        found = {name: sums[name] / (sums["updates"] or math.nan) for name in update.MEANS}
        found["max_update"] = sums["max_update"] if sums["updates"] else math.nan
        found["step_size"] = sums["step_size"] / (sums["moves"] or math.nan)
        if self._objective.name != "c51":
            del found["clipped_mass"]
        return found

    def state(self) -> dict[str, Any]:
        return {"t": self._t, "cleared": self._cleared, "window": self._window.item()}

    def restore(self, state: dict[str, Any]) -> None:
        self._t, self._cleared, self._window[0] = state["t"], state["cleared"], state["window"]

    def _compile(self, rule: Any) -> Any:
        tables = np.zeros(0, update.BLOCK), np.zeros(0, LAYER)
        try:
            return kernel(
                update.update,
                *(*tables, self._rule, 0.0, 0.0, 0, 0, self._objective.terms, self._window),
                rule_update=rule.update,
                rule_measure=getattr(rule, "measure", None),
                STATES=len(self.states),
                MEASURES=hasattr(rule, "measure"),
                SCALES_BY_DELTA=self._objective.name == "td",
            )
        except update.WrongResult:
            expected = ", ".join(("the change to w", *self.states))
            raise BadInput(f"{rule.__name__}.update must return: {expected}") from None
        except KeyError as error:  # Numba's word for a field that a record lacks
            missing = unknown(f"setting of {rule.__name__}", error.args[0], self._rule.dtype.names or ())
            hint = "Declare a setting as `name: float = 0.5`, and write a helper as a function, not a method."
            raise BadInput(f"{missing} {hint}") from None
        except NumbaError as error:
            raise BadInput(_explained(rule, str(error))) from error


def _state_names(rule: Any) -> tuple[str, ...]:
    if not issubclass(rule, Rule):
        raise BadInput(f"{rule.__name__} must be a subclass of streamrl.Rule")
    names = tuple(inspect.signature(rule.update).parameters)
    if names[1:3] != ("w", "g") or len(names) > 3 + _MOST_STATES:
        raise BadInput(f"{rule.__name__}.update must take self, w, g and up to {_MOST_STATES} kinds of state")
    if hasattr(rule, "measure") and tuple(inspect.signature(rule.measure).parameters) != names:
        raise BadInput(f"{rule.__name__}.measure must take the same arguments as update")
    for method in (rule.update, getattr(rule, "measure", rule.update)):
        for name in names_used(method.__code__, "STORE_ATTR"):
            raise BadInput(
                f"{rule.__name__} can't assign to self.{name}. Take state as an argument, and return it"
            )
    states = names[3:]
    must_name_traces = rule.traces is not Rule.traces or (states and rule.objective == "td")
    if must_name_traces and not set(rule.traces) <= set(states):
        raise BadInput(
            f"{rule.__name__}.traces must name the state that `trace_reset` clears: "
            f"a tuple of some of {states}, or () for none"
        )
    return states


def _explained(rule: Any, message: str) -> str:
    """Numba's error names every frame of the kernel. The innermost comes first, and is the user's."""
    lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", message).splitlines()]
    cause = [line for line in lines if line and not line.startswith("Failed in")][:2]
    where = re.search(r'File "(.*)", line (\d+)', message)
    return (
        f"{rule.__name__} can't be compiled{f' at {where[1]}, line {where[2]}' if where else ''}: "
        f"{re.sub(r'Record[(].*[)]', 'self', ' '.join(cause))}\n"
        "A rule may use its settings, arithmetic and NumPy's elementwise functions. "
        "Choose by a weight's value with np.where, and by a setting or self.delta with `if`."
    )
