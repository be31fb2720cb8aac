"""Trials sent to a W&B server. The server says what it has, so nothing here can fall out of step with it."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import wandb
from wandb.apis.public import Run as Listed

from streamrl.records import TrialRecord
from streamrl.records.cuts import Cut
from streamrl.tracking import client
from streamrl.tracking.content import Progress, run_id
from streamrl.tracking.project import split_project

# An open run shows as running in W&B, but costs a thread and regular requests.
MOST_OPEN_RUNS = 64
MOST_DELETIONS = 20
# The server counts rows some seconds after it takes them, and a run resumed meanwhile gets them twice.
# So rows are taken for lost only once its count has stood still for this long.
SETTLE_SECONDS = 30


class _Shortfall(NamedTuple):
    counted: int
    since: float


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
        self._sent: dict[str, tuple[int, Progress]] = {}  # rows, and how far they reach
        self._short: dict[str, _Shortfall] = {}

    def progress(self, records: Sequence[TrialRecord]) -> dict[str, Progress]:
        wanted = [run_id(record) for record in records]
        found = {run.id.partition("_")[0]: run for run in self._list(wanted)}
        self._ids |= {base: run.id for base, run in found.items()}
        arrived = {}
        for base in wanted:
            run = found.get(base)
            counted, summary = (run.history_line_count, run.summary_metrics) if run else (0, {})
            # The client's `finish` returns as usual after an upload is refused, so the rows are counted here.
            if counted >= summary.get("rows", counted + 1):
                arrived[base] = Progress(summary["step"], summary["state"])
            if base in self._sent:
                rows, progress = self._sent[base]
                is_short = counted < rows or arrived.get(base) != progress
            else:  # perhaps from a sync that was killed a moment ago
                is_short = run is not None and (run.state == "running" or counted != summary.get("rows"))
            if not is_short:
                self._short.pop(base, None)
            elif base not in self._short or self._short[base].counted != counted:
                self._short[base] = _Shortfall(counted, time.monotonic())
            elif base in self._open and run is None and not self._waits(base):  # deleted as we wrote to it
                client.finish(self._open.pop(base), "interrupted")
        return arrived

    def is_settling(self, record: TrialRecord) -> bool:
        """An open run knows its own last step, so it can take more at any time."""
        base = run_id(record)
        return base not in self._open and self._waits(base)

    def send(self, record: TrialRecord, live: bool, cuts: Sequence[Cut]) -> None:
        base = run_id(record)
        run = self._open.pop(base, None) or self._resume(record)
        try:
            self._sent[base] = client.extend(run, record, cuts), Progress.of(record)
            if live and record.state == "running" and len(self._open) < MOST_OPEN_RUNS:
                self._open[base] = run
        finally:
            if base not in self._open:
                client.finish(run, record.state)
                self._short.pop(base, None)

    def close(self) -> None:
        """Ends the runs of trials that another command is still training."""
        while self._open:
            client.finish(self._open.popitem()[1], "running")

    def _waits(self, base: str) -> bool:
        return base in self._short and time.monotonic() - self._short[base].since < SETTLE_SECONDS

    def _list(self, ids: list[str]) -> list[Listed]:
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
                settings = wandb.Settings(resume="allow", x_skip_transaction_log=True)
                return client.start(record, name, self._project, settings)
            except wandb.Error as error:
                if "created and deleted" not in str(error) or generation >= MOST_DELETIONS:
                    raise
                generation += 1
