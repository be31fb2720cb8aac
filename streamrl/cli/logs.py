"""`streamrl logs`: what a trial printed in a sweep, over all its attempts."""

import re
import sys
from argparse import ArgumentParser, Namespace

from streamrl.cli.output import closed_pipe_is_fine
from streamrl.errors import BadInput

# After a crash, Python lists every extension module that it had loaded.
_MODULES = re.compile(r"^Extension modules: .* \(total: \d+\)\n", re.MULTILINE)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")
    parser.add_argument("trial", nargs="+", metavar="TRIAL", help="its id, or the start of it, or filters")


def run(args: Namespace) -> int:
    from streamrl.cli.filters import matching
    from streamrl.records import RunFolder
    from streamrl.sweep.output import read_output

    records = matching(RunFolder.open(args.folder).trials(), args.trial)
    if not records:
        raise BadInput(f"no trial has {' '.join(args.trial)}")
    with closed_pipe_is_fine():
        for record in records:
            if len(records) > 1:
                print(f"=== {record.id} ===")
            if not (printed := read_output(record.path)):
                print(f"Trial {record.id} has printed nothing in a sweep.", file=sys.stderr)
            print(_MODULES.sub("", printed.decode(errors="replace")), end="", flush=True)
            if record.error:
                print(f"Its last failure: {record.error_summary}", file=sys.stderr)
    return 0
