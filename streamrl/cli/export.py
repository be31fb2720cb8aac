"""`streamrl export`: one table of every trial, as CSV."""

import csv
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamrl.analysis.cells import inert
from streamrl.cli.output import closed_pipe_is_fine, in_each_state, trials_in_words

if TYPE_CHECKING:
    from streamrl.records import TrialRecord


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")
    parser.add_argument(
        "--table",
        default="episodes",
        choices=("episodes", "evaluations", "telemetry", "profile", "trials"),
        help="trials has each one's state and settings (episodes)",
    )
    parser.add_argument("--all-columns", action="store_true", help="add episodes' lengths and achievements")


def run(args: Namespace) -> int:
    from streamrl.records import RunFolder

    records = RunFolder.open(args.folder).trials()
    with closed_pipe_is_fine():
        if args.table == "trials":
            _trials(records)
        else:
            _table(records, args.table, args.all_columns or args.table != "episodes")
    if short := Counter(record.state for record in records if record.state != "done"):
        count = f"{short.total():,} of {trials_in_words(len(records))}"
        print(f"Not trained to the end: {count} ({in_each_state(short)}).", file=sys.stderr)
    return 0


def _trials(records: list[TrialRecord]) -> None:
    settings = _union([("agent", "env", "seed"), *(record.config for record in records)])
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["trial", "variant", "state", "step", *settings])
    for r in records:
        out.writerow(map(inert, [r.id, r.variant, r.state, r.step, *map(r.config.get, settings)]))


def _table(records: list[TrialRecord], name: str, all_columns: bool) -> None:
    from streamrl.records import COLUMNS
    from streamrl.settings.env_args import PREFIX

    columns = (
        _union([COLUMNS[name], *(r.columns(name) for r in records)]) if all_columns else ["step", "return"]
    )
    out = csv.writer(sys.stdout, lineterminator="\n")
    # Other arguments make another task, so rows that differ in them must not look alike.
    keys = [
        "agent",
        "env",
        "seed",
        *_union([key for key in r.config if key.startswith(PREFIX)] for r in records),
    ]
    out.writerow(map(inert, ["trial", *keys, *columns]))
    for record in records:
        rows = csv.reader(record.csv(name).decode().splitlines())
        header = next(rows, [])
        places = [header.index(column) if column in header else None for column in columns]
        trial = [record.id, *(inert(record.config.get(key)) for key in keys)]
        out.writerows(trial + ["" if place is None else row[place] for place in places] for row in rows)


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
