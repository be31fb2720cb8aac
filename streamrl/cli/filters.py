"""Choosing a folder's trials by id, state or setting, as `status`, `logs` and `forget` do."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streamrl.analysis.filters import Filter, facts_of, means, merged
from streamrl.errors import BadInput, unknown
from streamrl.records import STATES, TrialRecord


def matching(records: Sequence[TrialRecord], words: Sequence[str]) -> list[TrialRecord]:
    """Each word is a report's filter, or an id's start. Unlike there, a trial must have the setting."""
    if not words:
        return list(records)
    parsed = (Filter.parse(word if "=" in word else f"id={Path(word).name}") for word in words)
    filters = merged(each if "." in each.key else replace(each, key=each.key.lower()) for each in parsed)
    facts = [{**facts_of(record), "cause": record.cause or "none"} for record in records]
    for each in filters:
        if each.key not in ("state", "cause"):  # none may be in that state just now
            each.check(facts)
        for value in each.values:
            if each.key == "state" and value.lower() not in STATES:
                raise unknown("state", value, STATES)
            if each.key == "id" and (count := sum(means("id", value, r.id) for r in records)) > 1:
                raise BadInput(f"{count} trials have an id that starts with '{value}'")
    return [
        record
        for record, known in zip(records, facts, strict=True)
        if all(each.key in known and each.keeps(known) for each in filters)
    ]
