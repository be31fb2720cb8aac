"""Sends a destination what it lacks of a run folder: ask what it has, send the rest, and ask again."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from streamrl.records import TrialRecord
from streamrl.tracking import client
from streamrl.tracking.content import Mark, run_id

BATCH_TRIALS = 50
PATIENCE_SECONDS = 60  # without any progress; enough to sit out a rate limit's minute


class Destination(Protocol):
    name: str
    threads: int
    can_append: bool

    def marks(self, records: Sequence[TrialRecord]) -> dict[str, Mark]:
        """How far each of these trials has arrived, by run id."""

    def send(self, record: TrialRecord, live: bool) -> None:
        """`live` says that more of a running trial will follow."""

    def close(self) -> None: ...


class Sync:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.arrived: dict[str, Mark] = {}
        self.sent: set[str] = set()
        self.problem = ""  # the latest round's

    def lacking(self, records: Iterable[TrialRecord]) -> list[TrialRecord]:
        """The trials that have started, and that aren't known to have arrived in full."""
        return [
            record
            for record in records
            if record.attempts and not self.arrived.get(run_id(record), Mark(-1, "")).covers(Mark.of(record))
        ]

    def round(
        self, records: Iterable[TrialRecord], live: bool, advance: Callable[[int], None] = lambda count: None
    ) -> bool:
        """Tries each lacking trial once; the next round sees if it arrived. False if nothing answered."""
        self.problem, answered = "", False
        lacking = self.lacking(records)
        with ThreadPoolExecutor(self.destination.threads) as pool:
            for start in range(0, len(lacking), BATCH_TRIALS):
                batch = lacking[start : start + BATCH_TRIALS]
                try:
                    self.arrived |= self.destination.marks(batch)
                except Exception as error:  # the client's errors share no base class
                    self.problem = client.explain(error)
                    return answered
                answered = True
                list(pool.map(lambda record: self._send(record, live), self.lacking(batch)))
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
            pause = min(2 * pause + 0.5, PATIENCE_SECONDS / 4)
        if lacking:
            self.problem = self.problem or "the server has not stored what was sent"
        return lacking

    def _send(self, record: TrialRecord, live: bool) -> None:
        try:
            self.destination.send(record, live)
            self.sent.add(record.id)
        except Exception as error:  # one trial's trouble must not hold back the others
            self.problem = f"trial {record.id}: {client.explain(error)}"


@contextmanager
def syncing(folder: Path, project: str) -> Iterator[Sync | None]:
    """A sync to where W&B's mode points, or None if that mode is `disabled`."""
    with client.session() as settings:
        from streamrl.tracking.offline import Offline
        from streamrl.tracking.online import Online

        if settings.mode == "disabled":
            yield None
            return
        offline = settings.mode in ("offline", "dryrun")
        destination: Destination = Offline(folder, project) if offline else Online(project)
        with closing(destination):
            yield Sync(destination)
