"""`streamrl forget`: remove trials from a run folder."""

import secrets
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter

from streamrl.cli.output import in_each_state, trials_in_words
from streamrl.errors import BadInput


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a run folder")
    add("filters", nargs="*", metavar="KEY=VALUE", help="ids, or such as state=failed lr=0.1 'seed=[3,4]'")
    add("--dry-run", action="store_true", help="list them, and remove nothing")
    add("--yes", "-y", action="store_true", help="don't ask first, as it does on a terminal")


def run(args: Namespace) -> int:
    from streamrl.cli.filters import matching
    from streamrl.cli.trial_table import trial_rows
    from streamrl.records import RunFolder

    records = RunFolder.open(args.folder).trials()
    if not args.filters:
        raise BadInput("say which trials to forget: their ids, or filters such as state=failed or lr=0.1")
    chosen = matching(records, args.filters)
    if not chosen:
        raise BadInput(f"no trial has {' '.join(args.filters)}, so nothing was removed")
    words = f"{trials_in_words(len(chosen))} ({in_each_state(Counter(record.state for record in chosen))})"
    print(trial_rows(chosen, records), flush=True)
    if args.dry_run or not (args.yes or not sys.stdin.isatty() or _agrees(f"Remove {words} for good?")):
        print(f"Kept {words}.")
        return 0
    for record in chosen:
        # Moved aside first, so that no reader or running worker meets half a trial.
        aside = record.path.rename(record.path.with_name(f".forgotten-{record.id}-{secrets.token_hex(2)}"))
        shutil.rmtree(aside, ignore_errors=True)
    print(f"Removed {words}. A command that asks for them again runs them afresh.")
    return 0


def _agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError, KeyboardInterrupt:
        return False
