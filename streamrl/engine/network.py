"""A torch module with an update rule, at s and s' of a stream: all that an objective sees of the engine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine import own_optimizer, snapshot
from streamrl.engine.autograd import AutogradModel
from streamrl.engine.compiled_rule import CompiledRule, RuleState
from streamrl.engine.fused.model import FusedModel
from streamrl.engine.fused.reading import read_layers
from streamrl.engine.model import Model, Shape
from streamrl.engine.norms import evaluation_copy, norm_of
from streamrl.engine.rule import Rule
from streamrl.engine.torch_step import TorchState, TorchStep
from streamrl.engine.tracing import trace, uses_next_gradient
from streamrl.errors import BadInput


class OptimizerState(TypedDict):
    kind: str
    weights: dict[str, Tensor]  # for each parameter, a row for each kind of state
    rule: RuleState
    torch: TorchState | None


class NetworkState(TypedDict):
    network: dict[str, Tensor]
    optimizer: OptimizerState
    model: dict[str, object]


class Network:
    """Each step: read `outputs()`, set `slopes` at them, go `backward()`, and `update(δ)`. Then s' becomes s.

    `observations` are the two buffers that hold s and s' in turn. `has_traces` says that the rule multiplies
    its direction by δ. With `optimizer`, the rule at a step size of 1 gives that optimiser its gradient.
    """

    def __init__(
        self,
        module: nn.Module,
        rule: type[Rule],
        values: Mapping[str, object],
        observations: list[np.ndarray],
        shape: Shape,
        outputs: int,
        *,
        seed: int,
        has_traces: bool,
        optimizer: own_optimizer.Settings | None = None,
        may_fuse: bool = True,
    ) -> None:
        program = trace(rule, {**values, "lr": 1.0} if optimizer else values, has_traces)
        if optimizer:
            program = replace(
                program, change=program.change.graph.lift(0), states=(*program.states, -program.change)
            )
        self.module, self.wants_next_gradient = module, uses_next_gradient(program)
        self._shape, self._outputs, self._seed, self._may_fuse = shape, outputs, seed, may_fuse
        self._kind = f"{rule.__name__}({', '.join((*program.state_names, *program.scalars))})"
        self._model = self._make_model(module, len(program.states), observations)
        self.slopes, self.next_slopes = self._model.slopes, self._model.next_slopes
        self.undone = self._model.undone
        self._rule = CompiledRule(rule, program, self._model, has_traces, seed)
        self.scalars, self.clear_traces = self._rule.scalars, self._rule.clear_traces
        self._torch = TorchStep(self._model, optimizer) if optimizer else None
        self._stale, self._unfolded = True, False

    @property
    def fused(self) -> bool:
        return isinstance(self._model, FusedModel)

    def outputs(self) -> np.ndarray:
        """At s."""
        model = self._model
        if self._stale:
            model.forward(model.now)
            self._stale = False
        return model.now.outputs

    def next_outputs(self) -> np.ndarray:
        """At s', under the same weights."""
        model, self._unfolded = self._model, True
        model.forward(model.next)
        return model.next.outputs

    def backward(self) -> None:
        """The rule's `g` is the gradient of slopes · outputs at s."""
        self._model.backward(self._model.now)

    def backward_and_next_outputs(self) -> np.ndarray:
        """Both, in less time, for slopes that don't depend on s'."""
        model, self._unfolded = self._model, True
        model.backward_and_forward()
        return model.next.outputs

    def backward_from_next(self) -> None:
        """The rule's `next_g` is the gradient of next_slopes · outputs at s'."""
        self._model.backward(self._model.next)

    def update(self, delta: float) -> bool:
        """Whether all stayed finite."""
        model = self._model
        finite = self._rule.step(model.now.blocks_address, delta, self._unfolded)
        model.now, model.next = model.next, model.now
        self._stale, self._unfolded = not model.keeps_outputs, False
        if self._torch:
            self._torch.step()
            self._stale = True
        return finite

    def refresh(self, weights_too: bool = False) -> None:
        """Call it when s has been replaced, or someone else may have changed the weights."""
        if weights_too:
            self._model.adopt()
        self._stale = True

    def frozen(self, obs: np.ndarray) -> Callable[[], np.ndarray]:
        """The outputs at `obs` of a copy in evaluation mode, which leaves training alone."""
        with self._evaluating():
            module = evaluation_copy(self.module)
        model = self._make_model(module, 0, [obs, obs])

        def outputs() -> np.ndarray:
            model.forward(model.now)
            return model.now.outputs

        return outputs

    def telemetry(self, recent: np.ndarray) -> dict[str, float]:
        """Of the updates since the last call. Autograd finds dormant units at `recent` observations."""
        found = self._rule.telemetry() | (self._torch.telemetry() if self._torch else {})
        sizes = {
            "weight_norm": norm_of(self._model.parameters()),
            "dormant_share": self._model.dormant_share(recent),
        }
        return found | sizes

    def state(self) -> NetworkState:
        model = self._model
        return {
            "network": {name: tensor.clone() for name, tensor in self.module.state_dict().items()},
            "optimizer": {
                "kind": self._kind,
                "weights": {name: torch.tensor(model.memory[1:, span]) for name, span in model.spans.items()},
                "rule": self._rule.state(),
                "torch": self._torch.state() if self._torch else None,
            },
            "model": model.state(),
        }

    def restore(self, state: NetworkState) -> None:
        self.module.load_state_dict(state["network"])
        self._model.restore(state["model"])
        self._restore_rule(state["optimizer"])
        if self._torch and (saved := state["optimizer"]["torch"]):
            self._torch.restore(saved)
        self.refresh(weights_too=True)

    def final(self, code: str) -> tuple[dict[str, Tensor], OptimizerState, dict[str, bytes]]:
        """The arguments of `start_from`. `code` names that which made the module."""
        with self._evaluating():
            state = self.state()
        attributes = {"arrays": snapshot.arrays_of(self.module)}
        if isinstance(whole := state["model"].get("attributes"), bytes):
            attributes[code] = whole
        return state["network"], state["optimizer"], attributes

    def start_from(
        self,
        weights: Mapping[str, Tensor],
        optimizer: OptimizerState | None,
        attributes: Mapping[str, bytes],
        code: str,
    ) -> None:
        """Takes over the weights, and the optimiser's state if it is of the same kind, less its traces."""
        load_weights(self.module, weights)
        if code in attributes:
            snapshot.restore(list(self.module.modules()), list(self.module.parameters()), attributes[code])
        elif "arrays" in attributes:
            snapshot.load_arrays(self.module, attributes["arrays"])
        if optimizer and optimizer["kind"] == self._kind and bool(optimizer["torch"]) == bool(self._torch):
            self._restore_rule(optimizer)
            self._rule.clear_traces()
            self._rule.telemetry()
            if self._torch and (saved := optimizer["torch"]):
                own_optimizer.start_from(self._torch.optimizer, saved["optimizer"])
        self.refresh(weights_too=True)

    def _restore_rule(self, state: OptimizerState) -> None:
        for name, span in self._model.spans.items():
            self._model.memory[1:, span] = state["weights"][name].numpy()
        self._rule.restore(state["rule"])

    def _evaluating(self) -> AbstractContextManager[None]:
        return own_optimizer.evaluating(self._torch.optimizer) if self._torch else nullcontext()

    def _make_model(self, module: nn.Module, states: int, observations: list[np.ndarray]) -> Model:
        if self._may_fuse and (layers := read_layers(module, self._shape)):
            return FusedModel(module, states, observations, layers, self.wants_next_gradient)
        self._may_fuse = False
        model = AutogradModel(module, states, observations, self._shape, self._outputs, self._seed)
        model.differentiates_next = self.wants_next_gradient
        return model


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInput(
            f"those weights don't fit this trial's network: {' '.join(str(error).split())}"
        ) from None
