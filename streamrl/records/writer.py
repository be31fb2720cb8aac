"""Writing one trial's record and tables, under its lock."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from streamrl.records import tables
from streamrl.records.files import PARTIAL, replacing, sync, write_json
from streamrl.records.lock import TrialLock
from streamrl.records.record import RECORD, TrialRecord

# A checkpoint carries this much of each table's end, so a table that is cut short costs no training.
TAIL_BYTES = 8 << 20

# file name -> an offset, a checksum of the bytes just before it, and the compressed bytes from there on
Snapshot = dict[str, tuple[int, int, bytes]]


class TrialWriter:
    def __init__(self, record: TrialRecord, lock: TrialLock) -> None:
        self.record = record
        self.path = record.path
        self.lock = lock
        self._tables = [self.path / f"{name}.csv" for name in tables.COLUMNS]
        for leftover in self.path.glob(f".*{PARTIAL}"):
            leftover.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def append(self, table: str, rows: Sequence[Sequence[float]], columns: Sequence[str] = ()) -> None:
        """Adds rows. `columns` is the header, where it isn't the table's usual one."""
        if rows:
            self.lock.check()
            with (self.path / f"{table}.csv").open("ab") as file:
                header = b"" if file.tell() else tables.encode([columns or tables.COLUMNS[table]])
                file.write(header + tables.encode(rows))

    def widen(self, table: str, wanted: Sequence[str]) -> list[str]:
        """Gives the table the columns that it lacks, empty in earlier rows, and returns all that it has.

        One too long for a checkpoint to carry keeps its columns, since checkpoints point into it.
        """
        path = self.path / f"{table}.csv"
        data = tables.whole_lines(path, TAIL_BYTES)
        if not data:
            return list(wanted)
        columns = tables.header(table, data)
        new = [column for column in wanted if column not in columns]
        if not new or len(data) < path.stat().st_size:
            return columns

        def widened(lines: bytes) -> bytes:
            rows = lines.partition(b"\n")[2].replace(b"\n", b"," * len(new) + b"\n")
            return tables.encode([columns + new]) + rows

        self.lock.check()
        with replacing(path) as file:
            file.write(widened(data))
        if size := self.record.committed.get(path.name):
            self.update(committed=self.record.committed | {path.name: len(widened(data[:size]))})
        return columns + new

    def update(self, durable: bool = False, /, **changes: object) -> None:
        """Changes fields of the record."""
        self.lock.check()
        record = replace(self.record, **changes)  # type: ignore[arg-type]
        write_json(self.path / RECORD, record.to_json(), durable)
        self.record = record

    def commit(self, **changes: object) -> None:
        """Changes fields of the record, and declares every row so far final."""
        step = changes.get("step", self.record.step)
        self.update(True, **changes | {"committed": self._sync(), "checkpoint_step": step})

    def _sync(self) -> dict[str, int]:
        """Makes the tables durable, and gives their sizes."""
        present = [path for path in self._tables if path.exists()]
        for path in present:
            sync(path)
        return {path.name: path.stat().st_size for path in present}

    def snapshot(self) -> Snapshot:
        """What `rewind` needs to bring the tables back to where they are now."""
        snapshot = {}
        for name, size in self._sync().items():
            offset = max(0, size - TAIL_BYTES)
            with (self.path / name).open("rb") as file:
                file.seek(offset)
                snapshot[name] = (offset, self._checksum(name, offset), zlib.compress(file.read(), level=1))
        return snapshot

    def can_rewind(self, snapshot: Snapshot) -> bool:
        return all(self._checksum(name, offset) == before for name, (offset, before, _) in snapshot.items())

    def _checksum(self, name: str, offset: int) -> int:
        """Changes if a table has been cut before `offset`, or its rows have shifted."""
        try:
            with (self.path / name).open("rb") as file:
                return zlib.crc32(file.read(offset - file.seek(max(0, offset - 4096))))
        except FileNotFoundError:
            return zlib.crc32(b"")

    def rewind(self, snapshot: Snapshot) -> None:
        """Drops the rows written since the snapshot, and repairs the ones before it."""
        self.lock.check()
        for path in self._tables:
            if path.name not in snapshot:
                path.unlink(missing_ok=True)
                continue
            offset, _, tail = snapshot[path.name]
            # Written in place, so that a reader never finds committed rows missing.
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(offset)
                file.write(zlib.decompress(tail))
                file.truncate()
