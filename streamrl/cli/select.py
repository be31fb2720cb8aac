"""`streamrl select`."""

import argparse
import shlex
from pathlib import Path

from streamrl.errors import BadInput

_MOST_SEEDS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a run folder of tuning runs")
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
    from streamrl.analysis import selection
    from streamrl.analysis.ranking import ranking
    from streamrl.analysis.sources import load
    from streamrl.records import RunFolder

    if not 1 <= args.seeds <= _MOST_SEEDS:
        raise BadInput(f"--seeds must be from 1 to {_MOST_SEEDS}, not {args.seeds}")
    if args.top < 1:
        raise BadInput(f"--top must be at least 1, not {args.top}")
    folder = RunFolder.open(args.folder)
    user_code.search(folder.code)
    contests = selection.contests(load([folder.path]), args.per)
    decided = [contest for contest in contests if contest.ranking.ranked]
    if not decided:
        raise BadInput(
            f"no run in {args.folder} has a final score yet; `streamrl status` shows how far they are"
        )

    console = Console(markup=False, highlight=False, emoji=False)
    for contest in contests:
        console.print(*ranking(contest.ranking, contest.name, args.top), sep="\n")
    console.print()
    for contest in contests:
        lacking = [f"{contest.name}: no run has a final score, so it has no winner."]
        for warning in selection.warnings(contest) if contest in decided else lacking:
            console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    if args.out:
        _write(args.out, selection.confirmation_space(folder, decided, args.seeds, args.out), args.force)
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
