"""A torch module whose weights lie in the kernels' memory, with a rule's state beside them."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from streamrl.engine.fused.memory import address, buffer, round_up
from streamrl.engine.fused.update import BLOCK
from streamrl.engine.norms import layers_of
from streamrl.errors import BadInput

type Shape = tuple[int, ...]

FIXED = "an agent's layers can't be replaced, frozen or hooked once it is made; build them so in `network=`"


@dataclass(eq=False)
class Activations:
    """One observation, flattened, and the network's outputs there."""

    obs: np.ndarray
    outputs: np.ndarray
    blocks: np.ndarray = field(default_factory=lambda: np.zeros(0, BLOCK))  # of an update from here
    blocks_address: int = 0
    layers_address: int = 0


class Model(ABC):
    """`now` is at s and `next` at s'. A backward pass starts from `slopes`, and leaves them at zero."""

    now: Activations
    next: Activations
    keeps_outputs: bool  # whether an update leaves the outputs at s' under the new weights

    def __init__(self, module: nn.Module, states: int, outputs: int) -> None:
        self.module = module
        self.slopes, self.next_slopes = buffer(outputs), buffer(outputs)
        self._one, self._unused = buffer(1), buffer(1)
        self._one[0] = 1
        self.layers = layers_of({"": module})
        self._layer_of = {id(p): k for k, layer in enumerate(self.layers.values()) for p in layer}
        self.spans: dict[str, slice] = {}
        end = 0
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                if parameter.dtype != torch.float32 or not parameter.is_cpu:
                    raise BadInput(
                        f"a streaming agent's weights must be float32 on the CPU, and {name} isn't"
                    )
                self.spans[name] = slice(end, end + parameter.numel())
                end = round_up(end + parameter.numel(), 32)
        # Off a multiple of 4 KB, or each weight's state would fall in its own set of the cache.
        self.stride = round_up(end, 1024) + 336
        self.memory = buffer((1 + states) * self.stride).reshape(1 + states, -1)
        self._homes = [
            (
                module.get_submodule(name.rpartition(".")[0]),
                name.rpartition(".")[2],
                span,
                address(self.memory[0, span]),
            )
            for name, span in self.spans.items()
        ]
        self._children = [
            (part, children) for part in module.modules() if (children := list(part.children()))
        ]
        Model.adopt(self)

    def parameters(self) -> list[nn.Parameter]:
        return [getattr(owner, name) for owner, name, _, _ in self._homes]

    def adopt(self) -> None:
        """Moves into our memory any parameter that is not there, such as one whose `.data` was replaced."""
        if any(list(part.children()) != children for part, children in self._children):
            raise BadInput(FIXED)
        for owner, name, span, home in self._homes:
            parameter = getattr(owner, name, None)
            if parameter is None or not parameter.requires_grad:
                raise BadInput(FIXED)
            if parameter.data_ptr() != home:
                ours = torch.from_numpy(self.memory[0, span]).view(parameter.shape)
                parameter.data = ours.copy_(parameter.data)

    @abstractmethod
    def forward(self, at: Activations) -> None: ...

    @abstractmethod
    def backward(self, at: Activations) -> None: ...

    def backward_and_forward(self) -> None:
        """Backward at s, and forward at s'."""
        self.forward(self.next)
        self.backward(self.now)

    @abstractmethod
    def dormant_share(self, recent: np.ndarray) -> float:
        """At the observations since the last call, or else at `recent`."""

    def undone(self) -> AbstractContextManager[None]:
        """Around any use of a copy of the module, which shares its globals and its hooks' closures."""
        return nullcontext()

    @abstractmethod
    def state(self) -> dict[str, object]:
        """All that it holds but weights and the rule's state."""

    @abstractmethod
    def restore(self, state: dict[str, object]) -> None: ...

    def _stored_block(self, weights: int, size: int, gradient: int, next_gradient: int) -> tuple[int, ...]:
        """A BLOCK's fields, up to `layer`, for a gradient that is stored whole."""
        one = address(self._one)
        return weights, 1, size, one, gradient, one, next_gradient, gradient, address(self._unused)

    def _set_blocks(self, at: Activations, rows: list[tuple[nn.Parameter, tuple[int, ...], int]]) -> None:
        """Each has its parameter, its fields up to `layer`, and the LAYER that it completes."""
        at.blocks = np.array([(*block, self._layer_of[id(p)], 0, last) for p, block, last in rows], BLOCK)
        at.blocks["ends_layer"] = np.diff(at.blocks["layer"], append=-1) != 0
        at.blocks_address = address(at.blocks)
