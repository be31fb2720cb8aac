"""How far an optimiser's step moves the weights: the update's norm, and its largest element."""

import math
from collections.abc import Callable, Sequence

import numba
import numpy as np
import torch
from torch import Tensor


class Movement:
    """For any optimiser on any device. The update is one vector, so that each norm is one kernel."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = list(parameters)
        sizes = [parameter.numel() for parameter in parameters]
        self._update = parameters[0].new_empty(sum(sizes))
        self._parts = [
            part.as_strided(parameter.shape, torch.empty_like(parameter).stride())
            for part, parameter in zip(self._update.split(sizes), parameters, strict=True)
        ]

    def during(self, step: Callable[[], object]) -> Tensor:
        with torch.no_grad():
            torch._foreach_copy_(self._parts, self._parameters)
        step()
        with torch.no_grad():
            torch._foreach_sub_(self._parts, self._parameters)
        lowest, highest = self._update.aminmax()
        return torch.stack([self._update.norm(), torch.maximum(-lowest, highest)])


class OnePassMovement:
    """The same in one pass over memory rather than four, for weights on the CPU that only `step` changes."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._weights = [p.detach().as_strided((p.numel(),), (1,)).numpy() for p in parameters]
        self._before = [weights.copy() for weights in self._weights]

    def during(self, step: Callable[[], object]) -> Tensor:
        step()
        squares, largest = zip(*map(_catch_up, self._before, self._weights, strict=False), strict=True)
        return torch.tensor([math.sqrt(sum(squares)), max(largest)])


@numba.njit(fastmath={"reassoc"})  # the other flags would lose a NaN
def _catch_up(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    squares, largest = 0.0, np.int32(0)
    for i in range(len(after)):
        change = after[i] - before[i]
        before[i] = after[i]
        squares += change * change
        largest = max(largest, np.float32(abs(change)).view(np.int32))  # ordered alike, and vectorised
    return squares, float(np.int32(largest).view(np.float32))
