"""The report's numbers for scripts: the content of summary.json."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import caveats, scored_by
from streamrl.analysis.labels import grouped, without_digest
from streamrl.analysis.listings import Budget
from streamrl.analysis.results import TREATMENTS, Configuration
from streamrl.analysis.sources import identity, method_of
from streamrl.records import TrialRecord

Budgets = Mapping[str, Budget]


def tuning_budgets(benchmark: Benchmark, tuning: Sequence[TrialRecord]) -> Budgets:
    """For each method, its runs in the tuning folders, or else its runs here if they try several settings."""
    searches = grouped(
        (r for r in tuning if r.step), lambda r: (r.path.parent, method_of(r), _agent(r))
    ).values()
    budgets = {}
    for method, group in benchmark.methods.items():
        own = [c for c in group if c.settings]
        # By the method's name where a search has it, and otherwise by its agent.
        alike = [
            search for search in searches if any(_agent(search[0]) == without_digest(c.agent) for c in own)
        ]
        named = [s for s in alike if method in (method_of(s[0]), f"{_agent(s[0])} {method_of(s[0])}")]
        records = [record for search in named or alike for record in search]
        if records:
            steps = sum(record.step for record in records)
            budgets[method] = Budget(len(set(map(identity, records))), len(records), steps)
        elif (tried := len({str(c.settings) for c in own})) > 1:
            runs = [run for c in own for run in c.runs if run.step]
            budgets[method] = Budget(tried, len(runs), sum(run.step for run in runs))
    return budgets


def _agent(record: TrialRecord) -> str:
    return without_digest(str(record.config["agent"]))


def summary(budgets: Mapping[Benchmark, Budgets]) -> dict[str, Any]:
    return {
        "aggregates": {c.label: b.estimates(c) for b in budgets for c in b.ranked},
        "benchmarks": {b.family: _benchmark(b, budgets[b]) for b in budgets},
        "configurations": {c.label: _configuration(c) for b in budgets for c in b.configurations},
    }


def _benchmark(benchmark: Benchmark, budgets: Budgets) -> dict[str, Any]:
    return {
        "scale": f"{benchmark.scale.name}: {benchmark.scale.meaning}",
        "games": benchmark.games,
        "ranking": [c.label for c in benchmark.ranked],
        "caveats": list(caveats(benchmark)),
        "probability_of_improvement": [
            {"x": x.label, "y": y.label, "estimate": estimate}
            for (x, y), estimate in benchmark.improvements.items()
        ],
        "tuning_budgets": {method: budget._asdict() for method, budget in budgets.items()},
    }


def _configuration(c: Configuration) -> dict[str, Any]:
    return {
        "method": c.method,
        "benchmark": c.family,
        "settings": c.settings,
        "sources": c.sources,
        "protocol": c.protocol,
        "scored_by": scored_by(c),
        "runs": {outcome: c.outcomes[outcome] for outcome in ("done", *TREATMENTS)},
        "exceptions": [
            {
                "name": run.name,
                "env": run.env,
                "seed": run.seed,
                "outcome": run.outcome,
                "step": run.step,
                "score": None if math.isnan(run.score) else run.score,
                "treatment": TREATMENTS[run.outcome],
                "error": run.error,
            }
            for run in c.runs
            if run.outcome != "done"
        ],
    }
