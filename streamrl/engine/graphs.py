"""Autograd's graphs can't be saved. A restored tensor that had one says so if it is ever differentiated."""

from typing import NoReturn

import torch
from torch import Tensor

from streamrl.errors import BadInput


def leaves_of(tensor: Tensor) -> list[Tensor]:
    nodes, seen = [tensor.grad_fn], {tensor.grad_fn, None}
    for node in nodes:  # which grows
        earlier = dict.fromkeys(
            other for other, _ in getattr(node, "next_functions", ()) if other not in seen
        )
        seen.update(earlier)
        nodes += earlier
    return [leaf for node in nodes if (leaf := getattr(node, "variable", None)) is not None]


class _Cut(torch.autograd.Function):
    @staticmethod
    def forward(_: object, value: list[Tensor], *leaves: Tensor) -> Tensor:
        return value[0]

    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise BadInput(
            "your code differentiates a tensor from an earlier step, and no checkpoint can hold its graph."
            " Keep the observations instead, and repeat the forward pass when you learn"
        )


def cut(value: Tensor, leaves: list[Tensor]) -> Tensor:
    """Checkpoints name this function."""
    with torch.enable_grad():
        return _Cut.apply([value], *leaves)
