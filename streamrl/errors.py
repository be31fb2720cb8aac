"""The error that users can fix themselves."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


class BadInput(ValueError):
    """Input that is refused. Commands print the message and exit with status 2."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> BadInput:
    """The error for a name that isn't valid, with the one that was meant if that is clear."""
    names = list(valid)
    meant = nearest(str(name), names)
    hint = f" Did you mean '{meant}'?" if meant else ""
    choices = f" Choices: {', '.join(names)}." if 1 < len(names) <= 16 else ""
    return BadInput(f"unknown {kind} '{name}'.{hint}{choices}")


def nearest(name: str, valid: Iterable[str]) -> str | None:
    """The name that `name` misspells. A shared prefix, such as `atari/`, makes no two names alike."""
    prefix, _, word = name.lower().rpartition("/")
    by_word: dict[str, str] = {}
    for known in sorted(valid, key=lambda known: known.lower().rpartition("/")[0] != prefix):
        by_word.setdefault(known.lower().rpartition("/")[2], known)
    for known in get_close_matches(word, by_word, cutoff=0.5):
        changes = SequenceMatcher(None, word, known).get_opcodes()
        edits = sum(max(end - start, to - at) for kind, start, end, at, to in changes if kind != "equal")
        # A slip of the fingers, or no more. AirRaid is not Riverraid.
        if edits <= (1 if len(word) < 8 else 2) or (edits == 2 and sorted(known) == sorted(word)):
            return by_word[known]
    return None
