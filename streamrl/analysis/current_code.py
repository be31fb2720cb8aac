"""Leaves out the trials of a user's code that has since been edited and run again."""

from collections.abc import Collection, Iterator, Sequence

from streamrl.analysis.filters import Filter
from streamrl.analysis.identity import grouped, method_of, without_digest
from streamrl.records import TrialRecord

type Version = tuple[str, str]  # a setting, and its reference with the digest


def superseded(
    records: Sequence[TrialRecord], current: Collection[str], filters: Sequence[Filter]
) -> dict[Version, list[TrialRecord]]:
    """The trials of each older version, within each method, unless a filter names its digest.

    `current` has the references that the folder was last asked for. Without those, the last to start counts.
    """
    asked = {value.rpartition("@")[2] for f in filters if not f.excludes for value in f.values}
    uses = ((record, version) for record in records for version in _versions(record))
    older: dict[Version, list[TrialRecord]] = {}
    for found in grouped(uses, lambda use: (method_of(use[0]), without_digest(use[1][1]))).values():
        trials = {version: [r for r, _ in own] for version, own in grouped(found, lambda use: use[1]).items()}
        newest = [version for version in trials if version[1] in current]
        for version in trials.keys() - (newest or [max(trials, key=lambda v: min(map(_began, trials[v])))]):
            if version[1].rpartition("@")[2] not in asked:
                older.setdefault(version, []).extend(trials[version])
    return older


def _versions(record: TrialRecord) -> Iterator[Version]:
    for key, value in record.config.items():
        if isinstance(value, str) and key != "start_from" and without_digest(value) != value:
            yield key, value


def _began(record: TrialRecord) -> tuple[bool, str]:
    """A trial that has yet to start comes after all that have."""
    return not record.attempts, record.attempts[0]["time"] if record.attempts else ""
