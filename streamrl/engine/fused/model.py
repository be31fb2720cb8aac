"""The fast path: lays a network's layers out for the kernels."""

import math
from typing import Any

import numpy as np
from torch import nn

from streamrl.engine.diagnostics import DORMANT_BELOW
from streamrl.engine.fused import passes
from streamrl.engine.fused.activations import LEAKY
from streamrl.engine.fused.memory import GROUP, address, buffer, round_up
from streamrl.engine.fused.reading import Layer, has_gradient_hooks, hook_tables
from streamrl.engine.model import FIXED, Activations, Model
from streamrl.errors import BadInput
from streamrl.jit import kernel, subroutine


class FusedModel(Model):
    keeps_outputs = True

    def __init__(
        self, module: nn.Module, states: int, observations: list[np.ndarray], layers: list[Layer], both: bool
    ) -> None:
        """With `both`, the gradient at s' is wanted as well as that at s."""
        super().__init__(module, states, math.prod(layers[-1].output_shape))
        self._layers, self._count, self._hooks = layers, len(layers), hook_tables(module)
        self._buffers: list[np.ndarray] = []  # the tables hold only their addresses
        self._activity = [buffer(math.prod(layer.output_shape)) for layer in layers[:-1]]
        shared = np.zeros(len(layers), passes.LAYER)
        for row, layer in zip(shared, layers, strict=True):
            self._describe(row, layer)
        self._add_gradients(shared)
        shared["activity"][:-1], shared["seed"][-1] = list(map(address, self._activity)), address(self.slopes)
        tables = [self._keep(shared.copy()) for _ in observations]
        self.now, self.next = map(self._activations, tables, observations, strict=True)
        self._twins: dict[Activations, np.ndarray] = {}
        for at, table in zip((self.now, self.next), tables, strict=True):
            self._twins[at] = self._twin(table) if both else table
        self._tables = dict(zip((self.now, self.next), tables, strict=True))
        for at, after in ((self.now, self.next), (self.next, self.now)):
            self._set_blocks(at, self._blocks(self._tables[at], self._tables[after], self._twins[after]))

        dense = [k for k in range(1, len(layers)) if isinstance(layers[k].module, nn.Linear)]
        self._widest = max(dense, key=lambda k: layers[k].module.weight.numel(), default=0)
        self._forward, self._backward = kernel(passes.forward, 0, 0), kernel(passes.backward, 0, 0)
        self._both = kernel(passes.backward_and_forward, 0, 0, 0, 0)
        self._scales = {
            at: (table["inverse_std"], self._twins[at]["inverse_std"], address(self._twins[at]))
            for at, table in self._tables.items()
        }

    def forward(self, at: Activations) -> None:
        self._forward(at.layers_address, self._count)

    def backward(self, at: Activations) -> None:
        if at is self.now:
            self._backward(at.layers_address, self._count)
        else:
            scales, twin_scales, twin = self._scales[at]
            twin_scales[:] = scales
            self._backward(twin, self._count)

    def backward_and_forward(self) -> None:
        if self._widest:
            self._both(self.now.layers_address, self.next.layers_address, self._count, self._widest)
        else:
            super().backward_and_forward()

    def adopt(self) -> None:
        if any(self._hooks) or any(map(has_gradient_hooks, self.parameters())):
            raise BadInput(FIXED)
        super().adopt()

    def dormant_share(self, recent: np.ndarray) -> float:
        dormant, units, is_measured = 0, 0, any(sums.any() for sums in self._activity)
        for sums, layer in zip(self._activity, self._layers, strict=False):
            if layer.activation:
                by_unit = sums.reshape(layer.output_shape[0], -1).sum(axis=1)
                dormant += int(np.count_nonzero(by_unit <= DORMANT_BELOW * by_unit.sum() / len(by_unit)))
                units += len(by_unit)
            sums[:] = 0
        return dormant / units if units and is_measured else math.nan

    def state(self) -> dict[str, object]:
        return {"activity": [sums.tolist() for sums in self._activity]}

    def restore(self, state: dict[str, Any]) -> None:
        for sums, saved in zip(self._activity, state.get("activity", ()), strict=False):
            sums[:] = saved

    def _keep(self, array: np.ndarray) -> np.ndarray:
        self._buffers.append(array)
        return array

    def _new(self, size: int) -> int:
        return address(self._keep(buffer(int(size))))

    def _describe(self, row: Any, layer: Layer) -> None:
        module, norm, rows = layer.module, layer.norm, layer.output_shape[0]
        columns, positions = module.weight.numel() // rows, math.prod(layer.output_shape[1:])
        row["rows"], row["columns"], row["positions"] = rows, columns, positions
        row["complete"], row["retreat"] = subroutine(passes.complete), subroutine(passes.retreat)
        row["activation"], row["slope"] = layer.activation or (LEAKY, 1.0)
        row["weight"] = module.weight.data_ptr()
        row["bias"] = self._new(rows) if module.bias is None else module.bias.data_ptr()
        if norm:
            row["normalises"], row["norm_eps"] = True, norm.eps
        if norm and norm.weight is not None:
            row["gain"] = norm.weight.data_ptr()
            row["shift"] = self._new(rows * positions) if norm.bias is None else norm.bias.data_ptr()
        if isinstance(module, nn.Conv2d):
            size, stride, margin = module.kernel_size[0], module.stride[0], layer.padding
            channels, height, width = layer.input_shape
            padded = (channels, height + 2 * margin, width + 2 * margin)
            index = np.arange(math.prod(padded), dtype=np.int64).reshape(padded)
            _, down, across = layer.output_shape
            # Where each patch starts, and from there each run of `size` neighbouring inputs.
            row["corners"] = address(self._keep(index[0, ::stride, ::stride][:down, :across].flatten()))
            row["offsets"] = address(self._keep(index[:, :size, 0].flatten()))
            row["kernel"], row["pitch"], row["padded_inputs"] = size, round_up(columns, 16), index.size
            row["patch_gradients"] = self._new(positions * columns)
            if margin:
                row["lines"], row["width"] = channels * height, width
                row["line_starts"] = address(self._keep(index[:, margin:-margin, margin].flatten()))
                row["padded"], row["padded_gradient"] = self._new(index.size), self._new(index.size)

    def _add_gradients(self, table: np.ndarray) -> None:
        for row in table:
            size = row["rows"] * row["positions"]
            row["gradient"] = self._new(size)
            if row["gain"]:
                row["gain_gradient"], row["shift_gradient"] = self._new(size), self._new(size)
            if row["kernel"]:
                row["weight_gradient"] = self._new(row["rows"] * row["columns"])
            row["bias_gradient"] = self._new(row["rows"]) if row["kernel"] else row["gradient"]
        table["input_gradient"][1:] = table["gradient"][:-1]

    def _activations(self, table: np.ndarray, obs: np.ndarray) -> Activations:
        values = obs
        for row in table:
            row["input"] = address(values)
            values = self._keep(buffer(int(row["rows"] * row["positions"])))
            row["output"], row["normalised"] = address(values), self._new(len(values))
            row["slopes"] = self._new(len(values))
            row["patches"] = self._new(round_up(row["positions"], GROUP) * row["pitch"])
        return Activations(obs, values, layers_address=address(table))

    def _twin(self, table: np.ndarray) -> np.ndarray:
        """The same activations, with gradients of their own."""
        twin = table.copy()
        self._add_gradients(twin)
        twin["activity"], twin["seed"][-1] = 0, address(self.next_slopes)
        twin["kept_input"] = [0 if row["kernel"] else self._new(row["columns"]) for row in twin]
        return twin

    def _blocks(self, now: np.ndarray, following: np.ndarray, twin: np.ndarray) -> list[Any]:
        blocks: list[Any] = []
        for k, (layer, row, after, second) in enumerate(zip(self._layers, now, following, twin, strict=True)):
            norm, size = layer.norm, row["rows"] * row["columns"]
            small = {"gain": norm and norm.weight, "shift": norm and norm.bias, "bias": layer.module.bias}
            for name, parameter in small.items():
                if isinstance(parameter, nn.Parameter):
                    gradients = row[f"{name}_gradient"], second[f"{name}_gradient"]
                    blocks.append(
                        (parameter, self._stored_block(row[name], parameter.numel(), *gradients), 0)
                    )
            if row["kernel"]:
                block = self._stored_block(
                    row["weight"], size, row["weight_gradient"], second["weight_gradient"]
                )
            else:
                products = row["gradient"], row["input"], second["gradient"], second["kept_input"]
                block = (
                    row["weight"],
                    row["rows"],
                    row["columns"],
                    *products,
                    after["input"],
                    after["normalised"],
                )
            blocks.append((layer.module.weight, block, address(following[k:])))
        return blocks
