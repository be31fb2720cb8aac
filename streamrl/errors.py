"""The error that users can fix themselves."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInput(ValueError):
    """Input that is refused. Commands print the message and exit with status 2."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> BadInput:
    """The error for a misspelled name, with the nearest valid one."""
    names = list(valid)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    choices = f" Choices: {', '.join(names)}." if 1 < len(names) <= 16 else ""
    return BadInput(f"unknown {kind} '{name}'.{hint}{choices}")
