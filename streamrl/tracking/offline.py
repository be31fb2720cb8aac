"""Trials written as W&B offline runs, one to a trial, in DIR/wandb/offline-run-TRIAL/.

An offline run can't be resumed: the client starts a second one with the same id, at step 0. So a trial that
has come further is written again whole, in place of what was there.
"""

from collections.abc import Sequence
from pathlib import Path

import wandb

from streamrl.records import TrialRecord
from streamrl.records.cuts import Cut
from streamrl.records.files import read_json, replacing, write_json
from streamrl.tracking import client
from streamrl.tracking.content import Progress, run_id

_PROGRESS = "mark.json"


class Offline:
    """A destination; see `sync.Destination`."""

    threads = 1
    can_append = False

    def __init__(self, folder: Path, project: str) -> None:
        self._root = folder / "wandb"
        self._project = project
        self.name = str(self._root)

    def progress(self, records: Sequence[TrialRecord]) -> dict[str, Progress]:
        return {
            stored["run"]: Progress(*stored["mark"])
            for record in records
            if (stored := read_json(self._log(record).with_name(_PROGRESS)))
            and stored["project"] == self._project
            and self._log(record).exists()
        }

    def is_settling(self, record: TrialRecord) -> bool:
        return False

    def send(self, record: TrialRecord, live: bool, cuts: Sequence[Cut]) -> None:
        path = self._log(record)
        flushed: list[bytes] = []

        def keep(folder: Path) -> None:
            """Called once the log is on disk, which `finish` alone doesn't promise."""
            flushed.append((folder / path.name).read_bytes())

        run = client.start(record, run_id(record), self._project, wandb.Settings(backup_sync_dir_fn=keep))
        try:
            client.extend(run, record, cuts)
        finally:
            client.finish(run, record.state)
        (log,) = flushed
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in path.parent.iterdir():  # with `wandb sync`'s note that it has sent the shorter log
            if old.is_file() and old != path:
                old.unlink(missing_ok=True)
        with replacing(path) as file:
            file.write(log)
        stored = {"run": run_id(record), "project": self._project, "mark": Progress.of(record)}
        write_json(path.with_name(_PROGRESS), stored, durable=False)

    def close(self) -> None:
        """No run stays open."""

    def _log(self, record: TrialRecord) -> Path:
        return self._root / f"offline-run-{record.id}" / f"run-{run_id(record)}.wandb"
