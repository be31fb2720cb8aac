"""What was spent on choosing each method's settings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.identity import agent_of, configuration_key, grouped, method_of, without_digest
from streamrl.analysis.labels import counted, steps_text
from streamrl.records import TrialRecord


class Budget(NamedTuple):
    configurations: int
    runs: int
    steps: int
    pruned: int = 0  # configurations that halving stopped
    full_steps: int = 0  # what the runs would have taken without it

    @classmethod
    def of(cls, records: Sequence[TrialRecord]) -> Budget:
        started = [record for record in records if record.step]
        pruned = [record for record in started if record.state == "pruned"]
        # A lengthened trial took over the steps of a shorter one, which count once.
        ids = {record.id for record in started}
        taken_over = (
            int(r.continued_from[1]) for r in started if r.continued_from and r.continued_from[0] in ids
        )
        steps = sum(record.step for record in started) - sum(taken_over)
        saved = sum(int(record.config["steps"]) - record.step for record in pruned)
        tried, stopped = (len({configuration_key(r) for r in group}) for group in (started, pruned))
        return cls(tried, len(started), steps, stopped, steps + saved if pruned else 0)

    def __str__(self) -> str:
        spent = f"{counted(self.configurations, 'configuration')}, {counted(self.runs, 'run')}"
        spent += f", {steps_text(self.steps)} steps"
        if self.pruned:
            share = self.steps / self.full_steps
            spent += f" ({share:.0%} of the full grid's, since halving pruned {self.pruned:,})"
        return spent

    def to_json(self) -> dict[str, int]:
        return {name: count for name, count in self._asdict().items() if count}


type Budgets = Mapping[str, Budget]


def tuning_budgets(benchmark: Benchmark, tuning: Sequence[TrialRecord]) -> Budgets:
    """For each method, its runs in the tuning folders, or else its runs here if they try several settings."""
    searches = grouped((r for r in tuning if r.step), lambda r: (method_of(r), agent_of(r)))
    budgets = {}
    for method, group in benchmark.methods.items():
        agents = {without_digest(c.agent) for c in group if c.settings}
        # By the method's name where a search has it, and otherwise by its agent.
        alike = [(name, agent) for name, agent in searches if agent in agents]
        named = [(name, agent) for name, agent in alike if method in (name, f"{agent} {name}")]
        if records := [record for search in named or alike for record in searches[search]]:
            budgets[method] = Budget.of(records)
        elif len({str(c.settings | {"steps": 0}) for c in group if any(run.step for run in c.runs)}) > 1:
            budgets[method] = Budget.of([record for c in group for record in c.records])
    return budgets
