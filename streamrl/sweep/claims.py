"""Shares a folder's trials between drivers. A worker takes seconds to start, and only then takes the lock."""

import secrets
from contextlib import suppress
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.records.lock import Beat, Busy, TrialLock, last_beats


class Claims:
    def __init__(self, folder: Path) -> None:
        self._claims, self._locks = folder / "claims", folder / "locks"
        self._own: dict[str, TrialLock] = {}
        self._first_seen: dict[str, Beat] = {}
        self._alive: set[str] = set()

    def check_folder(self) -> None:
        """Raises BadInput at once, where every trial would otherwise fail."""
        try:
            for locks in (self._claims, self._locks):
                TrialLock(locks, f"probe-{secrets.token_hex(4)}").release()
        except OSError as error:
            raise BadInput(f"can't write to {self._locks.parent}: {error.strerror}") from error

    def claim(self, trial_id: str) -> Path | None:
        """None if another command has the trial."""
        if last_beats(self._claims, trial_id) or last_beats(self._locks, trial_id):
            return None
        try:
            self._own[trial_id] = TrialLock(self._claims, trial_id)
        except Busy:
            return None
        return self._own[trial_id].path

    def release(self, trial_id: str) -> None:
        if claim := self._own.pop(trial_id, None):
            with suppress(OSError):  # its lease then runs out
                claim.release()

    def release_all(self) -> None:
        for trial_id in list(self._own):
            self.release(trial_id)

    def survey(self) -> dict[str, Beat | None]:
        """The trials that any command has, each with its worker's last beat if it has a worker yet."""
        claims, locks = last_beats(self._claims), last_beats(self._locks)
        beats = claims | {i: max(beat, claims.get(i, beat)) for i, beat in locks.items()}
        self._first_seen = {i: self._first_seen.get(i, beat) for i, beat in beats.items()}
        self._alive = {i for i, beat in beats.items() if beat.certain or beat > self._first_seen[i]}
        return dict.fromkeys(claims) | locks

    def is_alive(self, trial_id: str) -> bool:
        """Whether its holder has been seen alive. A lease outlasts a job that was killed on another node."""
        return trial_id in self._alive
