"""Trials written as W&B offline runs, one to a trial, in DIR/wandb/offline-run-TRIAL/.

An offline run can't be resumed: the client starts a second one with the same id, at step 0. So a trial that
has come further is written again whole, in place of what was there.
"""

from collections.abc import Sequence
from pathlib import Path

from streamrl.records import TrialRecord
from streamrl.records.files import read_json, replacing, write_json
from streamrl.tracking import client
from streamrl.tracking.content import Mark, run_id

MARK = "mark.json"


class Offline:
    """A destination; see `sync.Destination`."""

    threads = 1
    can_append = False

    def __init__(self, folder: Path, project: str) -> None:
        self._root = folder / "wandb"
        self._project = project
        self.name = str(self._root)

    def marks(self, records: Sequence[TrialRecord]) -> dict[str, Mark]:
        return {
            stored["run"]: Mark(*stored["mark"])
            for record in records
            if (stored := read_json(self._log(record).with_name(MARK)))
            and stored["project"] == self._project
            and self._log(record).exists()
        }

    def send(self, record: TrialRecord, live: bool) -> None:
        path = self._log(record)
        flushed: list[bytes] = []

        def keep(folder: Path) -> None:
            """Called once the log is on disk, which `finish` alone doesn't promise."""
            flushed.append((folder / path.name).read_bytes())

        run = client.start(record, run_id(record), self._project, backup_sync_dir_fn=keep)
        try:
            client.extend(run, record)
        finally:
            client.finish(run, record.state)
        (log,) = flushed
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in path.parent.iterdir():  # with `wandb sync`'s note that it has sent the shorter log
            if old.is_file() and old != path:
                old.unlink(missing_ok=True)
        with replacing(path) as file:
            file.write(log)
        stored = {"run": run_id(record), "project": self._project, "mark": Mark.of(record)}
        write_json(path.with_name(MARK), stored, durable=False)

    def close(self) -> None:
        """No run stays open."""

    def _log(self, record: TrialRecord) -> Path:
        return self._root / f"offline-run-{record.id}" / f"run-{run_id(record)}.wandb"
