"""Each trial once, however many folders hold a copy of it and in whatever order they are given."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamrl.analysis.identity import configuration_key, grouped, task_of
from streamrl.records import TrialRecord


class Chosen(NamedTuple):
    record: TrialRecord
    conflict: str  # empty unless another copy says something else


def one_of_each(records: Iterable[TrialRecord]) -> Iterator[Chosen]:
    """Copies that ran under different protocols or algorithms are different results, and are all kept."""
    repeats = grouped(records, lambda r: (task_of(r), int(r.config["seed"]), configuration_key(r)))
    for _, same in sorted(repeats.items()):
        started = grouped((record for record in same if record.protocol), _conditions) or {"": same}
        for _, copies in sorted(started.items()):
            yield _choose(copies) if len(copies) > 1 else Chosen(copies[0], "")


def _choose(copies: list[TrialRecord]) -> Chosen:
    """A finished copy, else the furthest. Among those, an exact one, and then the first to have run."""
    digests = {record.path: _digest(record) for record in copies}

    def preference(record: TrialRecord) -> tuple[object, ...]:
        began = record.attempts[0]["time"] if record.attempts else ""
        standing = (not record.finished, -record.step, record.inexact_resumes, began)
        return *standing, digests[record.path], record.state, not record.variant, record.variant, record.path

    def said(record: TrialRecord) -> tuple[object, ...]:
        return record.state, record.step, digests[record.path]

    best, *others = sorted(copies, key=preference)
    differing = [record for record in others if said(record) != said(best)]
    if not differing:
        return Chosen(best, "")
    rivals = " and ".join(
        _where(record) + (", with other returns" if said(record)[:2] == said(best)[:2] else "")
        for record in differing
    )
    return Chosen(best, f"the copy in {_where(best)} counts, and not that in {rivals}")


def _where(record: TrialRecord) -> str:
    return f"{record.path.parents[1]} ({record.state} at step {record.step:,})"


def _digest(record: TrialRecord) -> str:
    return hashlib.sha256(record.csv("episodes") + record.csv("evaluations")).hexdigest()


def _conditions(record: TrialRecord) -> str:
    return json.dumps([record.protocol, record.algorithm], sort_keys=True)
