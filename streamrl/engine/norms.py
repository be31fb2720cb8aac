"""The gradient's and the update's norms of torch modules, for updates that no kernel measures."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from streamrl.engine.diagnostics import layer_names

MEASURE_EVERY = 256  # updates


def layers_of(networks: Mapping[str, nn.Module]) -> dict[str, list[nn.Parameter]]:
    """The trained parameters, by the name of their layer."""
    names, layers = layer_names(networks), defaultdict(list)
    for parameter in {id(p): p for network in networks.values() for p in network.parameters()}.values():
        if parameter.requires_grad:
            layers[names[id(parameter)]].append(parameter)
    return dict(layers)


def norm_of(tensors: Iterable[Tensor]) -> float:
    return math.hypot(*(torch.linalg.vector_norm(tensor.detach()).item() for tensor in tensors))


def evaluation_copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses what has a graph, such as a weight-normed layer's weight.
    tensors = (x for part in module.modules() for x in vars(part).values() if isinstance(x, Tensor))
    return copy.deepcopy(module, {id(x): x.detach().clone() for x in tensors}).eval()


class Norms:
    """Sums, overall and by layer, over the updates that are measured."""

    def __init__(self, networks: Mapping[str, nn.Module]) -> None:
        suffixes = ("", *(f"/{name}" for name in layers_of(networks)))
        self._means = [norm + suffix for suffix in suffixes for norm in ("grad_norm", "update_norm")]
        self.sums: dict[str, float] = defaultdict(float)

    @contextmanager
    def measuring(self, networks: Mapping[str, nn.Module], may_hook: bool = True) -> Iterator[None]:
        layers = layers_of(networks)
        before = {p: p.detach().clone() for layer in layers.values() for p in layer}
        gradients: dict[Tensor, Tensor] = {}
        with ExitStack() as stack:  # an agent may clear its gradients before it returns
            for p in before if may_hook else ():
                stack.enter_context(p.register_hook(partial(_keep, gradients, p)))
            yield
        changes = {p: p.detach() - old for p, old in before.items() if p.shape == old.shape}
        gradients = {p: p.grad for p in before if p.grad is not None} | gradients
        for norm, found in (("grad_norm", gradients), ("update_norm", changes)):
            parts = {
                f"{norm}/{name}": norm_of(found[p] for p in layers[name] if p in found) for name in layers
            }
            for key, value in (parts | {norm: math.hypot(*parts.values())}).items():
                self.sums[key] += value
        peaks = [change.abs().max().item() for change in changes.values()]
        self.sums["max_update"] = max([self.sums["max_update"], *peaks])
        self.sums["updates"] += 1

    def take(self) -> dict[str, float]:
        sums, self.sums = self.sums, defaultdict(float)
        updates = sums["updates"] or math.nan
        largest = sums["max_update"] if sums["updates"] else math.nan
        return {key: sums[key] / updates for key in self._means} | {"max_update": largest}


def _keep(gradients: dict[Tensor, Tensor], parameter: Tensor, gradient: Tensor) -> None:
    gradients[parameter] = gradient.detach().to_dense().clone()
