"""The networks. Each maps raw observations to one row of outputs: q-values, or logits and then the value."""

import math

import torch
from torch import nn

from streamrl import user_code
from streamrl.engine.batched.layers import Convolutions, Dense, SideBySide, Vectors, as_floats
from streamrl.errors import BadInput

Shape = tuple[int, ...]

# Channels, kernel and stride of each convolution.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MINATAR = ((16, 3, 1),)  # Young and Tian 2019
_SMALLEST_NATURE_IMAGE = 36


def q_network(shape: Shape, actions: int, hidden: int) -> nn.Module:
    return _laid_out(nn.Sequential(*_torso(shape, hidden), Dense(hidden, actions)))


def actor_critic(shape: Shape, actions: int, hidden: int) -> nn.Module:
    """On images the actor and the critic share a torso. On vectors each has its own."""
    actor, critic = _orthogonal(Dense(hidden, actions), 0.01), _orthogonal(Dense(hidden, 1), 1.0)

    def torso() -> nn.Module:
        return _orthogonal(nn.Sequential(*_torso(shape, hidden)), math.sqrt(2))

    if _is_image(shape):
        return _laid_out(nn.Sequential(torso(), SideBySide([actor, critic])))
    return SideBySide([nn.Sequential(torso(), actor), nn.Sequential(torso(), critic)])


def own_network(reference: str, obs: torch.Tensor, outputs: int) -> nn.Module:
    """A user's network, which is given floats. `obs` is a batch to try it on."""
    name = reference.partition("@")[0]
    shape = tuple(obs.shape[1:])
    try:
        network = user_code.load(reference)(shape, outputs)
        if not isinstance(network, nn.Module):
            raise BadInput(f"{name} must give a torch.nn.Module, not {type(network).__name__}")
        network.register_forward_pre_hook(lambda _, inputs: as_floats(inputs[0]))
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


def _is_image(shape: Shape) -> bool:
    return len(shape) == 3 and min(shape[1:]) >= 3


def _torso(shape: Shape, hidden: int) -> list[nn.Module]:
    if not _is_image(shape):
        first = Dense(math.prod(shape), hidden)
        return [Vectors(), first, nn.ReLU(inplace=True), Dense(hidden, hidden), nn.ReLU(inplace=True)]
    channels, height, width = shape
    layers = Convolutions()
    for filters, kernel, stride in _NATURE if min(height, width) >= _SMALLEST_NATURE_IMAGE else _MINATAR:
        layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU(inplace=True)])
        channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return [layers, Dense(channels * height * width, hidden), nn.ReLU(inplace=True)]


def _orthogonal(network: nn.Module, gain: float) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
    return network


def _laid_out(network: nn.Module) -> nn.Module:
    return network.to(memory_format=torch.channels_last)
