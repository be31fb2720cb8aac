"""Reads a torch module as layers that the kernels can run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn
from torch.nn.modules import module as torch_module

from streamrl.engine.fused import activations
from streamrl.engine.fused.products import LARGEST_KERNEL
from streamrl.engine.model import Shape

# Torch has no public way to list hooks.
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


@dataclass
class Layer:
    module: nn.Linear | nn.Conv2d
    input_shape: Shape
    output_shape: Shape
    padding: int = 0
    norm: nn.LayerNorm | None = None
    activation: tuple[int, float] | None = None  # its kind and slope


def hook_tables(module: nn.Module) -> list[object]:
    """Each is true once it holds a hook that the kernels would skip."""
    scopes = [(torch_module, "_global"), *((part, "") for part in module.modules())]
    return [getattr(scope, prefix + name) for scope, prefix in scopes for name in _MODULE_HOOKS]


def has_gradient_hooks(parameter: nn.Parameter) -> bool:
    return any(getattr(parameter, name) for name in TENSOR_HOOKS)


def read_layers(network: nn.Module, shape: Shape) -> list[Layer] | None:
    """None for a network that the kernels can't run exactly as torch would."""
    parameters = [parameter for _, parameter in network.named_parameters(remove_duplicate=False)]
    if len({id(p) for p in parameters if p.requires_grad and not has_gradient_hooks(p)}) != len(parameters):
        return None
    if any(hook_tables(network)) or any("forward" in vars(part) for part in network.modules()):
        return None
    layers: list[Layer] = []
    for part in _in_order(network):
        last = layers[-1] if layers else None
        if type(part) is nn.Flatten and part.start_dim in (1, -len(shape)) and part.end_dim == -1:
            shape = (math.prod(shape),)
        elif type(part) is nn.Linear and len(shape) == 1:
            layers.append(Layer(part, shape, shape := (part.out_features,)))
        elif type(part) is nn.Conv2d and len(shape) == 3 and (padding := _padding(part)) is not None:
            sides = [(side + 2 * padding - part.kernel_size[0]) // part.stride[0] + 1 for side in shape[1:]]
            layers.append(Layer(part, shape, shape := (part.out_channels, *sides), padding))
        elif last is None or last.activation:
            return None
        elif type(part) is nn.LayerNorm and part.normalized_shape == shape and last.norm is None:
            last.norm = part
        elif activation := _activation(part):
            last.activation = activation
        else:
            return None
    owners = [owner for layer in layers for owner in (layer.module, layer.norm) if owner]
    read = [getattr(owner, name) for owner in owners for name in ("weight", "bias")]
    return layers if {id(p) for p in read if p is not None} == set(map(id, parameters)) else None


def _in_order(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _in_order(child)
    elif type(module) is not nn.Identity:
        yield module


def _padding(conv: nn.Conv2d) -> int | None:
    """None unless it is square and plain."""
    size = conv.kernel_size[0]
    same = (size // 2,) if size % 2 else (0, 1)
    padding = {"valid": (0,), "same": same}[conv.padding] if isinstance(conv.padding, str) else conv.padding
    is_square = len(set(conv.kernel_size)) == len(set(conv.stride)) == len(set(padding)) == 1
    is_plain = (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
    return padding[0] if is_square and is_plain and size <= LARGEST_KERNEL else None


def _activation(part: nn.Module) -> tuple[int, float] | None:
    if type(part) is nn.GELU:
        return activations.GELU_TANH if part.approximate == "tanh" else activations.GELU, 0.0
    if type(part) is nn.LeakyReLU:
        return activations.LEAKY, part.negative_slope
    if type(part) is nn.ELU:
        return activations.ELU, part.alpha
    plain: dict[type, int] = {
        nn.ReLU: activations.LEAKY,
        nn.Tanh: activations.TANH,
        nn.SiLU: activations.SILU,
    }
    return (plain[type(part)], 0.0) if type(part) in plain else None
