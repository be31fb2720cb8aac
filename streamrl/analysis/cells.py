"""Users' text in a CSV file. A spreadsheet would run a cell that starts like a formula."""

import re

_FORMULA = re.compile(r"'*(?!-\d+(\.\d*)?$)[=+\-@\t\r]")


def inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def as_written(cell: str) -> str:
    """Undoes `inert`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
