"""Any torch module, with its gradient through autograd. It is the twin of `fused/model.py`."""

import math
from contextlib import AbstractContextManager
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine import snapshot
from streamrl.engine.diagnostics import dormant_share
from streamrl.engine.fused.memory import address, buffer
from streamrl.engine.model import Activations, Model, Shape
from streamrl.engine.norms import evaluation_copy


class AutogradModel(Model):
    keeps_outputs = False

    def __init__(
        self,
        module: nn.Module,
        states: int,
        observations: list[np.ndarray],
        shape: Shape,
        outputs: int,
        seed: int,
    ) -> None:
        super().__init__(module, states, outputs)
        self.differentiates_next = False
        self._shape, self._seed, self._updates = shape, seed, 0
        self._graphs: dict[Activations, Tensor] = {}
        self._gradients = [[buffer(span.stop - span.start) for span in self.spans.values()] for _ in range(2)]
        rows = [
            (p, self._stored_block(p.data_ptr(), p.numel(), *map(address, gradients)), 0)
            for p, *gradients in zip(self.parameters(), *self._gradients, strict=True)
        ]
        self.now, self.next = (Activations(obs, buffer(outputs)) for obs in observations)
        for at in (self.now, self.next):
            self._set_blocks(at, rows)

    def forward(self, at: Activations) -> None:
        # Dropout and the like draw by the count of updates, so a resumed run and the caller are undisturbed.
        before, is_now = torch.default_generator.get_state(), at is self.now
        torch.default_generator.manual_seed(self._seed + 2 * self._updates + is_now)
        with torch.set_grad_enabled(self.module.training and (is_now or self.differentiates_next)):
            self._graphs[at] = outputs = self.module(torch.tensor(at.obs).view(1, *self._shape))
        torch.default_generator.set_state(before)
        at.outputs[:] = outputs.detach().numpy().ravel()

    def backward(self, at: Activations) -> None:
        slopes, parameters = self.slopes if at is self.now else self.next_slopes, self.parameters()
        for parameter in parameters:
            parameter.grad = None
        self._graphs.pop(at).backward(torch.tensor(slopes).view(1, -1), inputs=parameters)
        for stored, parameter in zip(self._gradients[at is self.next], parameters, strict=True):
            stored[:] = 0 if parameter.grad is None else parameter.grad.to_dense().numpy().ravel()
        slopes[:] = 0
        self._updates += at is self.now

    def dormant_share(self, recent: np.ndarray) -> float:
        if not len(recent):
            return math.nan
        with torch.random.fork_rng(devices=[]), self.undone():
            module = evaluation_copy(self.module)
            return dormant_share(lambda: module(torch.tensor(recent)))

    def undone(self) -> AbstractContextManager[None]:
        return snapshot.undone(list(self.module.modules()), list(self.module.parameters()))

    def state(self) -> dict[str, object]:
        attributes = snapshot.save(list(self.module.modules()), list(self.module.parameters()))
        return {"updates": self._updates, "attributes": attributes}

    def restore(self, state: dict[str, object]) -> None:
        self._updates = cast(int, state["updates"])
        if "attributes" in state:
            saved = cast(bytes, state["attributes"])
            snapshot.restore(list(self.module.modules()), list(self.module.parameters()), saved)
