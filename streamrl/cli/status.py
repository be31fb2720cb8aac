"""`streamrl status`: a folder's progress by method, its jobs and failures, and its trials."""

import json
import shlex
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from streamrl.cli.output import closed_pipe_is_fine, duration, in_each_state, padded, trials_in_words

if TYPE_CHECKING:
    from streamrl.launch.slurm import Job
    from streamrl.records import TrialRecord

_MOST_ROWS, _MOST_CAUSES, _MOST_ENDED_JOBS = 20, 10, 5


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a run folder")
    add(
        "filters",
        nargs="*",
        metavar="KEY=VALUE",
        help="list these trials: ids, or such as state=failed lr=0.1",
    )
    add("--all", action="store_true", help="list every trial, however many")
    add("--json", action="store_true", help="print every field, with whole tracebacks")


def run(args: Namespace) -> int:
    from streamrl.cli.filters import matching
    from streamrl.cli.trial_table import trial_rows
    from streamrl.launch import slurm
    from streamrl.records import STATES, RunFolder
    from streamrl.records.cuts import read_forecast
    from streamrl.sweep.time_left import seconds_left

    folder = RunFolder.open(args.folder)
    every = folder.trials()
    records = sorted(matching(every, args.filters), key=lambda record: STATES.index(record.state))
    forecast, jobs = read_forecast(folder.path), slurm.jobs(folder.path)
    ends = seconds_left(every, forecast) or {}
    counts = Counter(record.state for record in records)
    with closed_pipe_is_fine():
        if args.json:
            summary = {"counts": counts, "seconds_left": _last_end(records, ends)}
            queue = {"slurm": slurm.describe(folder.path), "jobs": [asdict(job) for job in jobs]}
            print(json.dumps(summary | queue | {"trials": [_fields(record) for record in records]}))
            return 0
        if not records:
            print(f"No trial has {' '.join(args.filters)}." if args.filters else "0 trials")
            return 0
        left = f"; about {duration(end)} left" if (end := _last_end(records, ends)) else ""
        total = f"{trials_in_words(len(records))}: {in_each_state(counts)}{left}"
        out = shlex.quote(args.folder)
        listed = args.filters or args.all or len(records) <= _MOST_ROWS
        parts = [
            _by_method(records, forecast, ends),
            "\n".join([total, *_mixed_algorithms(records)]),
            "\n".join(_jobs(jobs)),
            "\n".join(_failures(records, out)),
            trial_rows(records, every)
            if listed
            else f"`streamrl status {out} state=running` lists trials; so does --all.",
        ]
        print("\n\n".join(filter(None, parts)))
    return 0


def _fields(record: TrialRecord) -> dict[str, object]:
    derived = ("versions", "changed_versions", "inexact_resumes")
    return record.to_json() | {name: getattr(record, name) for name in derived}


def _last_end(records: Sequence[TrialRecord], ends: Mapping[str, float]) -> float | None:
    return max((ends[record.id] for record in records if record.id in ends), default=None)


def _by_method(records: Sequence[TrialRecord], forecast: Mapping[str, int], ends: Mapping[str, float]) -> str:
    from streamrl.analysis.identity import grouped, method_of

    states = list(dict.fromkeys(record.state for record in records))
    rows = [("method", "trials", *states, "steps", "time left")]
    for method, group in sorted(grouped(records, method_of).items()):
        counts, end = Counter(record.state for record in group), _last_end(group, ends)
        goals = [
            r.step if r.finished or r.state == "pruned" else forecast.get(r.id, int(r.config["steps"]))
            for r in group
        ]
        taken = sum(min(record.step, goal) for record, goal in zip(group, goals, strict=True))
        share = f"{100 * taken // sum(goals) if sum(goals) else 100}%"
        cells = (f"{counts[state]:,}" if counts[state] else "" for state in states)
        rows.append((method, f"{len(group):,}", *cells, share, duration(end) if end else ""))
    return padded(rows, "<" + ">" * (len(states) + 3))


def _mixed_algorithms(records: Sequence[TrialRecord]) -> Iterator[str]:
    from streamrl.analysis.identity import agent_of, grouped

    started = grouped((r for r in records if r.attempts), lambda r: (agent_of(r), r.config["env"]))
    mixed = {agent for (agent, _), group in started.items() if len({r.algorithm for r in group}) > 1}
    for agent in sorted(mixed):
        yield f"streamrl's code for {agent} changed between trials. Reports keep its versions apart."


def _jobs(jobs: Sequence[Job]) -> Iterator[str]:
    ended = [job for job in jobs if not job.live]
    if earlier := ended[:-_MOST_ENDED_JOBS]:
        yield f"Slurm: earlier jobs: {in_each_state(Counter(job.state for job in earlier))}"
    for job in (job for job in jobs if job not in earlier):
        details = [
            job.state + (f" ({job.reason})" if job.reason else ""),
            job.allocation and f"allocation {job.allocation}",
            job.state == "running" and job.nodes and f"on {job.nodes}",
            not job.live and job.message,
            job.log and f"log {job.log}",
        ]
        yield f"Slurm: job {job.id} {', '.join(str(detail) for detail in details if detail)}"


def _failures(records: Sequence[TrialRecord], out: str) -> Iterator[str]:
    from streamrl.analysis.identity import grouped

    failed = grouped((r for r in records if r.error and not r.finished), lambda record: record.error_summary)
    causes = sorted(failed.items(), key=lambda item: -len(item[1]))
    if causes:
        yield f"Failures (`streamrl logs {out} TRIAL` has a trial's output):"
    for summary, group in causes[:_MOST_CAUSES]:
        yield f"  {trials_in_words(len(group))}, {'such as ' * (len(group) > 1)}{group[0].id}: {summary}"
    if others := causes[_MOST_CAUSES:]:
        yield f"  and {trials_in_words(sum(len(group) for _, group in others))} with other errors"
