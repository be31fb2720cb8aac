"""Successive halving. Its decisions follow from the trials' records alone, so a kill changes none."""

import hashlib
import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from streamrl.analysis.identity import configuration_key, task_of
from streamrl.records import TrialRecord
from streamrl.records.cuts import Cut, Standing
from streamrl.sweep.rungs import Bracket, Configuration

type Records = Mapping[str, TrialRecord]


@dataclass
class Verdict:
    """What the records so far say of a bracket's trials."""

    until: dict[str, int] = field(default_factory=dict)  # the step that each may train to
    pruned: set[str] = field(default_factory=set)
    cuts: dict[str, Cut] = field(default_factory=dict)  # by name


def has_reached(record: TrialRecord, rung: int) -> bool:
    """A checkpoint at the rung is not enough: an evaluation may still be due there."""
    return record.finished or min(record.checkpoint_step, record.paused_at) >= rung


class Referee:
    """Decides for one bracket. `known` cuts are those of the same trials, which needn't be ranked again."""

    def __init__(self, bracket: Bracket, known: Mapping[str, Cut]) -> None:
        self.bracket = bracket
        self._cuts = dict(known)
        self._scores: dict[tuple[str, int], float] = {}

    def decide(self, records: Records, lost: Set[str]) -> Verdict:
        """A configuration ranks last at a rung that one of its `lost` trials can't reach."""
        verdict = Verdict()
        going, entrants = self.bracket.configurations, len(self.bracket.configurations)
        for rung, places in self.bracket.rungs:
            verdict.until |= {spec.id: rung for configuration in going for spec in configuration}
            short = [{spec.id for spec in c if not has_reached(records[spec.id], rung)} for c in going]
            there = [c for c, ids in zip(going, short, strict=True) if not ids]
            out = [c for c, ids in zip(going, short, strict=True) if ids and ids <= lost]
            if awaited := entrants - len(there) - len(out):
                going = self._leaders(there, records, rung, places - awaited)
            else:
                name = _name(there, out, rung, places)
                if name not in self._cuts:
                    self._cuts[name] = self._cut(there, out, records, rung, places)
                cut = verdict.cuts[name] = self._cuts[name]
                verdict.pruned.update(*(standing.ids for standing in cut.pruned))
                going = [c for c in going if c[0].id not in verdict.pruned]
            entrants = places
        verdict.until |= {spec.id: self.bracket.steps for configuration in going for spec in configuration}
        return verdict

    def _cut(
        self, there: list[Configuration], out: list[Configuration], records: Records, rung: int, places: int
    ) -> Cut:
        from streamrl.analysis.halving import rank_at

        ranked = rank_at([records[spec.id] for c in there for spec in c], rung)
        standings = [Standing(*standing) for standing in ranked]
        standings += [Standing(ids, None) for ids in sorted(map(_ids, out))]
        return Cut(self.bracket.method, rung, tuple(standings[:places]), tuple(standings[places:]))

    def _leaders(
        self, there: list[Configuration], records: Records, rung: int, count: int
    ) -> list[Configuration]:
        """Those that survive even if all who are still on their way beat them. They keep the cores busy."""
        if count <= 0 or not there:
            return []
        from streamrl.analysis.halving import rank_at
        from streamrl.analysis.scales import NO_SCALE, scale_of

        for c in there:
            if (c[0].id, rung) not in self._scores:
                if scale_of({task_of(spec) for spec in c}) is NO_SCALE:  # scores then depend on the rivals
                    return []
                score = rank_at([records[spec.id] for spec in c], rung)[0].score
                self._scores[c[0].id, rung] = -math.inf if score is None else score
        return sorted(there, key=lambda c: (-self._scores[c[0].id, rung], configuration_key(c[0])))[:count]


def _ids(configuration: Configuration) -> tuple[str, ...]:
    return tuple(sorted(spec.id for spec in configuration))


def _name(there: list[Configuration], out: list[Configuration], rung: int, places: int) -> str:
    entrants = repr((sorted(map(_ids, there)), sorted(map(_ids, out)), places))
    return f"{rung}-{hashlib.sha256(entrants.encode()).hexdigest()[:12]}"
