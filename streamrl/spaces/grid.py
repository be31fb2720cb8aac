"""A grid's axes: lists, evenly spaced ranges and seeded random draws."""

import math
import random
from collections.abc import Mapping, Sequence

from streamrl.errors import BadInput, unknown
from streamrl.settings.fields import Field
from streamrl.settings.values import Approximate, blaming
from streamrl.spaces.yaml_file import Section, lower_keys

MAX_TRIALS = 100_000

Axis = list[dict[str, object]]  # each point gives a value to one setting or more


def whole_number(name: str, given: object, low: int, high: int) -> int:
    with blaming(given):
        return int(Field(name=name, kind=int, bounds={"at least": low, "at most": high}).parse(given))


def axes(grid: Mapping[str, object]) -> list[Axis]:
    """One axis a setting, except that all random draws share one, as in a random search."""
    crossed: list[Axis] = []
    drawn: dict[str, Sequence[object]] = {}
    values: Sequence[object]
    for key, given in grid.items():
        with blaming(key):
            if isinstance(given, dict):
                given = lower_keys(given, key)
                values = _range(key, given)
            else:
                values = given if isinstance(given, list) else [given]
            if values in ([], [""]):
                raise BadInput(f"the grid of {key} is empty")
            if isinstance(given, dict) and "draws" in given:
                drawn[key] = values
                if len({len(draws) for draws in drawn.values()}) > 1:
                    raise BadInput(f"{' and '.join(drawn)} are drawn together, so they need equal draws")
            else:
                crossed.append([{key: value} for value in values])
    if drawn:
        crossed.append([dict(zip(drawn, point, strict=True)) for point in zip(*drawn.values(), strict=True)])
    return crossed


def _range(key: str, given: Section) -> list[Approximate]:
    words = ("log", "linear", "points", "draws", "seed")
    for word in given.keys() - set(words):
        raise unknown("key of a range", word, words)
    ends = given.get("log", given.get("linear"))
    shapes = [
        {scale, *count} for scale in ("log", "linear") for count in (["points"], ["draws"], ["draws", "seed"])
    ]
    if given.keys() not in shapes or not isinstance(ends, list) or len(ends) != 2:
        raise BadInput(f"a range of {key} is {{log: [LOW, HIGH], points: N}}; linear and draws go there too")
    end = Field(name=f"each end of {key}'s range", kind=float, bounds={"above": 0} if "log" in given else {})
    low, high = (float(end.parse(value)) for value in ends)
    if "points" in given:
        count = whole_number("points", given["points"], 2, MAX_TRIALS)
        positions = [i / (count - 1) for i in range(count)]
    else:
        # Seeded by name too, so that adding a setting or more draws leaves the earlier draws as they were.
        source = random.Random(f"{key}/{whole_number('seed', given.get('seed', 0), 0, 2**62)}")
        positions = [source.random() for _ in range(whole_number("draws", given["draws"], 1, MAX_TRIALS))]
    values = [low * (high / low) ** p if "log" in given else low + (high - low) * p for p in positions]
    # Rounding keeps labels short, and ids the same on machines whose `pow` differs in the last bit.
    spread = abs(high - low) / max(abs(low), abs(high)) if low != high else 1
    digits = 3 + round(-math.log10(spread))
    inner = [Approximate(f"{value:.{digits}g}") for value in values]
    return [Approximate(low), *inner[1:-1], Approximate(high)] if "points" in given else inner
