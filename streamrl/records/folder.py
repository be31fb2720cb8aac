"""A run folder: the trials asked of it, and the defaults that it began with."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.paths import absolute
from streamrl.records import starts
from streamrl.records.files import PARTIAL, read_json, replacing, retrying_stale, write_json
from streamrl.records.lock import TrialLock, held
from streamrl.records.record import MEND, SETTINGS, TrialRecord, read_record
from streamrl.records.spec import Defaults, TrialSpec
from streamrl.records.writer import TrialWriter

FORMAT = 1
MARKER = "streamrl.json"
CURRENT = "current.json"


class Kept(Protocol):
    def to_yaml(self) -> str: ...


@dataclass(frozen=True)
class RunFolder:
    path: Path
    defaults: Defaults

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        path = absolute(path)
        marker = read_json(path / MARKER)
        if marker is None:
            if (path / MARKER).exists():
                raise BadInput(f"{path / MARKER} is damaged. {MEND}")
            reason = f"it has no {MARKER}" if path.exists() else "it doesn't exist"
            raise BadInput(f"{path} is not a run folder: {reason}")
        if marker.get("format") != FORMAT:
            raise BadInput(
                f"{path} has format {marker.get('format')}, and this streamrl reads format {FORMAT}. "
                "Upgrade streamrl."
            )
        return cls(path, marker["defaults"])

    @classmethod
    def preview(cls, path: str | os.PathLike[str]) -> Self:
        """What `create` would give, with nothing written: for checking input against a folder's defaults."""
        path = absolute(path)
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in path.parts:
            raise BadInput(
                f"the run folder would be {path}, in Ray's copy of the working directory, which Ray deletes. "
                'Give an absolute path that every node sees, such as --out "$PWD/runs/NAME".'
            )
        if path.exists() and not path.is_dir():
            raise BadInput(f"{path} is a file, not a run folder")
        names = sorted(entry.name for entry in path.glob("*"))
        others = [name for name in names if not name.endswith(PARTIAL) and name != "lost+found"]
        if others and MARKER not in names and not (path / MARKER).exists():
            raise BadInput(
                f"{path} is not a run folder, and holds something else ({others[0]}). Choose a new one."
            )
        return cls.open(path) if read_json(path / MARKER) else cls(path, {})

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a run folder, or starts one in a new or empty folder."""
        folder = cls.preview(path)
        marker = folder.path / MARKER
        damaged = marker.exists()
        if read_json(marker) is None:
            if damaged:
                logging.getLogger(__name__).warning("%s was damaged; it now pins today's defaults.", marker)
            try:
                folder.path.mkdir(parents=True, exist_ok=True)
                write_json(marker, {"format": FORMAT, "defaults": folder.defaults})
            except OSError as error:
                raise BadInput(f"can't write to {folder.path}: {error.strerror}") from error
        return folder

    @property
    def code(self) -> Path:
        """Where the sources that users' settings name are kept."""
        return self.path / "code"

    def add(self, specs: Iterable[TrialSpec]) -> list[str]:
        """Keeps the users' code that trials name, and enters the new ones as pending. Gives their ids."""
        specs = list(specs)
        new = self._enter(specs)
        asked: dict[str, list[str]] = {}
        for reference in sorted({name for spec in specs for name in user_code.named_in(spec.config)}):
            asked.setdefault(reference.rpartition("@")[0], []).append(reference)
        before = read_json(self.code / CURRENT) or {}
        if before | asked != before:
            write_json(self.code / CURRENT, before | asked)
        return new

    def current_code(self) -> set[str]:
        """For each piece of users' code, the versions that the latest command to name it asked for."""
        return {
            version for versions in (read_json(self.code / CURRENT) or {}).values() for version in versions
        }

    def _enter(self, specs: list[TrialSpec]) -> list[str]:
        self._pin(specs)
        for config in {tuple(user_code.named_in(spec.config)): spec.config for spec in specs}.values():
            user_code.keep(config, self.code)
        for source in {str(spec.config["start_from"]) for spec in specs if "start_from" in spec.config}:
            starts.keep(source, self.code)
        new = []
        for spec in specs:
            path = self._trial_path(spec.id)
            if read_json(path / SETTINGS) is None:
                path.mkdir(parents=True, exist_ok=True)
                content = {"id": spec.id, "variant": spec.variant, "config": spec.config}
                write_json(path / SETTINGS, content, durable=False)
                new.append(spec.id)
        return new

    def withdraw(self, ids: Iterable[str]) -> None:
        """Removes those of these new trials that never took a step. Reports would call them missing."""
        for record in self.trials(ids):
            if record.state in ("pending", "failed") and not record.attempts:
                shutil.rmtree(record.path)

    def keep_space(self, space: Kept) -> None:
        """Keeps a space as it was run, overrides included."""
        text = space.to_yaml().encode()
        path = self.path / "spaces" / f"{hashlib.sha256(text).hexdigest()[:12]}.yaml"
        if not path.exists() or path.read_bytes() != text:
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                file.write(text)

    @retrying_stale
    def trials(self, ids: Iterable[str] | None = None) -> list[TrialRecord]:
        """Every trial, ordered by method, game and seed; or those of `ids`, in that order."""
        running = self.running()
        paths = self.path.glob("trials/[!.]*") if ids is None else map(self._trial_path, ids)
        records = [record for path in paths if (record := read_record(path, path.name in running))]
        # One may have started since the locks were listed.
        started = self.running() - running
        records = [self.trial(record.id) if record.id in started else record for record in records]
        return sorted(records, key=_order) if ids is None else records

    def trial(self, trial_id: str) -> TrialRecord:
        record = read_record(self._trial_path(trial_id), bool(self.running(trial_id)))
        if record is None:
            raise BadInput(f"{self.path} has no trial {trial_id}")
        return record

    def running(self, trial_id: str | None = None) -> set[str]:
        """The ids of the trials that a live process is writing; of all, or of just one."""
        return held(self.path / "locks", trial_id)

    def writer(self, spec: TrialSpec) -> TrialWriter:
        """The sole right to write a trial, until the `with` block ends. Raises Busy if it's taken."""
        self._enter([spec])
        lock = TrialLock(self.path / "locks", spec.id)
        try:
            record = read_record(self._trial_path(spec.id), running=False)
            assert record is not None
            return TrialWriter(replace(record, config=spec.config), lock)
        except BaseException:
            lock.release()
            raise

    def _pin(self, specs: list[TrialSpec]) -> None:
        """An agent's defaults are pinned when the folder first gets a trial of it."""
        new = {
            (agent, family): defaults
            for spec in specs
            for agent, families in spec.pins.items()
            for family, defaults in families.items()
            if family not in self.defaults.get(agent, {})
        }
        if new:
            self.defaults.update(self.open(self.path).defaults)  # another command may have added some
            for (agent, family), defaults in new.items():
                self.defaults.setdefault(agent, {}).setdefault(family, defaults)
            write_json(self.path / MARKER, {"format": FORMAT, "defaults": self.defaults})

    def _trial_path(self, trial_id: str) -> Path:
        return self.path / "trials" / trial_id


def _order(record: TrialRecord) -> tuple[object, ...]:
    config = record.config
    return config["agent"], record.variant, config["env"], config["seed"], record.id
