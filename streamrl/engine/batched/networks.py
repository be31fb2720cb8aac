"""Parts of the networks. A network maps a batch of observations, as a pool holds them, to rows of outputs."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from streamrl import user_code
from streamrl.engine.activations import ACTIVATIONS
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.layers import Convolutions, Dense, Vectors, as_floats
from streamrl.errors import BadInput

# Channels, kernel and stride of each convolution.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MINATAR = ((16, 3, 1),)  # Young and Tian 2019
_SMALLEST_NATURE_IMAGE = 36


class Observations(NamedTuple):
    shape: tuple[int, ...]
    pixels: bool

    @property
    def are_images(self) -> bool:
        return len(self.shape) == 3 and min(self.shape[1:]) >= 3


def torso(observations: Observations, settings: BatchedSettings) -> list[nn.Module]:
    """The hidden layers, which end in `settings.hidden` features."""

    def activation(*shape: int) -> nn.Module:
        function = ACTIVATIONS[settings.activation]()
        if isinstance(function, nn.ReLU):
            function.inplace = True
        if settings.layer_norm:
            return nn.Sequential(nn.LayerNorm(list(shape), elementwise_affine=False), function)
        return function

    (shape, pixels), hidden = observations, settings.hidden
    if not observations.are_images:
        first = Dense(math.prod(shape), hidden)
        return [Vectors(pixels), first, activation(hidden), Dense(hidden, hidden), activation(hidden)]
    channels, height, width = shape
    layers = Convolutions(pixels)
    for filters, kernel, stride in _NATURE if min(height, width) >= _SMALLEST_NATURE_IMAGE else _MINATAR:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        layers.extend([nn.Conv2d(channels, filters, kernel, stride), activation(filters, height, width)])
        channels = filters
    return [layers, Dense(channels * height * width, hidden), activation(hidden)]


def orthogonal[M: nn.Module](network: M, gain: float) -> M:
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
    return network


def own_network(reference: str, obs: Tensor, pixels: bool, outputs: int) -> nn.Module:
    """A user's network, which is given floats. `obs` is a batch to try it on."""
    name = reference.partition("@")[0]
    shape = tuple(obs.shape[1:])
    try:
        network = user_code.load(reference)(shape, outputs)
        if not isinstance(network, nn.Module):
            raise BadInput(f"{name} must give a torch.nn.Module, not {type(network).__name__}")
        network.register_forward_pre_hook(partial(_give_floats, pixels), prepend=True)
        with torch.no_grad():
            given = tuple(network.eval()(obs).shape)
    except (AttributeError, RuntimeError, TypeError) as error:
        raise BadInput(
            f"{name}({shape}, {outputs}) must give a network from a batch of such observations to one tensor."
            f" {type(error).__name__}: {error}"
        ) from error
    if given != (len(obs), outputs):
        raise BadInput(f"{name} must give {outputs} outputs for each observation; it gave shape {given}")
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise BadInput(f"{name} has no weights to train")
    return network


def _give_floats(pixels: bool, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """A copy, as the network may keep it or write to it."""
    return as_floats(inputs[0], pixels) if pixels else inputs[0].to(torch.float32, copy=True)
