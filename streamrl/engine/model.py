"""A torch network whose weights lie in the kernels' memory, and its gradient through autograd."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from streamrl.engine.fused.memory import buffer, round_up
from streamrl.engine.fused.passes import LAYER
from streamrl.engine.fused.update import BLOCK
from streamrl.engine.networks import Shape
from streamrl.errors import BadInput

_FIXED = "an agent's layers can't be replaced or frozen once it is made; build them so in `network=`"


@dataclass
class Slot:
    """One observation, flattened, and the network's outputs there."""

    obs: np.ndarray
    outputs: np.ndarray
    layers: np.ndarray = field(default_factory=lambda: np.zeros(0, LAYER))
    blocks: np.ndarray = field(default_factory=lambda: np.zeros(0, BLOCK))  # of an update from this slot


class Model:
    """`now` holds s and `next` holds s'. The objective leaves its gradient at the outputs in `gradient`."""

    now: Slot
    next: Slot
    gradient: np.ndarray

    def __init__(self, network: nn.Module, states: int) -> None:
        self.network = network
        self._one, self._unused = buffer(1), buffer(1)
        self._one[0] = 1
        self._spans: dict[str, slice] = {}
        end = 0
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                self._spans[name] = slice(end, end + parameter.numel())
                end = round_up(end + parameter.numel(), 32)
        # Off a multiple of 4 KB, or each weight's state would fall in its own set of the cache.
        self.stride = round_up(end, 1024) + 336
        self._memory = buffer((1 + states) * self.stride).reshape(1 + states, -1)
        self._homes = [
            (network.get_submodule(name.rpartition(".")[0])._parameters, name.rpartition(".")[2], span)
            for name, span in self._spans.items()
        ]
        self._addresses = [address(self._memory[0, span]) for span in self._spans.values()]
        self._children = [
            (module._modules, dict(module._modules)) for module in network.modules() if module._modules
        ]
        self.adopt()

    def adopt(self) -> None:
        """Moves into our memory any parameter that is not there, such as one whose `.data` was replaced."""
        if any(children != at_first for children, at_first in self._children):
            raise BadInput(_FIXED)
        for (owner, name, span), home in zip(self._homes, self._addresses, strict=True):
            parameter: Any = owner.get(name)
            if parameter is None or not parameter.requires_grad:
                raise BadInput(_FIXED)
            if parameter.data_ptr() != home:
                ours = torch.from_numpy(self._memory[0, span]).view(parameter.shape)
                parameter.data = ours.copy_(parameter.data)

    def forward(self, slot: Slot) -> None:
        raise NotImplementedError

    def backward(self) -> None:
        raise NotImplementedError

    def advance(self) -> None:
        """After an update, s' becomes s, with its outputs under the new weights."""
        self.now, self.next = self.next, self.now

    def state(self) -> dict[str, Any]:
        optimiser = {name: torch.tensor(self._memory[1:, span]) for name, span in self._spans.items()}
        return {"network": self.weights(), "optimiser": optimiser, "obs": torch.tensor(self.now.obs)}

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for name, span in self._spans.items():
            self._memory[1:, span] = state["optimiser"][name].numpy()
        self.now.obs[:] = state["obs"].numpy()
        self.forward(self.now)

    def _stored_block(self, weights: int, gradient: int, size: int, completes: int = -1) -> tuple[int, ...]:
        return weights, 1, size, address(self._one), gradient, gradient, address(self._unused), completes


class AutogradModel(Model):
    def __init__(
        self, network: nn.Module, states: int, shape: Shape, head: tuple[int, int], seed: int
    ) -> None:
        super().__init__(network, states)
        self._shape, self._seed, self._updates = shape, seed, 0
        self._gradients = [torch.from_numpy(buffer(span.stop - span.start)) for span in self._spans.values()]
        rows = zip(self._addresses, self._gradients, strict=True)
        blocks = np.array([self._stored_block(at, g.data_ptr(), len(g)) for at, g in rows], BLOCK)
        size, outputs = int(np.prod(shape)), head[0] * head[1]
        self.now, self.next = (
            Slot(buffer(size), buffer(outputs).reshape(head), blocks=blocks) for _ in range(2)
        )
        self.gradient = buffer(outputs).reshape(head)

    def forward(self, slot: Slot) -> None:
        # Dropout and the like draw by the count of updates, so a resumed run and the caller are undisturbed.
        before = torch.default_generator.get_state()
        torch.default_generator.manual_seed(self._seed + 2 * self._updates + (slot is self.now))
        with torch.set_grad_enabled(slot is self.now):
            outputs = self.network(torch.tensor(slot.obs).view(1, *self._shape))
        torch.default_generator.set_state(before)
        if slot is self.now:
            self._graph = outputs
        slot.outputs[:] = outputs.detach().numpy().reshape(slot.outputs.shape)

    def backward(self) -> None:
        parameters: Any = [owner[name] for owner, name, _ in self._homes]
        at_outputs = torch.from_numpy(self.gradient).view(1, -1)
        found = torch.autograd.grad(self._graph, parameters, at_outputs, materialize_grads=True)
        for stored, gradient in zip(self._gradients, found, strict=True):
            stored.copy_(gradient.to_dense().reshape(-1))

    def advance(self) -> None:
        super().advance()
        self._updates += 1
        self.forward(self.now)

    def state(self) -> dict[str, Any]:
        return super().state() | {"updates": self._updates}

    def restore(self, state: dict[str, Any]) -> None:
        self._updates = state["updates"]
        super().restore(state)
        for name, kept in self.network.named_buffers():  # that forward pass moved any running statistics
            kept.data.copy_(state["network"].get(name, kept))


def address(array: np.ndarray) -> int:
    return array.ctypes.data
