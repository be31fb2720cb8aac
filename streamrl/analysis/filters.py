"""`KEY=VALUE` and `KEY!=VALUE`, which choose the runs that a report or a selection is about."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from streamrl.analysis.identity import ENV_ARGS, grouped, method_of, without_digest
from streamrl.analysis.labels import listed, value_text
from streamrl.analysis.scales import family_name, suite, task_title
from streamrl.errors import BadInput, unknown
from streamrl.records import TrialRecord
from streamrl.settings import Value
from streamrl.settings.values import BOOLEANS

type Facts = Mapping[str, Value]

FORM = re.compile(r"([A-Za-z_][\w.]*)(!?=)(.*)", re.DOTALL)
_OTHER_NAMES = {"envs": "env", "game": "env", "seeds": "seed", "variants": "variant", "trial": "id"}


@dataclass(frozen=True)
class Filter:
    key: str
    values: tuple[str, ...]
    excludes: bool = False

    @classmethod
    def parse(cls, text: str) -> Filter:
        found = FORM.fullmatch(text)
        if not found or not found[3].strip("[], "):
            raise BadInput(f"'{text}' is not a filter; write KEY=VALUE, KEY=A,B or KEY!=VALUE")
        values = tuple(value.strip() for value in found[3].strip("[] ").split(",") if value.strip())
        return cls(_OTHER_NAMES.get(found[1], found[1]), values, found[2] == "!=")

    def __str__(self) -> str:
        return f"{self.key}{'!=' if self.excludes else '='}{','.join(self.values)}"

    def keeps(self, facts: Facts) -> bool:
        """A run that has no such setting stays, so that a filter on one method's ε spares the baselines."""
        if self.key not in facts:
            return self.excludes or not self.key.startswith(ENV_ARGS)
        return any(means(self.key, wanted, facts[self.key]) for wanted in self.values) != self.excludes

    def check(self, every: Sequence[Facts]) -> None:
        """Refuses a key or a value that no run has, which is most likely misspelt."""
        present = {facts[self.key] for facts in every if self.key in facts}
        if not present:
            raise unknown("filter", self.key, sorted({key for facts in every for key in facts}))
        for wanted in self.values:
            if not any(means(self.key, wanted, value) for value in present):
                there = listed(sorted(map(value_text, present)), 16)
                raise BadInput(f"no run has {self.key}={wanted}. There are: {there}")


def means(key: str, wanted: str, value: Value) -> bool:
    """Whether a user who types `key=wanted` means `value`."""
    if key == "id":
        return str(value).startswith(wanted.lower())
    if isinstance(value, bool):
        return BOOLEANS.get(wanted.lower()) is value
    if not isinstance(value, str):
        try:
            return float(wanted) in (value, float(value_text(value)))  # as a label rounds it, too
        except ValueError:
            return False
    names = {value, without_digest(value), value.rpartition("@")[2]}
    if key == "env":
        if value in suite(wanted):
            return True
        names |= {task_title(value), value.partition("/")[2], family_name(value)}
    if ".py:" in wanted:  # a trial keeps the file's name, and not its folder
        names |= {name.rpartition("/")[2] for name in names}
        wanted = wanted.rpartition("/")[2]
    return wanted.casefold() in {name.casefold() for name in names}


def merged(filters: Iterable[Filter]) -> list[Filter]:
    """`lr=1 lr=2` is `lr=1,2`."""
    alike = grouped(filters, lambda f: (f.key, f.excludes))
    return [
        Filter(key, tuple(v for f in same for v in f.values), excludes)
        for (key, excludes), same in alike.items()
    ]


def facts_of(record: TrialRecord) -> Facts:
    about = {"id": record.id, "state": record.state, "method": method_of(record), "variant": record.variant}
    return record.config | about | ({"algorithm": record.algorithm} if record.algorithm else {})


def passing[Item](
    items: Iterable[Item], facts: Callable[[Item], Facts], filters: Sequence[Filter]
) -> list[Item]:
    return [item for item in items if not filters or all(f.keeps(facts(item)) for f in filters)]
