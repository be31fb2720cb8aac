"""The networks of Elsayed et al. (2024), "Streaming Deep Reinforcement Learning Finally Works"."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from streamrl import user_code
from streamrl.agents.objective import NetworkSettings
from streamrl.agents.stream_c51 import Categorical
from streamrl.engine.activations import ACTIVATIONS
from streamrl.engine.model import Shape
from streamrl.errors import BadInput
from streamrl.settings.fields import fields_of

# Filters, kernel and stride of each convolution. Larger images take as many of Atari's as fit.
_MINATAR, _ATARI = ((16, 3, 1),), ((32, 8, 5), (64, 4, 3), (64, 3, 2))
_LARGEST_SMALL_IMAGE = 22


def make_network(
    settings: NetworkSettings, family: str, shape: Shape, actions: int, outputs: int, seed: int
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if settings.network != "default":
            return _own_network(settings.network, shape, outputs)
        hidden = (
            _matched_width(family, shape, actions, outputs) if settings.hidden == "match" else settings.hidden
        )
        network = nn.Sequential(*_layers(settings, shape, hidden, outputs))
    rng = np.random.default_rng(seed)
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            _sparse_init(layer, settings.sparsity, rng)
    return network


def _matched_width(family: str, shape: Shape, actions: int, outputs: int) -> int:
    """The width at which this network has the nearest number of weights to C51's default one."""
    c51 = {key: int(fields_of(Categorical.Settings)[key].default_for(family)) for key in ("hidden", "atoms")}
    features = math.prod([shape, *(output for *_, output in _convolutions(shape))][-1])

    def dense_weights(hidden: np.ndarray, outputs: int) -> np.ndarray:
        second = (hidden + 1) * hidden if len(shape) == 1 else 0
        return (features + 1) * hidden + second + (hidden + 1) * outputs

    wanted = dense_weights(np.array(c51["hidden"]), actions * c51["atoms"])
    widths = np.arange(2, 2**16)
    return int(widths[np.abs(dense_weights(widths, outputs) - wanted).argmin()])


def _convolutions(shape: Shape) -> list[tuple[int, int, int, Shape]]:
    """The input channels, kernel, stride and output shape of each."""
    if len(shape) == 1:
        return []
    if len(shape) != 3 or min(shape[1:]) < 3:
        raise BadInput(
            f"there is no default network for observations of shape {shape}. They must be a vector, or an "
            "image of (channels, height, width); for others, give network=FILE.py:name"
        )
    found = []
    for filters, kernel, stride in _MINATAR if min(shape[1:]) <= _LARGEST_SMALL_IMAGE else _ATARI:
        if min(shape[1:]) >= kernel:
            found.append(
                (
                    shape[0],
                    kernel,
                    stride,
                    shape := (filters, *((n - kernel) // stride + 1 for n in shape[1:])),
                )
            )
    return found


def _layers(settings: NetworkSettings, shape: Shape, hidden: int, outputs: int) -> list[nn.Module]:
    def activated(layer: nn.Module, output: Shape) -> list[nn.Module]:
        norm = [nn.LayerNorm(list(output), elementwise_affine=False)] if settings.layer_norm else []
        return [layer, *norm, ACTIVATIONS[settings.activation]()]

    layers, features = [], shape
    for channels, kernel, stride, features in _convolutions(shape):
        layers += activated(nn.Conv2d(channels, features[0], kernel, stride), features)
    if layers:
        layers.append(nn.Flatten(-3))
    layers += activated(nn.Linear(math.prod(features), hidden), (hidden,))
    if len(shape) == 1:
        layers += activated(nn.Linear(hidden, hidden), (hidden,))
    return [*layers, nn.Linear(hidden, outputs)]


def _sparse_init(layer: nn.Conv2d | nn.Linear, sparsity: float, rng: np.random.Generator) -> None:
    """Uniform in ±1/√fan_in, with a share of each unit's inputs zeroed, though never all of them."""
    weight = layer.weight.detach().numpy().reshape(len(layer.weight), -1)
    fan_in = weight.shape[1]
    kept = np.arange(fan_in) >= min(math.ceil(sparsity * fan_in), fan_in - 1)
    mask = rng.permuted(np.broadcast_to(kept, weight.shape), axis=1)
    weight[:] = np.where(mask, rng.uniform(-1, 1, weight.shape) / math.sqrt(fan_in), 0)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


def _own_network(source: str | Callable[[Shape, int], nn.Module], shape: Shape, outputs: int) -> nn.Module:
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
