"""The `streamrl` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from streamrl.errors import BadInput, unknown

COMMANDS = {
    "train": "Run one trial in this process, without Ray",
    "plan": "Count a space's trials and estimate their cost; starts nothing",
    "sweep": "Run what a folder lacks of a space, on Ray Tune",
    "submit": "Run a sweep on Slurm, over as many allocations as it takes",
    "status": "Show a run folder's progress, time left, jobs and failures",
    "logs": "Print what a trial printed, over all its attempts",
    "forget": "Remove trials by id, state or setting",
    "evaluate": "Play finished agents, with a video if asked",
    "export": "Print a run folder's episodes, or another table, as CSV",
    "report": "Write an HTML report, figures and tables from run folders or score CSVs",
    "select": "Rank configurations, and write a space that confirms the winners",
    "sync": "Send W&B what it lacks of a run folder",
    "dashboard": "Create a W&B dashboard for a run folder",
    "doctor": "Check this node",
    "bench": "Time this node",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if not words or words[0].startswith("-"):
            overview = _overview()
            overview.parse_args(words)
            overview.print_help()
            return 2
        name = words[0]
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS)
        if argv is None and name in ("train", "evaluate"):
            _restart_with_same_hashes()
        command = import_module(f"streamrl.cli.{name}")
        parser = argparse.ArgumentParser(prog=f"streamrl {name}", description=COMMANDS[name])
        command.add_arguments(parser)
        return command.run(parser.parse_intermixed_args(words[1:]))
    except BadInput as error:
        print(f"streamrl: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"streamrl: {error}", file=sys.stderr)
        return 1


def _restart_with_same_hashes() -> None:
    """Python reads the variable only as it starts. Another program that calls `main` is left running."""
    from streamrl.sweep.environment import SAME_HASHES

    program = Path(getattr(sys.modules["__main__"], "__file__", ""))
    is_ours = program.name == "streamrl" or program.parts[-2:] == ("streamrl", "__main__.py")
    if is_ours and not SAME_HASHES.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | SAME_HASHES)


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamrl",
        usage="streamrl COMMAND ...",
        description="commands:\n" + "\n".join(f"  {name:<11}{text}" for name, text in COMMANDS.items()),
        epilog="`streamrl COMMAND --help` describes one command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"streamrl {version('streamrl')}")
    return parser
