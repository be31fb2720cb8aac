"""What a reader must know before trusting a ranking, in words. Reports and the terminal say the same."""

from collections import Counter
from collections.abc import Iterable, Iterator

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.labels import grouped, steps_text
from streamrl.analysis.results import TREATMENTS, Configuration, Outcome
from streamrl.analysis.returns import is_evaluated
from streamrl.envs.games import title


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def scored_by(c: Configuration) -> str:
    if not c.settings:
        return "as given"
    return "evaluations" if is_evaluated(c.settings) else "training episodes"


def caveats(benchmark: Benchmark) -> Iterator[str]:
    ranked = benchmark.ranked
    outcomes: Counter[Outcome] = Counter(run.outcome for c in benchmark.configurations for run in c.runs)
    for outcome, treatment in TREATMENTS.items():
        if outcomes[outcome]:
            yield f"{outcome.capitalize()} ({counted(outcomes[outcome], 'run')}): {treatment}."
    if not ranked:
        yield "No run has a final score yet, so nothing is ranked."
        return
    if unshared := [env for env in benchmark.all_games if env not in benchmark.games]:
        yield f"Aggregates omit the games that some configuration lacks: {listed(map(title, unshared))}."
    if benchmark.unranked:
        names = listed(c.label for c in benchmark.unranked)
        yield f"Not ranked, for want of a score on the shared games: {names}."
    if any(len(set(benchmark.runs_per_game(c))) > 1 for c in ranked):
        yield "Some games have more runs than others. Every game still weighs the same."
    if any(min(benchmark.runs_per_game(c)) == 1 for c in ranked):
        yield "A game with one run adds no width to an interval, so its variation between seeds is not shown."
    if len({str(sorted(c.protocol.items())) + ("" if c.settings else c.sources[0]) for c in ranked}) > 1:
        yield "These scores come from different protocols or sources. They are compared, but never pooled."
    own = [c for c in ranked if c.settings]
    if len(budgets := sorted({c.steps for c in own})) > 1:
        yield f"Runs differ in length: {listed(map(steps_text, budgets))} steps."
    if len(grouped(own, scored_by)) > 1:
        yield "Some configurations are scored by evaluations, and others by training episodes."
