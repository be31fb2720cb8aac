"""`streamrl report`."""

import argparse
from pathlib import Path

from streamrl.errors import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        type=Path,
        nargs="+",
        help="a run folder, or a CSV of agent,game,run,score",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="where to write (default: SOURCE/report)")
    parser.add_argument(
        "--tuning",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="a run folder that counts towards the methods' tuning budgets, but not their scores",
    )


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track

    from streamrl.analysis.ranking import ranking
    from streamrl.analysis.report import write_report
    from streamrl.analysis.sources import load, trials_of

    if args.out is None and (len(args.sources) > 1 or args.sources[0].is_file()):
        raise BadInput("--out is needed, unless the one source is a run folder")
    out = args.out or args.sources[0] / "report"
    status = Console(stderr=True, markup=False)
    tuning = trials_of(args.tuning)
    benchmarks = load(
        args.sources,
        lambda groups: track(
            groups, "Scoring", console=status, transient=True, disable=not status.is_terminal
        ),
    )
    if not benchmarks:
        raise BadInput(f"{args.sources[0]} has no trials")
    with status.status("Computing intervals") as spinner:
        write_report(benchmarks, out, tuning, lambda name: spinner.update(f"Drawing {name}"))
    console = Console(markup=False, highlight=False, emoji=False)
    for benchmark in benchmarks:
        console.print(*ranking(benchmark, benchmark.title), sep="\n")
    console.print(f"\nReport: {out / 'index.html'}", soft_wrap=True)
    return 0
