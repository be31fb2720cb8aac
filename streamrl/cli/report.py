"""`streamrl report`."""

import argparse
from pathlib import Path

from streamrl.errors import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="a run folder, a CSV of agent,game,run,score, or a filter such as"
        " env=minatar/breakout, lr=0.1,1 or agent!=dqn",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="where to write (default: SOURCE/report)")
    parser.add_argument(
        "--style",
        "--labels",
        metavar="FILE.yaml",
        type=Path,
        help="the figures' labels, order, colours, smoothing and width",
    )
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

    from streamrl.analysis.benchmark import benchmarks
    from streamrl.analysis.filters import FORM, Filter
    from streamrl.analysis.ranking import ranking
    from streamrl.analysis.report import write_report
    from streamrl.analysis.sources import Sources, trials_of
    from streamrl.analysis.style import Style

    words = [word for word in args.sources if FORM.fullmatch(word) and not Path(word).exists()]
    filters, paths = (
        list(map(Filter.parse, words)),
        [Path(word) for word in args.sources if word not in words],
    )
    if not paths:
        raise BadInput("give a run folder or a score CSV")
    if args.out is None and (len(paths) > 1 or paths[0].is_file()):
        raise BadInput("--out is needed, unless the one source is a run folder")
    out = args.out or paths[0] / "report"
    style = Style.read(args.style) if args.style else Style()
    status = Console(stderr=True, markup=False)
    tuning = [trial.record for trial in trials_of(args.tuning)]
    sources = Sources.read(paths)
    configurations = sources.only(filters).configurations(
        lambda groups: track(
            groups, "Scoring", console=status, transient=True, disable=not status.is_terminal
        )
    )
    if not configurations:
        raise BadInput(f"{paths[0]} has no trials")
    if args.style:
        methods, others = sources.names()
        lines = methods | {name for c in configurations for name in (c.label, c.method)}
        style.check(lines, others, is_filtered=bool(filters))
    compared = benchmarks(configurations, style.order)
    with status.status("Computing intervals") as spinner:
        write_report(compared, out, style, tuning, words, lambda name: spinner.update(f"Drawing {name}"))
    console = Console(markup=False, highlight=False, emoji=False)
    for benchmark in compared:
        console.print(*ranking(benchmark, benchmark.title), sep="\n")
    console.print(f"\nReport: {out / 'index.html'}", soft_wrap=True)
    return 0
