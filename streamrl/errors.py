"""The error that users can fix themselves."""

from collections.abc import Iterable
from difflib import get_close_matches

_NEAR = 0.75  # a slip of the fingers. `ent_coef` and `ppo_clip` share letters too, and mean other things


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
    close = get_close_matches(word, by_word, n=1, cutoff=_NEAR if len(word) > 3 else 0.66)
    swapped = [known for known in by_word if sorted(known) == sorted(word)]
    return next((by_word[found] for found in (*close, *swapped)), None)
