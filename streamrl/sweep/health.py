"""Tells a bad node from a bad trial, so that the node can't use up the trials' attempts."""

import time
from collections import defaultdict
from collections.abc import Collection

STRIKES = 2  # different trials that fail on a node while nothing there makes progress
PROBATION_SECONDS = 600.0


class Health:
    """For one kind of work: a node with a broken GPU may still run streaming trials."""

    def __init__(self) -> None:
        self._strikes: dict[str, set[str]] = defaultdict(set)
        self._last_failure: dict[str, float] = {}
        self._proven: set[str] = set()

    def worked(self, node: str) -> None:
        self._proven.add(node)
        self._strikes.pop(node, None)

    def failed(self, node: str, trial_id: str) -> None:
        self._strikes[node].add(trial_id)
        self._last_failure[node] = time.monotonic()

    def bad(self, nodes: Collection[str]) -> set[str]:
        """Where every node fails, the trials are to blame."""
        found = {node for node in self._suspects(nodes) if len(self._strikes[node]) >= STRIKES}
        return found if len(found) < len(nodes) else set()

    def may_be_to_blame(self, failed_on: Collection[str | None], nodes: Collection[str]) -> bool:
        """Whether nothing has ever worked where a trial failed, while another node has failed nothing."""
        unproven = all(node and node not in self._proven for node in failed_on)
        return unproven and any(node not in self._strikes for node in nodes)

    def avoid(self, trial_id: str, nodes: Collection[str]) -> frozenset[str]:
        """Of the `nodes` that could hold a trial: the bad ones, and any that has done nothing but fail it."""
        bad = self.bad(nodes)
        found = bad | {node for node in self._suspects(nodes) if trial_id in self._strikes[node]}
        return frozenset(found if len(found) < len(nodes) else bad)

    def _suspects(self, nodes: Collection[str]) -> list[str]:
        since = time.monotonic() - PROBATION_SECONDS
        return [node for node in self._strikes if node in nodes and self._last_failure[node] > since]
