"""What an agent can do."""

from typing import NamedTuple


class Actions(NamedTuple):
    """One of `size` choices or, if `continuous`, a vector of `size` numbers."""

    size: int
    continuous: bool = False
