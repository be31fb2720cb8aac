"""Sends a destination what it lacks of a run folder: ask what it has, send the rest, and ask again."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Protocol

from streamrl.errors import BadInput
from streamrl.records import RunFolder, TrialRecord
from streamrl.records.cuts import Cut, read_cuts
from streamrl.tracking import client
from streamrl.tracking.content import Progress, run_id

BATCH_TRIALS = 50
PATIENCE_SECONDS = 90  # without any progress; enough for a rate limit's minute, or for counts to settle twice
POLL_SECONDS = 10
MOST_BACK_OFF_SECONDS = 300
IDLE_PER_SCAN = 50  # a large folder is read less often, so that reading takes 2% of a core at most


class Destination(Protocol):
    name: str
    threads: int
    can_append: bool

    def progress(self, records: Sequence[TrialRecord]) -> dict[str, Progress]:
        """How far each of these trials has arrived, by run id."""

    def is_settling(self, record: TrialRecord) -> bool:
        """Whether rows that were sent may have yet to show, so that sending now could repeat them."""

    def send(self, record: TrialRecord, live: bool, cuts: Sequence[Cut]) -> None:
        """`live` says that more of a running trial will follow."""

    def close(self) -> None: ...


class Sync:
    def __init__(self, folder: RunFolder, destination: Destination) -> None:
        self.folder = folder
        self.destination = destination
        self.arrived: dict[str, Progress] = {}
        self.sent: set[str] = set()
        self.problem = ""  # the latest round's

    def lacking(self, records: Iterable[TrialRecord]) -> list[TrialRecord]:
        """The trials that have started, and that aren't known to have arrived in full."""
        return [
            record
            for record in records
            if record.attempts
            and not self.arrived.get(run_id(record), Progress(-1, "")).covers(Progress.of(record))
        ]

    def round(
        self, records: Iterable[TrialRecord], live: bool, advance: Callable[[int], None] = lambda count: None
    ) -> bool:
        """Tries each lacking trial once; the next round sees if it arrived. False if nothing answered."""
        self.problem, answered = "", False
        lacking = self.lacking(records)
        cuts = read_cuts(self.folder.path) if any(record.state == "pruned" for record in lacking) else []
        with ThreadPoolExecutor(self.destination.threads) as pool:
            for start in range(0, len(lacking), BATCH_TRIALS):
                batch = lacking[start : start + BATCH_TRIALS]
                try:
                    self.arrived |= self.destination.progress(batch)
                except Exception as error:  # the client's errors share no base class
                    self.problem = client.explain(error)
                    return answered
                answered = True
                ready = [record for record in self.lacking(batch) if not self.destination.is_settling(record)]
                list(pool.map(lambda record: self._send(record, live, cuts), ready))
                advance(start + len(batch))
        return True

    def complete(
        self, records: Sequence[TrialRecord], advance: Callable[[int], None] = lambda count: None
    ) -> list[TrialRecord]:
        """Repeats rounds for as long as they help, and gives the trials that are still lacking."""
        if not self.round(records, live=False, advance=advance):
            return self.lacking(records)
        progressed, pause = time.monotonic(), 0.0
        lacking = self.lacking(records)
        while lacking and time.monotonic() - progressed < PATIENCE_SECONDS:
            time.sleep(pause)
            self.round(lacking, live=False)
            before, lacking = lacking, self.lacking(lacking)
            if len(lacking) < len(before):
                progressed = time.monotonic()
            pause = min(2 * pause + 0.5, PATIENCE_SECONDS / 16)
        if lacking:
            self.problem = self.problem or "the server has not stored what was sent"
        return lacking

    def follow(
        self, wait: Callable[[float], bool], say: Callable[[str], None]
    ) -> Iterator[list[TrialRecord]]:
        """Sends what is new, and yields the folder's trials, until `wait(seconds)` says to stop."""
        pause, failing = 0.0, False
        while not wait(pause):
            began = time.process_time()
            try:
                records = self.folder.trials()
            except OSError, BadInput:  # shared file systems have bad moments
                pause = POLL_SECONDS
                continue
            usual = max(POLL_SECONDS, IDLE_PER_SCAN * (time.process_time() - began))
            self.round((r for r in records if self.destination.can_append or r.state != "running"), live=True)
            if self.problem and not failing:
                say(f"{self.problem}. Training goes on, and the mirror will try again.")
            failing = bool(self.problem)
            pause = max(usual, min(2 * pause, MOST_BACK_OFF_SECONDS)) if failing else usual
            yield records

    def _send(self, record: TrialRecord, live: bool, cuts: Sequence[Cut]) -> None:
        try:
            self.destination.send(record, live, cuts)
            self.sent.add(record.id)
        except Exception as error:  # one trial's trouble must not hold back the others
            self.problem = f"trial {record.id}: {client.explain(error)}"


@contextmanager
def syncing(folder: RunFolder, project: str) -> Iterator[Sync | None]:
    """A sync to where W&B's mode points, or None if that mode is `disabled`."""
    with client.session() as settings:
        from streamrl.tracking.offline import Offline
        from streamrl.tracking.online import Online

        if settings.mode == "disabled":
            yield None
            return
        offline = settings.mode in ("offline", "dryrun")
        destination: Destination = Offline(folder.path, project) if offline else Online(project)
        with closing(destination):
            yield Sync(folder, destination)
