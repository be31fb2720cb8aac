"""The fast path: reads a network's layers, and lays them out for the kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from streamrl.engine.fused import passes
from streamrl.engine.fused.memory import GROUP, buffer, round_up
from streamrl.engine.fused.products import LARGEST_KERNEL
from streamrl.engine.fused.update import BLOCK
from streamrl.engine.model import Model, Slot, address
from streamrl.engine.networks import Shape
from streamrl.jit import kernel


@dataclass
class Layer:
    module: Any
    input_shape: Shape
    output_shape: Shape
    norm_eps: float | None = None
    slope: float = 1.0


def read_layers(network: nn.Module, shape: Shape) -> list[Layer] | None:
    """None for a network that the kernels can't run exactly as torch would."""
    parameters = list(network.named_parameters(remove_duplicate=False))
    if len({id(p) for _, p in parameters if p.requires_grad}) != len(parameters):
        return None
    if any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in network.modules()):
        return None
    layers: list[Layer] = []
    for module in _in_order(network):
        kind, last = type(module), layers[-1] if layers else None
        if kind is nn.Flatten and module.start_dim in (1, -len(shape)) and module.end_dim == -1:
            shape = (math.prod(shape),)
        elif kind is nn.Linear and len(shape) == 1 and module.bias is not None:
            layers.append(Layer(module, shape, shape := (module.out_features,)))
        elif kind is nn.Conv2d and len(shape) == 3 and _is_plain(module):
            sides = [(side - module.kernel_size[0]) // module.stride[0] + 1 for side in shape[1:]]
            layers.append(Layer(module, shape, shape := (module.out_channels, *sides)))
        elif last is None or last.slope != 1:
            return None
        elif kind is nn.LayerNorm and module.normalized_shape == shape and last.norm_eps is None:
            last.norm_eps = module.eps
        elif kind in (nn.LeakyReLU, nn.ReLU):
            last.slope = getattr(module, "negative_slope", 0.0)
        else:
            return None
    return layers if len(parameters) == 2 * len(layers) else None


def _in_order(module: nn.Module) -> Iterator[Any]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _in_order(child)
    else:
        yield module


def _is_plain(conv: Any) -> bool:
    square = (
        len(set(conv.kernel_size)) == len(set(conv.stride)) == 1 and conv.kernel_size[0] <= LARGEST_KERNEL
    )
    return (
        square and conv.bias is not None and (conv.padding, conv.dilation, conv.groups) == ((0, 0), (1, 1), 1)
    )


class FusedModel(Model):
    def __init__(self, network: nn.Module, states: int, layers: list[Layer], head: tuple[int, int]) -> None:
        super().__init__(network, states)
        self._buffers: list[np.ndarray] = []  # the tables hold only their addresses
        gradients = [self._keep(buffer(math.prod(layer.output_shape))) for layer in layers]
        shared = np.zeros(len(layers), passes.LAYER)
        for k, layer in enumerate(layers):
            self._describe(shared[k], layer)
            shared[k]["gradient"] = address(gradients[k])
        shared["input_gradient"][1:] = shared["gradient"][:-1]
        self.gradient = gradients[-1].reshape(head)
        self.now, self.next = (self._slot(shared.copy(), head) for _ in range(2))
        self.now.blocks = self._blocks(self.now.layers, self.next.layers)
        self.next.blocks = self._blocks(self.next.layers, self.now.layers)
        self._forward, self._backward = kernel(passes.forward, shared), kernel(passes.backward, shared)

    def forward(self, slot: Slot) -> None:
        self._forward(slot.layers)

    def backward(self) -> None:
        self._backward(self.now.layers)

    def _keep(self, array: np.ndarray) -> np.ndarray:
        self._buffers.append(array)
        return array

    def _new(self, size: int) -> int:
        return address(self._keep(buffer(size)))

    def _describe(self, row: Any, layer: Layer) -> None:
        weight, rows = layer.module.weight, layer.output_shape[0]
        columns, positions = weight.numel() // rows, math.prod(layer.output_shape[1:])
        row["rows"], row["columns"], row["positions"] = rows, columns, positions
        row["inputs"], row["slope"] = math.prod(layer.input_shape), layer.slope
        row["normalises"], row["norm_eps"] = layer.norm_eps is not None, layer.norm_eps or 0
        row["weight"], row["bias"] = weight.data_ptr(), layer.module.bias.data_ptr()
        if isinstance(layer.module, nn.Conv2d):
            size, stride = layer.module.kernel_size[0], layer.module.stride[0]
            index = np.arange(row["inputs"], dtype=np.int64).reshape(layer.input_shape)
            _, height, width = layer.output_shape
            # Where each patch starts, and from there each run of `size` neighbouring inputs.
            row["corners"] = address(self._keep(index[0, ::stride, ::stride][:height, :width].flatten()))
            row["offsets"] = address(self._keep(index[:, :size, 0].flatten()))
            row["kernel"], row["pitch"] = size, round_up(columns, 16)
            row["weight_gradient"], row["bias_gradient"] = self._new(rows * columns), self._new(rows)
            row["patch_gradients"] = self._new(positions * columns)

    def _slot(self, layers: np.ndarray, head: tuple[int, int]) -> Slot:
        obs = activations = buffer(int(layers[0]["inputs"]))
        for row in layers:
            row["input"] = address(activations)
            activations = self._keep(buffer(int(row["rows"] * row["positions"])))
            row["output"], row["normalised"] = address(activations), self._new(len(activations))
            row["patches"] = self._new(int(round_up(row["positions"], GROUP) * row["pitch"]))
        return Slot(obs, activations.reshape(head), layers)

    def _blocks(self, now: np.ndarray, following: np.ndarray) -> np.ndarray:
        blocks: list[tuple[int, ...]] = []
        for k, (row, after) in enumerate(zip(now, following, strict=True)):
            rows, columns = row["rows"], row["columns"]
            if row["kernel"]:
                blocks.append(self._stored_block(row["bias"], row["bias_gradient"], rows))
                blocks.append(self._stored_block(row["weight"], row["weight_gradient"], rows * columns, k))
            else:
                blocks.append(self._stored_block(row["bias"], row["gradient"], rows))
                products = row["gradient"], row["input"], after["input"], after["normalised"]
                blocks.append((row["weight"], rows, columns, *products, k))
        return np.array(blocks, BLOCK)
