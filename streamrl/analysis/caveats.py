"""What a reader must know before trusting a ranking, in words. Reports and the terminal say the same."""

from collections import Counter
from collections.abc import Iterator, Sequence

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.identity import grouped
from streamrl.analysis.labels import counted, listed, steps_text
from streamrl.analysis.results import TREATMENTS, Configuration, Run
from streamrl.analysis.returns import BASES, Basis, is_evaluated
from streamrl.analysis.scales import task_title

_UNUSUAL: tuple[Basis, ...] = ("earlier", "unfinished", "estimated", "unseen")
_MOST_CONFLICTS = 5


def scored_by(c: Configuration) -> str:
    if not c.settings:
        return "as given"
    return "evaluations" if is_evaluated(c.settings) else "training episodes"


def inexact_resumes(c: Configuration) -> int:
    return sum(record.inexact_resumes for record in c.records)


def horizons(configurations: Sequence[Configuration]) -> set[int]:
    """The steps of each environment, in the runs that are scored by episodes still in progress."""
    open_ended = (c for c in configurations if any(r.basis in ("unfinished", "estimated") for r in c.runs))
    return {c.steps // int(c.settings.get("num_envs", 1)) for c in open_ended}


def caveats(benchmark: Benchmark) -> Iterator[str]:
    if not benchmark.further:
        yield from _about_runs([run for c in benchmark.configurations for run in c.runs])
    if not benchmark.ranked:
        yield "No run has a final score yet, so nothing is ranked."
        return
    yield from _about_games(benchmark)
    yield from _about_fairness(benchmark.ranked)


def _about_runs(runs: Sequence[Run]) -> Iterator[str]:
    outcomes, bases = Counter(run.outcome for run in runs), Counter(run.basis for run in runs)
    for outcome, treatment in TREATMENTS.items():
        if outcomes[outcome]:
            yield f"{outcome.capitalize()} ({counted(outcomes[outcome], 'run')}): {treatment}."
    for basis in (basis for basis in _UNUSUAL if bases[basis]):
        yield f"For {counted(bases[basis], 'run')}, the score is the mean return {BASES[basis]}."
    conflicts = [run for run in runs if run.conflict]
    for run in conflicts[:_MOST_CONFLICTS]:
        yield f"Copies of trial {run.name} differ: {run.conflict}."
    if more := conflicts[_MOST_CONFLICTS:]:
        yield f"Copies differ for {counted(len(more), 'more trial')}: {listed(run.name for run in more)}."
    records = [run.record for run in runs if run.record]
    if inexact := [record.inexact_resumes for record in records if record.inexact_resumes]:
        yield (
            f"{counted(sum(inexact), 'inexact resume')} in {counted(len(inexact), 'run')}: some state could"
            " not be saved, so these runs differ from uninterrupted ones."
        )
    if lengthened := [record for record in records if record.continued_from]:
        yield (
            f"{counted(len(lengthened), 'run')} continued a shorter one. The two share their first steps,"
            " so they are not independent, and a budget counts those steps once."
        )
    if branched := [record for record in records if record.config.get("start_from")]:
        origins = listed(sorted({str(record.config["start_from"]) for record in branched}), 3)
        yield (
            f"{counted(len(branched), 'run')} began from a trained agent (start_from={origins}). Steps,"
            " curves and budgets count from there, and leave out that agent's training."
        )


def _about_games(benchmark: Benchmark) -> Iterator[str]:
    runs = [run for c in benchmark.configurations for run in c.runs]
    if aside := sorted({run.task for run in runs if run.is_aside}.intersection(benchmark.all_games)):
        yield f"Outside Atari-57, so with no human score and not ranked: {listed(map(task_title, aside))}."
    if unshared := [task for task in benchmark.all_games if task not in benchmark.games + aside]:
        yield f"This ranking omits games that some configuration lacks: {listed(map(task_title, unshared))}."
    if lacking := [c.label for c in benchmark.unranked if not c.outcomes["pruned"]]:
        yield f"Not in this ranking, for want of a score on each of its games: {listed(lacking)}."
    counts = [benchmark.runs_per_game(c) for c in benchmark.ranked]
    if any(len(set(runs_per_game)) > 1 for runs_per_game in counts):
        yield "Some games have more runs than others. Every game still weighs the same."
    if any(1 in runs_per_game for runs_per_game in counts):
        yield "A game with one run adds no width to an interval, so its variation between seeds is not shown."


def _about_fairness(ranked: Sequence[Configuration]) -> Iterator[str]:
    if len({str(sorted(c.protocol.items())) + ("" if c.settings else c.sources[0]) for c in ranked}) > 1:
        yield "These scores come from different protocols or sources. They are compared, but never pooled."
    own = [c for c in ranked if c.settings]
    for agent, group in grouped(own, lambda c: c.agent).items():
        if len(versions := sorted({c.algorithm for c in group})) > 1:
            yield (
                f"streamrl's training code for {agent} changed between runs (algorithm={listed(versions)})."
                " Its versions are compared, but never pooled."
            )
    if len(budgets := sorted({c.steps for c in own})) > 1:
        yield f"Runs differ in length: {listed(map(steps_text, budgets))} steps."
    if len(grouped(own, scored_by)) > 1:
        yield "Some configurations are scored by evaluations, and others by training episodes."
    if len(lengths := sorted(horizons(own))) > 1:
        yield (
            f"Episodes in progress had {listed(map(steps_text, lengths))} steps to earn their return in, so"
            " these scores can't be compared. A lower max_episode_steps gives all the same."
        )
