"""Trials sent to a W&B server. The server says what it has, so nothing here can fall out of step with it."""

from collections.abc import Sequence
from typing import Any

import wandb

from streamrl.records import TrialRecord
from streamrl.tracking import client
from streamrl.tracking.content import Mark, run_id
from streamrl.tracking.project import split_project

# An open run shows as running in W&B, but costs a thread and regular requests.
MOST_OPEN_RUNS = 64
MOST_DELETIONS = 20


class Online:
    """A destination; see `sync.Destination`."""

    threads = 8
    can_append = True

    def __init__(self, project: str) -> None:
        self.name = f"W&B project {project}"
        self._project = project
        self._api: wandb.Api | None = None
        self._ids: dict[str, str] = {}  # the id that a run really has, which a deletion changes
        self._open: dict[str, wandb.Run] = {}

    def marks(self, records: Sequence[TrialRecord]) -> dict[str, Mark]:
        wanted = [run_id(record) for record in records]
        found = {run.id.partition("_")[0]: run for run in self._list(wanted)}
        self._ids |= {base: run.id for base, run in found.items()}
        for base in self._open.keys() & wanted - found.keys():  # deleted while we wrote to it
            client.finish(self._open.pop(base), "interrupted")
        # The client's `finish` returns as usual after an upload is refused, so the rows are counted here.
        return {
            base: Mark(summary["step"], summary["state"])
            for base, run in found.items()
            if "rows" in (summary := run.summary_metrics) and run.history_line_count >= summary["rows"]
        }

    def send(self, record: TrialRecord, live: bool) -> None:
        base = run_id(record)
        run = self._open.pop(base, None) or self._resume(record)
        try:
            client.extend(run, record)
            if live and record.state == "running" and len(self._open) < MOST_OPEN_RUNS:
                self._open[base] = run
        finally:
            if base not in self._open:
                client.finish(run, record.state)

    def close(self) -> None:
        """Ends the runs of trials that another command is still training."""
        while self._open:
            client.finish(self._open.popitem()[1], "running")

    def _list(self, ids: list[str]) -> list[Any]:
        self._api = self._api or client.connect()
        self._api.flush()
        entity, project = split_project(self._project)
        path = f"{entity or self._api.default_entity}/{project}"
        filters = {"name": {"$regex": f"^({'|'.join(ids)})"}}
        try:
            return list(self._api.runs(path, filters, per_page=len(ids), lazy=False))
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            return []  # its first run creates it

    def _resume(self, record: TrialRecord) -> wandb.Run:
        """W&B never gives out a deleted run's id again, so its successors are ID_2, ID_3 and so on."""
        base = run_id(record)
        generation = int(self._ids.get(base, base).partition("_")[2] or 1)
        while True:
            name = base if generation == 1 else f"{base}_{generation}"
            try:
                return client.start(record, name, self._project, resume="allow", x_skip_transaction_log=True)
            except wandb.Error as error:
                if "created and deleted" not in str(error) or generation >= MOST_DELETIONS:
                    raise
                generation += 1
