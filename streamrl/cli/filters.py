"""Choosing a folder's trials by id, state or setting, as `status`, `logs` and `forget` do."""

from collections.abc import Sequence

from streamrl.analysis.identity import method_of
from streamrl.errors import BadInput, unknown
from streamrl.records.record import STATES, TrialRecord
from streamrl.settings import Value

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def matching(records: Sequence[TrialRecord], filters: Sequence[str]) -> list[TrialRecord]:
    """Each filter is an id's start, or `KEY=VALUE`, or `KEY=[A,B]`. Keys must all match, and values any."""
    wanted: dict[str, list[str]] = {}
    for word in filters:
        key, equals, text = (part.strip() for part in word.partition("="))
        key, text = (key, text) if equals else ("id", key.rstrip("/").rpartition("/")[2])
        values = [text, *(value.strip(" '\"") for value in text.strip("[]").split(","))]
        if not (key and all(values)):
            raise BadInput(f"expected a trial's id or KEY=VALUE, not '{word}'")
        key = key if key.lower().startswith("env_args.") else key.lower()
        wanted.setdefault(key, []).extend(values)
        _check(records, key, values[1:])
    return [r for r in records if all(any(_has(r, key, v) for v in values) for key, values in wanted.items())]


def _check(records: Sequence[TrialRecord], key: str, values: list[str]) -> None:
    known = {"id", "state", "variant", "method", "cause"}.union(*(record.config for record in records))
    if key not in known:
        raise unknown("filter", key, sorted(known))
    for value in values:
        if key == "state" and value.lower() not in STATES:
            raise unknown("state", value, STATES)
        if key == "id" and (count := sum(_has(record, key, value) for record in records)) != 1:
            raise BadInput(f"{count or 'no'} trials have an id that starts with '{value}'")


def _has(record: TrialRecord, key: str, text: str) -> bool:
    if key == "id":
        return record.id.startswith(text.lower())
    own = {
        "state": record.state,
        "variant": record.variant,
        "method": method_of(record),
        "cause": record.cause,
    }
    value = own[key] if key in own else record.config.get(key)
    return value is not None and _equals(value, text)


def _equals(value: Value, text: str) -> bool:
    if isinstance(value, bool):
        return _WORDS.get(text.lower()) is value
    if isinstance(value, str):  # a user's code may be named without its digest
        return text.lower() in (value.lower(), value.lower().rpartition("@")[0])
    try:
        return float(text) == value
    except ValueError:
        return False
