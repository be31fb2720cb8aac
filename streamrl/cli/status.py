"""`streamrl status`: each trial's state, progress, speed and last error."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from streamrl.cli.output import closed_pipe_is_fine, in_each_state, trials_in_words

if TYPE_CHECKING:
    from streamrl.records import TrialRecord


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")
    parser.add_argument("--json", action="store_true", help="print every field, with whole tracebacks")


def run(args: Namespace) -> int:
    from streamrl.launch.slurm import describe
    from streamrl.records import STATES, RunFolder

    folder = RunFolder.open(args.folder)
    records = sorted(folder.trials(), key=lambda record: STATES.index(record.state))
    job = describe(folder.path)
    counts = Counter(record.state for record in records)
    with closed_pipe_is_fine():
        if args.json:
            print(json.dumps({"counts": counts, "slurm": job, "trials": [_fields(r) for r in records]}))
            return 0
        print(_table(records))
        print(f"\n{trials_in_words(len(records))}: {in_each_state(counts)}")
        if job:
            print("Slurm: " + ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in job.items()))
    return 0


def _fields(record: TrialRecord) -> dict[str, Any]:
    derived = ("versions", "changed_versions", "inexact_resumes")
    return record.to_json() | {name: getattr(record, name) for name in derived}


def _table(records: list[TrialRecord]) -> str:
    """Padded by hand: rich takes seconds over thousands of rows."""
    from streamrl.settings import OPERATIONAL

    values = defaultdict(set)
    for record in records:
        for key, value in record.config.items():
            values[record.config["agent"], record.variant, record.config["env"], key].add(value)
    hidden = OPERATIONAL | {"seed"}
    rows = [("trial", "state", "agent", "env", "seed", "step", "", "steps/s", "settings", "notes")]
    for record in records:
        config = record.config
        group = (config["agent"], record.variant, config["env"])
        swept = [f"{k}={v}" for k, v in config.items() if k not in hidden and len(values[*group, k]) > 1]
        rows.append(
            (
                record.id,
                record.state,
                str(config["agent"]),
                str(config["env"]),
                str(config["seed"]),
                f"{record.step:,}",
                f"{min(100, 100 * record.step // int(config['steps']))}%",
                f"{record.steps_per_second:,.0f}" if record.steps_per_second else "",
                " ".join([record.variant, *swept]).strip(),
                "; ".join(_notes(record)),
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<<<>>>><<", widths, strict=True))
    return "\n".join(line.format(*row).rstrip() for row in rows)


def _notes(record: TrialRecord) -> list[str]:
    notes = [record.error.splitlines()[0]] if record.error else []
    if record.state == "interrupted":
        notes.append(f"checkpoint at {record.checkpoint_step:,}")
    if resumes := len(record.attempts[1:]):
        inexact = f" ({record.inexact_resumes} inexact)" if record.inexact_resumes else ""
        notes.append(f"resumed {resumes}x{inexact}")
    return notes + [f"{name} {' -> '.join(seen)}" for name, seen in record.changed_versions.items()]
