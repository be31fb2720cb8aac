"""What a sweep has left to do, going by its folder: which trials are due, and how far each may train."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from streamrl.records import Busy, RunFolder, TrialRecord
from streamrl.records.cuts import remove_cut, stored_cuts, write_cut, write_forecast
from streamrl.records.files import is_gone
from streamrl.records.record import SETTINGS
from streamrl.settings import Config
from streamrl.spaces import Halving, TrialSpec
from streamrl.sweep.halving import Referee, Verdict, has_reached
from streamrl.sweep.rungs import brackets


class Agenda:
    """`takes` says which of the trials are this command's. The others still count in halving's cuts."""

    def __init__(
        self,
        folder: RunFolder,
        specs: Sequence[TrialSpec],
        halving: Halving | None = None,
        takes: Callable[[Config], bool] = lambda config: True,
    ) -> None:
        self.folder = folder
        self.specs = {spec.id: spec for spec in specs}
        self.own = {spec.id: spec for spec in specs if takes(spec.config)}
        self.records = {spec.id: _unstarted(folder, spec) for spec in specs}
        self.records |= {record.id: record for record in folder.trials(self.specs)}
        self.forecast: dict[str, int] = {}
        self._lost: dict[str, str] = {}  # "failed" or "removed"
        known = stored_cuts(folder.path)
        referees = [Referee(bracket, known) for bracket in brackets(specs, halving)] if halving else []
        self._referees = {s.id: each for each in referees for c in each.bracket.configurations for s in c}
        self._places = {
            spec.id: place
            for referee in referees
            for place, configuration in enumerate(referee.bracket.configurations)
            for spec in configuration
        }
        self._verdicts = {referee: Verdict() for referee in referees}
        self._written: set[str] = set()
        for referee in referees:
            self._decide(referee)
        self._facts = {trial_id: self._facts_of(trial_id) for trial_id in self.specs}
        self._unpublished = set(self.specs)

    def outcome(self, trial_id: str) -> str | None:
        """How a trial has ended, if it has. One that failed under another command gets a try under this."""
        if (record := self.records[trial_id]).finished and self._lost.get(trial_id) != "removed":
            return record.state
        return self._lost.get(trial_id) or ("pruned" if trial_id in self._verdict(trial_id).pruned else None)

    def outcomes(self) -> Counter[str]:
        return Counter(filter(None, map(self.outcome, self.own)))

    def until(self, trial_id: str) -> int:
        return self._verdict(trial_id).until.get(trial_id) or int(self.specs[trial_id].config["steps"])

    def stage(self, trial_id: str) -> tuple[int, int]:
        """The rung that a trial is heading for, or 0 without halving; and its wave, to go in order of.

        Waves are seeds. Under halving they are configurations, whose scores are needed whole.
        """
        if self._referees:
            return self.until(trial_id), self._places[trial_id]
        return 0, int(self.specs[trial_id].config["seed"])

    def is_due(self, trial_id: str) -> bool:
        """False for a trial that has ended, or waits at a rung."""
        return not self.outcome(trial_id) and not has_reached(self.records[trial_id], self.until(trial_id))

    def read(self, ids: Iterable[str]) -> set[str]:
        """Reads these trials' records again. Gives the ids of all that may have become due."""
        before = {trial_id: self._facts[trial_id] for trial_id in ids}
        fresh = {record.id: record for record in self.folder.trials(before)}
        self.records |= fresh
        for trial_id in before:
            if trial_id not in fresh or is_gone(fresh[trial_id].path / SETTINGS):
                self._lost[trial_id] = "removed"
            elif self._lost.get(trial_id) == "removed":
                del self._lost[trial_id]
            self._facts[trial_id] = self._facts_of(trial_id)
        return self._review(
            {trial_id for trial_id, facts in before.items() if facts != self._facts[trial_id]}
        )

    def give_up(self, trial_id: str) -> set[str]:
        self._lost[trial_id] = "failed"
        return self._review({trial_id})

    def amend(self, trial_id: str, **changes: object) -> None:
        """Changes an unfinished trial's record, unless it is being written or can't be."""
        with suppress(Busy, OSError):
            if not is_gone(self.records[trial_id].path / SETTINGS):
                with self.folder.writer(self.specs[trial_id]) as writer:
                    if not writer.record.finished:
                        writer.update(**changes)
                    self.records[trial_id] = writer.record

    def publish(self) -> None:
        """Brings the folder's cuts and pruned states into line with the decisions."""
        if not self._unpublished:
            return
        cuts = {name: cut for verdict in self._verdicts.values() for name, cut in verdict.cuts.items()}
        for name in cuts.keys() - self._written:
            write_cut(self.folder.path, name, cuts[name])
            for other, cut in stored_cuts(self.folder.path).items():
                if other not in cuts and cut.ids & cuts[name].ids and cut.step <= cuts[name].step:
                    remove_cut(self.folder.path, other)
            self._written.add(name)
        for trial_id in self._unpublished:
            record, pruned = self.records[trial_id], self.outcome(trial_id) == "pruned"
            if pruned != (record.state == "pruned") and record.state != "failed":
                self.amend(trial_id, state="pruned" if pruned else "interrupted")
        write_forecast(self.folder.path, self.forecast, self.specs.keys())
        self._unpublished.clear()

    def _verdict(self, trial_id: str) -> Verdict:
        return self._verdicts[self._referees[trial_id]] if self._referees else _NO_HALVING

    def _facts_of(self, trial_id: str) -> tuple[object, ...]:
        """All of a trial that bears on the decisions."""
        record = self.records[trial_id]
        rung = min(record.paused_at, record.checkpoint_step)
        return rung, record.finished, _was_given_up(record), self._lost.get(trial_id)

    def _review(self, changed: set[str]) -> set[str]:
        for referee in {self._referees[trial_id] for trial_id in changed & self._referees.keys()}:
            changed |= self._decide(referee)
        self._unpublished |= changed & self._referees.keys()
        return changed

    def _decide(self, referee: Referee) -> set[str]:
        """Gives the ids of the trials whose fate has changed."""
        bracket, old = referee.bracket, self._verdicts[referee]
        others = (s.id for c in bracket.configurations for s in c if s.id not in self.own)
        lost = self._lost.keys() | {trial_id for trial_id in others if _was_given_up(self.records[trial_id])}
        new = self._verdicts[referee] = referee.decide(self.records, lost)
        changed = {
            trial_id for trial_id, _ in new.until.items() - old.until.items()
        } | new.pruned ^ old.pruned
        if changed:
            ranked = sorted(
                bracket.configurations, key=lambda c: (-new.until[c[0].id], c[0].id in new.pruned)
            )
            for configuration, distance in zip(ranked, bracket.distances, strict=True):
                self.forecast |= {spec.id: distance for spec in configuration}
        return changed


_NO_HALVING = Verdict()


def left_to_run(folder: RunFolder, specs: Sequence[TrialSpec], halving: Halving | None) -> list[TrialSpec]:
    """The trials that have neither finished nor been pruned. Writes nothing."""
    agenda = Agenda(folder, specs, halving)
    return [spec for spec in specs if not agenda.outcome(spec.id)]


def _unstarted(folder: RunFolder, spec: TrialSpec) -> TrialRecord:
    return TrialRecord(folder.path / "trials" / spec.id, spec.id, spec.config, spec.variant)


def _was_given_up(record: TrialRecord) -> bool:
    """Without a cause, it is between two tries."""
    return record.state == "failed" and record.cause is not None
