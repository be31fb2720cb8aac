"""Telemetry of every update, by logging window and by position within the stationary period."""

from typing import Any

import numpy as np
import torch

from streamrl.engine.batched.descent import MEASURES

_HELD_UPDATES = 256


class Meter:
    """Rows stay on the device, and come to the host in bulk, so that no update waits for a GPU."""

    def __init__(self, names: tuple[str, ...], period_updates: int, device: torch.device) -> None:
        self._names = (*MEASURES, *names)
        self._held = torch.empty(_HELD_UPDATES, len(self._names), device=device)
        self._held_at: list[tuple[int, int]] = []
        # Column 0 counts, and the others are sums.
        self._window = np.zeros(1 + len(self._names))
        self._profile = np.zeros((period_updates, 1 + len(MEASURES)))
        self._largest_update = 0.0
        self._position = 0
        self.diverged_at: int | None = None

    def new_period(self) -> None:
        self._position = 0

    def add(self, row: torch.Tensor, step: int) -> None:
        """`row` has the descent's measures, and then the learner's."""
        self._held[len(self._held_at)] = row
        self._held_at.append((self._position, step))
        self._position += 1
        if len(self._held_at) == _HELD_UPDATES:
            self.collect()

    def collect(self) -> None:
        """Adds up the rows that are held, as far as the first that is not finite."""
        rows = self._held[: len(self._held_at)].cpu().numpy()
        counted = np.column_stack([np.ones(len(rows)), rows])
        for row, finite, (position, step) in zip(
            counted, np.isfinite(rows).all(1), self._held_at, strict=True
        ):
            if self.diverged_at is None and not finite:
                self.diverged_at = step
            if self.diverged_at is None:
                self._window += row
                self._profile[position] += row[: 1 + len(MEASURES)]
                self._largest_update = max(self._largest_update, float(row[len(MEASURES)]))
        self._held_at.clear()

    def window(self) -> dict[str, float]:
        """Means since the last call, apart from `max_update`, which is the largest."""
        updates, *sums = self._window.tolist()
        means = {
            name: total / updates if updates else np.nan
            for name, total in zip(self._names, sums, strict=True)
        }
        means["max_update"] = self._largest_update if updates else np.nan
        self._window[:], self._largest_update = 0, 0.0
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

    def state(self) -> dict[str, Any]:
        return {
            "window": torch.tensor(self._window),
            "profile": torch.tensor(self._profile),
            "largest_update": self._largest_update,
            "position": self._position,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._window[:], self._profile[:] = state["window"].numpy(), state["profile"].numpy()
        self._largest_update, self._position = state["largest_update"], state["position"]
