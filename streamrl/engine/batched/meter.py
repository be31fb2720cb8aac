"""Telemetry of every update, by logging window and by position within the stationary period."""

from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

from streamrl.engine.batched.device import Array, on_host

_HELD_UPDATES = 256
_NORMS = ("grad_norm", "update_norm")
_SIZES = (*_NORMS, "max_update")


class MeterState(TypedDict):
    window: Tensor
    by_layer: NotRequired[Tensor]
    profile: Tensor
    largest_update: float
    position: int


class Meter:
    """Rows stay on the device, and come to the host in bulk, so that no update waits for a GPU."""

    def __init__(
        self, names: Sequence[str], layers: Sequence[str], period_updates: int, zeros: Callable[..., Array]
    ) -> None:
        """`names` are the agent's own measures, and `layers` has the layer of each tensor of weights."""
        distinct = list(dict.fromkeys(layers))
        self._names = (*_SIZES, *names)
        self._layer_names = [f"{norm}/{layer}" for norm in _NORMS for layer in distinct]
        self._first_tensors, self._tensors = [layers.index(layer) for layer in distinct], len(layers)
        self._held = zeros((_HELD_UPDATES, 2 * len(layers) + 1 + len(names)), np.float32)
        self._held_at: list[tuple[int, int]] = []
        # Column 0 counts, and the others are sums.
        self._window, self._by_layer = np.zeros(1 + len(self._names)), np.zeros(1 + len(self._layer_names))
        self._profile = np.zeros((period_updates, 1 + len(_SIZES)))
        self._largest_update = 0.0
        self._position = 0
        self.diverged_at: int | None = None

    def new_period(self) -> None:
        self._position = 0

    def add(self, row: Array, step: int) -> None:
        """`row` is what `Descent.step` gives."""
        self._held[len(self._held_at)] = row  # type: ignore[assignment]  # both are arrays, or both tensors
        self._held_at.append((self._position, step))
        self._position += 1
        if len(self._held_at) == _HELD_UPDATES:
            self.collect()

    def collect(self) -> None:
        """Adds up the rows that are held, as far as the first that is not finite."""
        held, self._held_at = self._held_at, []
        if not held or self.diverged_at is not None:
            return
        rows = on_host(self._held[: len(held)]).astype(float)
        if not (finite := np.isfinite(rows).all(1)).all():
            rows, self.diverged_at = rows[: finite.argmin()], held[finite.argmin()][1]
        ones, norms = np.ones((len(rows), 1)), 2 * self._tensors
        squares = np.add.reduceat(rows[:, :norms].reshape(-1, 2, self._tensors) ** 2, self._first_tensors, 2)
        counted = np.hstack([ones, squares.sum(2) ** 0.5, rows[:, norms:]])
        by_layer = np.hstack([ones, squares.reshape(-1, len(self._layer_names)) ** 0.5])
        # Row by row, so that rounding doesn't depend on when they are collected.
        self._window = np.vstack([self._window, counted]).cumsum(0)[-1]
        self._by_layer = np.vstack([self._by_layer, by_layer]).cumsum(0)[-1]
        np.add.at(
            self._profile, [position for position, _ in held[: len(rows)]], counted[:, : 1 + len(_SIZES)]
        )
        self._largest_update = float(rows[:, norms].max(initial=self._largest_update))

    def window(self) -> dict[str, float]:
        """Means since the last call, apart from `max_update`, which is the largest."""
        means: dict[str, float] = {}
        for names, row in ((self._names, self._window), (self._layer_names, self._by_layer)):
            means |= dict(zip(names, (row[1:] / (row[0] or np.nan)).tolist(), strict=True))
        means["max_update"] = self._largest_update if self._window[0] else np.nan
        self._window[:], self._by_layer[:], self._largest_update = 0, 0, 0.0
        return means

    def profile(self) -> list[tuple]:
        """(position, periods, grad_norm, update_norm, max_update), as means since the last call."""
        rows = [
            (position, int(periods), *(total / periods for total in sums))
            for position, (periods, *sums) in enumerate(self._profile.tolist())
            if periods
        ]
        self._profile[:] = 0
        return rows

    def state(self) -> MeterState:
        return {
            "window": torch.tensor(self._window),
            "by_layer": torch.tensor(self._by_layer),
            "profile": torch.tensor(self._profile),
            "largest_update": self._largest_update,
            "position": self._position,
        }

    def restore(self, state: MeterState) -> None:
        self._window[:], self._profile[:] = state["window"].numpy(), state["profile"].numpy()
        self._by_layer[:] = state["by_layer"].numpy() if "by_layer" in state else 0
        self._largest_update, self._position = state["largest_update"], state["position"]
