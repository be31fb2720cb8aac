"""The report's tables. Each is written as CSV and LaTeX, and shown on the page."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from streamrl.analysis.cells import inert
from streamrl.analysis.markup import latex
from streamrl.analysis.statistics import Estimate


class Spread(NamedTuple):
    """A mean over runs, and its standard error (NaN for one run)."""

    mean: float
    standard_error: float


Cell = str | int | float | Estimate | Spread | None

_PARTS = {Estimate: ("", " low", " high"), Spread: ("", " standard error")}


def number_text(value: float, like: float | None = None) -> str:
    """`value` to the decimal places that suit `like`: three below 1, and none from 100 up."""
    size = abs(value if like is None else like)
    places = sum(size < limit for limit in (1, 10, 100))
    return f"{value:z,.{places}f}".replace("-", "−")


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        point, low, high = (number_text(value, like=cell.point) for value in cell)
        return f"{point} [{low}, {high}]"
    if isinstance(cell, Spread):
        error = "" if math.isnan(cell.standard_error) else f" ± {number_text(cell.standard_error, cell.mean)}"
        return number_text(cell.mean) + error
    if isinstance(cell, float):
        return number_text(cell)
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def is_number(self) -> list[bool]:
        return [
            not any(isinstance(row[place], str) for row in self.rows) for place in range(len(self.columns))
        ]

    def write_csv(self, path: Path) -> None:
        """At full precision, with a column for each end of an interval."""
        parts = [
            max((_PARTS.get(type(row[place]), ("",)) for row in self.rows), key=len, default=("",))
            for place in range(len(self.columns))
        ]

        def flat(row: Sequence[Cell]) -> Iterator[object]:
            for cell, suffixes in zip(row, parts, strict=True):
                values = cell if isinstance(cell, tuple) else (cell, None, None)
                yield from map(_csv_value, values[: len(suffixes)])

        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            named = zip(self.columns, parts, strict=True)
            writer.writerow(_csv_value(name + suffix) for name, suffixes in named for suffix in suffixes)
            writer.writerows(map(flat, self.rows))

    def write_latex(self, path: Path) -> None:
        def line(cells: Sequence[Cell]) -> str:
            return " & ".join(latex(cell_text(cell)) for cell in cells) + r" \\"

        alignment = "".join("r" if is_number else "l" for is_number in self.is_number)
        head = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        body = [line(self.columns), r"\midrule", *map(line, self.rows), r"\bottomrule", r"\end{tabular}"]
        path.write_text("\n".join(head + body) + "\n", encoding="utf-8")


def _csv_value(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else inert(value)
