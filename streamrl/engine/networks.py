"""The networks of Elsayed et al. (2024), "Streaming Deep Reinforcement Learning Finally Works"."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from streamrl import user_code
from streamrl.agents.streaming_settings import StreamC51Settings
from streamrl.errors import BadInput
from streamrl.settings.fields import fields_of

Shape = tuple[int, ...]

# Filters, kernel and stride of each convolution, by the size of the image.
CONVOLUTIONS: dict[Shape, tuple[tuple[int, int, int], ...]] = {
    (10, 10): ((16, 3, 1),),
    (84, 84): ((32, 8, 5), (64, 4, 3), (64, 3, 2)),
}


def make_network(settings: Any, family: str, shape: Shape, head: tuple[int, int], seed: int) -> nn.Module:
    """`head` is the number of actions, and of outputs for each."""
    outputs = math.prod(head)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if settings.network != "default":
            return _own_network(settings.network, shape, outputs)
        hidden = matched_width(family, shape, head) if settings.hidden == "match" else settings.hidden
        network = nn.Sequential(*_layers(shape, hidden, outputs))
    rng = np.random.default_rng(seed)
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            _sparse_init(layer, settings.sparsity, rng)
    return network


def matched_width(family: str, shape: Shape, head: tuple[int, int]) -> int:
    """The width at which this network has the nearest number of weights to C51's default one."""
    c51 = fields_of(StreamC51Settings)
    features = math.prod(_convolved(shape)[-1])

    def dense_weights(hidden: Any, outputs: int) -> Any:
        second = (hidden + 1) * hidden if len(shape) == 1 else 0
        return (features + 1) * hidden + second + (hidden + 1) * outputs

    wanted = dense_weights(c51["hidden"].default_for(family), head[0] * c51["atoms"].default_for(family))
    widths = np.arange(2, 2**16)
    return int(widths[np.abs(dense_weights(widths, math.prod(head)) - wanted).argmin()])


def _convolved(shape: Shape) -> list[Shape]:
    """The shape of the observation, and after each convolution."""
    if len(shape) != 1 and shape[1:] not in CONVOLUTIONS:
        raise BadInput(
            f"there is no default network for observations of shape {shape}. They must be a vector, "
            "(channels, 10, 10) or (channels, 84, 84); for others, give network=FILE.py:name"
        )
    shapes = [shape]
    for filters, kernel, stride in CONVOLUTIONS.get(shape[1:], ()):
        side = (shapes[-1][-1] - kernel) // stride + 1
        shapes.append((filters, side, side))
    return shapes


def _layers(shape: Shape, hidden: int, outputs: int) -> list[nn.Module]:
    def activated(layer: nn.Module, output: Shape) -> list[nn.Module]:
        return [layer, nn.LayerNorm(list(output), elementwise_affine=False), nn.LeakyReLU(0.01)]

    shapes, layers = _convolved(shape), []
    for k, (filters, kernel, stride) in enumerate(CONVOLUTIONS.get(shape[1:], ())):
        layers += activated(nn.Conv2d(shapes[k][0], filters, kernel, stride), shapes[k + 1])
    if layers:
        layers.append(nn.Flatten(-3))
    layers += activated(nn.Linear(math.prod(shapes[-1]), hidden), (hidden,))
    if len(shape) == 1:
        layers += activated(nn.Linear(hidden, hidden), (hidden,))
    return [*layers, nn.Linear(hidden, outputs)]


def _sparse_init(layer: Any, sparsity: float, rng: np.random.Generator) -> None:
    """Uniform in ±1/√fan_in, with a share of each unit's inputs zeroed, though never all of them."""
    weight = layer.weight.detach().numpy().reshape(len(layer.weight), -1)
    fan_in = weight.shape[1]
    kept = np.arange(fan_in) >= min(math.ceil(sparsity * fan_in), fan_in - 1)
    mask = rng.permuted(np.broadcast_to(kept, weight.shape), axis=1)
    weight[:] = np.where(mask, rng.uniform(-1, 1, weight.shape) / math.sqrt(fan_in), 0)
    nn.init.zeros_(layer.bias)


def _own_network(source: Any, shape: Shape, outputs: int) -> nn.Module:
    make = user_code.load(source) if isinstance(source, str) else source
    name = getattr(make, "__name__", "network")
    if isinstance(make, nn.Module):
        raise BadInput("network must be a function of (observation_shape, outputs) that gives the module")
    network = make(shape, outputs)
    if not isinstance(network, nn.Module):
        raise BadInput(f"{name} must give a torch.nn.Module, not {type(network).__name__}")
    try:
        with torch.no_grad():
            given = tuple(network.eval()(torch.zeros(1, *shape)).shape)
    except RuntimeError as error:
        raise BadInput(f"{name} fails on a float32 batch of shape {(1, *shape)}: {error}") from error
    if given != (1, outputs):
        raise BadInput(f"{name} must give {outputs} outputs for each observation; it gave shape {given}")
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise BadInput(f"{name} has no parameters to train")
    return network.train()
