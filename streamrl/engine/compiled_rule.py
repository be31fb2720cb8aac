"""A rule at work on one network: its kernel, its scalars, when its state is cleared, and its telemetry."""

import math
from typing import TypedDict

import numpy as np

from streamrl.engine.fused.codegen import Compiled
from streamrl.engine.fused.memory import address
from streamrl.engine.fused.update import RULE, WINDOW
from streamrl.engine.model import Model
from streamrl.engine.rule import Rule
from streamrl.engine.tracing import Program
from streamrl.errors import BadInput


class RuleState(TypedDict):
    t: int
    cleared: int
    scalars: dict[str, list[float]]
    logs: dict[str, list[list[float]]]
    window: list[float]


class CompiledRule:
    def __init__(self, rule: type[Rule], program: Program, model: Model, has_traces: bool, key: int) -> None:
        compiled = Compiled(program)
        self._run, self._layers, self._logs = compiled.run, list(model.layers), compiled.log_places
        self._values = np.zeros((len(self._layers) if compiled.by_layer else 1, compiled.pitch))
        for node, place in compiled.places.items():
            if node.operation == "constant":
                self._values[:, place] = float(node.label)
        self.scalars = {name: self._values[:, compiled.places[x]] for name, (x, _) in program.scalars.items()}
        for name, column in self.scalars.items():
            column[:] = getattr(rule, name)
        self._traces = sum(1 << k for k, name in enumerate(program.state_names) if name in program.cleared)
        self._scalar_traces = [
            (x, getattr(rule, name)) for name, x in self.scalars.items() if name in program.cleared
        ]
        self._window = np.zeros(len(WINDOW) + 2 * len(self._layers))
        memory = (len(model.now.blocks), address(model.memory), model.stride)
        tables = (address(self._values), *self._values.shape, address(self._window))
        self._header = np.array([(*memory, *tables, has_traces, key)], RULE)
        self._address, self._t, self._cleared = address(self._header), 0, 0
        for name in self._logs.keys() & {*WINDOW, *_OTHER_COLUMNS}:
            raise BadInput(f"{rule.__name__} can't log '{name}': the telemetry has that column already")

    def step(self, blocks: int, delta: float, unfolded: bool) -> bool:
        """Whether all stayed finite. Cleared state is zeroed as it is read, which saves a pass."""
        self._t += 1
        cleared, self._cleared = self._cleared, 0
        return self._run(self._address, blocks, delta, self._t, cleared, unfolded)

    def clear_traces(self) -> None:
        self._cleared = self._traces
        for column, start in self._scalar_traces:
            column.fill(start)

    def telemetry(self) -> dict[str, float]:
        """Over the updates since the last call: the largest change to a weight, and means of the rest."""
        by_layer = [f"{norm}/{layer}" for layer in self._layers for norm in ("grad_norm", "update_norm")]
        sums = dict(zip((*WINDOW, *by_layer), self._window.tolist(), strict=True))
        updates, moves = sums.pop("updates") or math.nan, sums.pop("moves") or math.nan
        found = {name: value / updates for name, value in sums.items()}
        found["max_update"] = sums["max_update"] if updates > 0 else math.nan
        found["step_size"] = sums["step_size"] / moves
        for name, place in self._logs.items():
            total, count = self._values[:, place : place + 2].sum(axis=0).tolist()
            found[name] = total / (count or math.nan)
            self._values[:, place : place + 2] = 0
        self._window[:] = 0
        return found

    def state(self) -> RuleState:
        return {
            "t": self._t,
            "cleared": self._cleared,
            "scalars": {name: column.tolist() for name, column in self.scalars.items()},
            "logs": {name: self._values[:, place : place + 2].tolist() for name, place in self._logs.items()},
            "window": self._window.tolist(),
        }

    def restore(self, state: RuleState) -> None:
        self._t, self._cleared = state["t"], state["cleared"]
        self._window[: len(state["window"])] = state["window"]
        for name, values in state["scalars"].items():
            self.scalars[name][:] = values
        for name, sums in state["logs"].items():
            self._values[:, self._logs[name] : self._logs[name] + 2] = sums


_OTHER_COLUMNS = (
    *("step", "steps_per_second", "episodes", "mean_return", "unfinished_return", "unfinished_length"),
    *("td_error", "q_value", "weight_norm", "dormant_share", "explore_rate", "entropy", "clipped_mass"),
)
