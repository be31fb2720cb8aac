"""The report's numbers for scripts: the content of summary.json."""

import math
from collections.abc import Mapping, Sequence

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.budgets import Budgets
from streamrl.analysis.caveats import caveats, inexact_resumes, scored_by
from streamrl.analysis.results import TREATMENTS, Configuration
from streamrl.analysis.rungs import rungs_of

type Json = dict[str, object]


def summary(benchmarks: Sequence[Benchmark], budgets: Mapping[Benchmark, Budgets]) -> Json:
    """A configuration's aggregates are from its family's main benchmark, or else on its own games."""
    ranked_in: dict[Configuration, Benchmark] = {}
    for b in benchmarks:
        ranked_in |= {
            c: b for c in b.ranked if c not in ranked_in and (not b.further or c.planned == set(b.games))
        }
    return {
        "aggregates": {c.label: b.estimates(c) for c, b in ranked_in.items()},
        "benchmarks": {b.key: _benchmark(b, budgets.get(b, {})) for b in benchmarks},
        "configurations": {
            c.label: _configuration(c) | {"ranked_in": ranked_in[c].key if c in ranked_in else None}
            for b in benchmarks
            if not b.further
            for c in b.configurations
        },
    }


def _benchmark(benchmark: Benchmark, budgets: Budgets) -> Json:
    return {
        "scale": f"{benchmark.scale.name}: {benchmark.scale.meaning}",
        "games": benchmark.games,
        "ranking": [c.label for c in benchmark.ranked],
        "ranked_by": [benchmark.value[c] for c in benchmark.ranked],
        "caveats": list(caveats(benchmark)),
        "probability_of_improvement": [
            {"x": x.label, "y": y.label, "estimate": estimate}
            for (x, y), estimate in benchmark.improvements.items()
        ],
        "tuning_budgets": {method: budget.to_json() for method, budget in budgets.items()},
        "cuts": [rung.to_json() for rung in rungs_of(benchmark)],
    }


def _configuration(c: Configuration) -> Json:
    return {
        "method": c.method,
        "benchmark": c.family,
        "settings": c.settings,
        "sources": c.sources,
        "protocol": c.protocol,
        "algorithm": c.algorithm,
        "scored_by": scored_by(c),
        "mean_scores": {task: scores.mean() for task, scores in c.scores.items()},
        "runs": {outcome: c.outcomes[outcome] for outcome in ("done", *TREATMENTS)},
        "inexact_resumes": inexact_resumes(c),
        "conflicts": {run.name: run.conflict for run in c.runs if run.conflict},
        "exceptions": [
            {
                "name": run.name,
                "env": run.task,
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
