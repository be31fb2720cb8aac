"""A row for each trial: its state, progress, speed, swept settings and last error."""

from collections import defaultdict
from collections.abc import Sequence

from streamrl.cli.output import padded
from streamrl.records import TrialRecord
from streamrl.settings import OPERATIONAL


def trial_rows(shown: Sequence[TrialRecord], among: Sequence[TrialRecord]) -> str:
    values = defaultdict(set)
    for record in among:
        for key, value in record.config.items():
            values[*_group(record), key].add(value)
    hidden = OPERATIONAL | {"seed"}
    rows = [("trial", "state", "agent", "env", "seed", "step", "", "steps/s", "settings", "notes")]
    for record in shown:
        config, group = record.config, _group(record)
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
    return padded(rows, "<<<<>>>><<")


def _group(record: TrialRecord) -> tuple[object, ...]:
    return record.config["agent"], record.variant, record.config["env"]


def _notes(record: TrialRecord) -> list[str]:
    notes = [record.error_summary] if record.error else []
    if record.state == "interrupted":
        notes.append(f"checkpoint at {record.checkpoint_step:,}")
    if resumes := len(record.attempts[1:]):
        inexact = f" ({record.inexact_resumes} inexact)" if record.inexact_resumes else ""
        notes.append(f"resumed {resumes}x{inexact}")
    return notes + [f"{name} {' -> '.join(seen)}" for name, seen in record.changed_versions.items()]
