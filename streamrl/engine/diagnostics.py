"""Measures of a network that every agent reports: names for its layers, and its dormant units."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

DORMANT_BELOW = 0.025
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "tanh"}


def layer_names(networks: Mapping[str, nn.Module]) -> dict[int, str]:
    """The layer of each parameter, by its `id`: `conv1`, `dense2`, or `actor.dense2` unless all share it."""
    names: dict[int, str] = {}
    for owner, network in networks.items():
        counts: Counter[str] = Counter()
        for module in (module for module in network.modules() if list(module.parameters(recurse=False))):
            kind = _kind(module)
            counts[kind] += 1
            shared = all(module in other.modules() for other in networks.values())
            for parameter in module.parameters(recurse=False):
                names.setdefault(id(parameter), f"{'' if shared else f'{owner}.'}{kind}{counts[kind]}")
    return names


def _kind(module: nn.Module) -> str:
    if isinstance(module, nn.Linear):
        return "dense"
    name = type(module).__name__.lower()
    return next((kind for kind in ("conv", "norm") if kind in name), name)


@torch.no_grad()
def dormant_share(forward: Callable[[], object]) -> float:
    """The share of hidden units that are dormant in a batch's forward pass (Sokar et al. 2023).

    A unit, or a convolution's channel, is dormant if its mean absolute activation is at most 0.025 of its
    layer's. NaN for a network with no activation function.
    """
    with _Activations() as seen:
        forward()
    by_unit = (sizes.movedim(1 if sizes.dim() == 4 else -1, 0).flatten(1).mean(1) for sizes in seen.sizes)
    return dormant_among([means.cpu().numpy() for means in by_unit])


def dormant_among(layers: Sequence[np.ndarray]) -> float:
    """The same from each layer's absolute activations, summed or averaged for each unit."""
    dormant = sum(np.count_nonzero(means <= DORMANT_BELOW * means.sum() / len(means)) for means in layers)
    return float(dormant / sum(map(len, layers))) if layers else math.nan


class _Activations(TorchFunctionMode):
    """Sees functions as well as modules, and leaves no hook on a user's network."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        if func.__name__.rstrip("_") in _ACTIVATIONS and isinstance(result, Tensor) and result.dim() > 1:
            self.sizes.append(result.abs())
        return result
