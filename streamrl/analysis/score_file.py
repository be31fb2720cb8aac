"""The cells of a score CSV, however a spreadsheet saved it."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from streamrl.analysis.cells import as_written
from streamrl.errors import BadInput

REQUIRED = ("agent", "game", "run", "score")
# Other headers for a column. Those with a prefix also settle a doubt, which `stated` passes on.
_COLUMNS = {name: name for name in (*REQUIRED, "protocol", "outcome")} | {
    "seed": "run",
    "algorithm": "agent",
    "method": "agent",
    "env": "game",
    "environment": "game",
    "task": "game",
    "return": "score",
    "atarigame": "game",
    "minatargame": "game",
    "rawscore": "score",
    "normalisedscore": "score",
    "normalizedscore": "score",
    "normalisedscorepercent": "score",
    "normalizedscorepercent": "score",
}
_SUMMARIES = r"mean|avg|average|median|iqm|std\w*|sd|sem?|min|max|best|total|all|overall"
_LENGTHS = r"(total|global|num|env|training)?(time)?(step|frame)s?"
_MAX_MEGABYTES = 20
_LINES_ABOVE_HEADER = 20
# pandas would drop a thousands mark wherever it stood, and read 12,5 as 125.
_NUMBER = r"[+-]?([1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|\d*)(\{decimal}\d*)?([eE][+-]?\d+)?"


def read_rows(path: Path) -> tuple[pd.DataFrame, set[str]]:
    """A row for each run, indexed by line, with `score` as a number; and the headers of those columns."""
    try:
        if path.stat().st_size > _MAX_MEGABYTES * 2**20:
            raise BadInput(
                f"{path} is larger than {_MAX_MEGABYTES} MB; give one row per run, not per episode"
            )
        text = path.read_text(encoding="utf-8-sig")
        above, separator, header = _header(text)
        places = _places(path, header)
        cells = pd.read_csv(
            io.StringIO(text.split("\n", above)[-1]),
            sep=separator,
            header=None,
            names=range(max(line.count(separator) for line in text.split("\n")) + 1),
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            engine="python",
        )
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise BadInput(f"{path} is not a CSV file: {error}") from None
    cells = cells.fillna("").map(lambda cell: " ".join(cell.split())).set_axis(cells.index + above + 1)[1:]
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise BadInput(f"{path} has no rows under its header")
    width = max(place for place, name in enumerate(header) if name) + 1
    for line in cells.index[(cells.iloc[:, width:] != "").any(axis=1)]:
        raise BadInput(f"{path}, line {line} has more cells than the header; is a '{separator}' unquoted?")
    rows = pd.DataFrame({"protocol": "", "outcome": ""} | {name: cells[at] for name, at in places.items()})
    for name in rows:
        rows[name] = (
            rows[name].str.normalize("NFC" if name in ("agent", "protocol") else "NFKC").map(as_written)
        )
    for name in ("agent", "game", "run"):
        for line in rows.index[rows[name] == ""]:
            raise BadInput(f"{path}, line {line} has no {name}; every row under the header must be one run")
    for line, run in rows["run"][rows["run"].str.fullmatch(_SUMMARIES, case=False)].items():
        raise BadInput(f"{path}, line {line}: '{run}' sums up other runs; give only the runs themselves")
    if "outcome" not in places:  # which would say that a short run diverged
        for at in (at for at, name in enumerate(header) if re.fullmatch(_LENGTHS, name)):
            _check_lengths(path, rows, cells[at])
    return rows.assign(score=_scores(path, rows["score"], separator)), {header[at] for at in places.values()}


def _check_lengths(path: Path, rows: pd.DataFrame, cells: pd.Series) -> None:
    steps = pd.to_numeric(cells.str.replace(r"[, '_]", "", regex=True), errors="coerce")
    longest = steps.groupby([rows["agent"], rows["game"], rows["protocol"]]).transform("max")
    for line in rows.index[steps < 0.9 * longest]:
        raise BadInput(
            f"{path}, line {line}: this score is at {steps[line]:,.0f} steps, and another of that agent and"
            f" game at {longest[line]:,.0f}. Give final scores of one length, or add a protocol column"
        )


def _header(text: str) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the separator, and the columns' names."""
    candidates = [
        (
            above,
            separator,
            [
                re.sub(r"[\W_]", "", cell.lower().replace("%", "percent"))
                for cell in next(csv.reader([line], delimiter=separator), [])
            ],
        )
        for above, line in enumerate(text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER])
        for separator in ",;\t"
    ]
    return max(candidates, key=lambda found: len(_COLUMNS.keys() & found[2]))


def _places(path: Path, header: list[str]) -> dict[str, int]:
    """A column under its own name goes before one under another, such as `run` before `seed`."""
    places = {}
    for column in dict.fromkeys(_COLUMNS.values()):
        named = [at for at, name in enumerate(header) if name == column]
        match named or [at for at, name in enumerate(header) if _COLUMNS.get(name) == column]:
            case [at]:
                places[column] = at
            case [first, second, *_]:
                raise BadInput(f"{path} has two columns for {column}: {header[first]} and {header[second]}")
    if lacking := [name for name in REQUIRED if name not in places]:
        raise BadInput(f"{path} has no column {', '.join(lacking)}; a score CSV has {','.join(REQUIRED)}")
    return places


def _scores(path: Path, cells: pd.Series, separator: str) -> pd.Series:
    """All read with the one decimal mark that fits the column. An empty cell is NaN."""
    usual, other = (",", ".") if separator == ";" else (".", ",")
    readings = {usual: _numbers(cells, usual, other), other: _numbers(cells, other, usual)}
    unread = {mark: cells[(cells != "") & ~np.isfinite(numbers)] for mark, numbers in readings.items()}
    mark = min(unread, key=lambda mark: len(unread[mark]))
    for line, cell in unread[mark].items():
        raise BadInput(
            f"{path}, line {line}: score '{cell}' is not a finite number with the decimal mark"
            f" '{mark}' of the other rows. Leave the cell empty for a missing run"
        )
    if mark == usual and unread[other].empty:
        for line, cell in cells[cells.str.contains(other, regex=False)].items():
            raise BadInput(
                f"{path}, line {line}: '{other}' in score '{cell}' could mark decimals or thousands;"
                f" write decimals with '{usual}', and no thousands marks"
            )
    return readings[mark]


def _numbers(cells: pd.Series, decimal: str, thousands: str) -> pd.Series:
    cells = cells.str.replace("−", "-").str.replace("’", "'")
    fits = cells.str.fullmatch(_NUMBER.format(decimal=decimal, thousands=thousands)) & cells.str.match(
        r"[^eE]*\d"
    )
    plain = cells.str.replace(f"[{thousands} ']", "", regex=True).str.replace(decimal, ".")
    return plain.where(fits, "nan").astype(float)
