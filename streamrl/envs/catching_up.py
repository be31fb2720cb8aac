"""What stands in for a game that a resume cut short, where its state can't be saved.

A long game is the likeliest to be in progress at a checkpoint, so to drop it would lower the mean score, and
to count it as it stands would too. Instead the restored policy plays new games, without learning or scoring,
until one has lasted as long. That one is a fair draw from the games that reach that age, and training goes on
in it. If none gets there within `patience`, the latest takes over the lost game's score and length.
"""


def patience(age: int) -> int:
    """The most steps to spend on standing in for a game of this many steps."""
    return max(30 * age, 10_000)
