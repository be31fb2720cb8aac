"""`streamrl select`."""

import argparse
import shlex
from pathlib import Path

from streamrl.errors import BadInput

_MOST_SEEDS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a run folder of tuning runs")
    parser.add_argument(
        "filters",
        metavar="KEY=VALUE",
        nargs="*",
        help="choose among these runs only; also KEY=A,B and KEY!=VALUE",
    )
    parser.add_argument(
        "--out", metavar="SPACE.yaml", type=Path, help="the space to write; without it, only rank"
    )
    parser.add_argument("--seeds", type=int, default=5, help="fresh seeds to confirm on (default: 5)")
    parser.add_argument(
        "--per",
        metavar="KEY",
        action="append",
        default=[],
        help="choose a winner for each value of a setting",
    )
    parser.add_argument("--top", type=int, default=10, help="rows to show for each method (default: 10)")
    parser.add_argument("--force", action="store_true", help="replace SPACE.yaml if it exists and differs")


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from streamrl import user_code
    from streamrl.analysis.budgets import Budget
    from streamrl.analysis.confirmation import confirmation_space
    from streamrl.analysis.current_code import superseded
    from streamrl.analysis.filters import Filter
    from streamrl.analysis.labels import counted
    from streamrl.analysis.ranking import ranking
    from streamrl.analysis.selection import selections, warnings
    from streamrl.analysis.sources import Sources
    from streamrl.records import RunFolder

    if not 1 <= args.seeds <= _MOST_SEEDS:
        raise BadInput(f"--seeds must be from 1 to {_MOST_SEEDS}, not {args.seeds}")
    if args.top < 1:
        raise BadInput(f"--top must be at least 1, not {args.top}")
    folder = RunFolder.open(args.folder)
    user_code.search(folder.code)
    filters = list(map(Filter.parse, args.filters))
    trials = Sources.read([folder.path]).only(filters).trials
    older = superseded([trial.record for trial in trials], folder.current_code(), filters)
    left_out = {record.id for records in older.values() for record in records}
    current = Sources([trial for trial in trials if trial.record.id not in left_out], [])
    methods = selections(current.configurations(), args.per)

    console = Console(markup=False, highlight=False, emoji=False)
    for (key, reference), records in sorted(older.items()):
        console.print(
            f"Left out {counted(len(records), 'trial')} of older code."
            f" To choose among those, add {key}={reference}",
            soft_wrap=True,
        )
    if not any(method.ranking.ranked for method in methods):
        raise BadInput(
            f"no run {'of the current code ' if older else ''}in {args.folder} has a final score yet;"
            " `streamrl status` shows how far they are"
        )
    for method in methods:
        console.print(*ranking(method.ranking, method.name, args.top), sep="\n")
        if (budget := Budget.of([r for c in method.ranking.configurations for r in c.records])).runs:
            console.print(f"Tuning budget: {budget}.", soft_wrap=True)
    console.print()
    for method in methods:
        for warning in warnings(method):
            console.print(f"Warning: {method.name}: {warning}", style="yellow", soft_wrap=True)
    if args.out:
        if not (decided := [method for method in methods if not method.objection]):
            raise BadInput(f"{args.out} is not written, since no method has a winner: {methods[0].objection}")
        _write(args.out, confirmation_space(folder, decided, args.seeds, args.out), args.force)
        out = args.folder.parent / args.out.stem
        out = out.with_name(f"{out.name}_confirmed") if out.resolve() == folder.path else out
        command = shlex.join(["streamrl", "sweep", str(args.out), "--out", str(out)])
        console.print(
            f"Wrote {args.out}. To confirm the winners on fresh seeds:\n  {command}", soft_wrap=True
        )
    return 0


def _write(path: Path, text: str, force: bool) -> None:
    from streamrl.records.files import replacing

    try:
        if path.exists() and path.read_bytes() != text.encode() and not force:
            raise BadInput(f"{path} exists and holds something else; choose another name, or add --force")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise BadInput(f"can't write {path}: {error.strerror}") from None
