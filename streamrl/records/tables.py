"""A trial's tables: CSV files of numbers that only ever grow, or are cut back to a checkpoint."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from streamrl.records.files import retrying_stale

if TYPE_CHECKING:
    import pandas

# The columns that every trial has. A learner may add its own to episodes and telemetry.
COLUMNS = {
    "episodes": ("step", "return", "length"),
    "evaluations": ("step", "episode", "return"),
    "telemetry": ("step", "steps_per_second", "episodes", "mean_return"),
    "profile": ("step", "position", "periods", "grad_norm", "update_norm", "max_update"),
}
_COUNTS = {"step", "length", "episode", "episodes", "position", "periods", "achievements"}


def encode(rows: Iterable[Sequence[float | str]]) -> bytes:
    """Floats keep every digit, and NaN is an empty cell."""
    return "".join(",".join([str(x) if x == x else "" for x in row]) + "\n" for row in rows).encode()


@retrying_stale
def whole_lines(path: Path, size: int | None = None) -> bytes:
    """The first `size` bytes, less the torn row or the zeros that a crash can leave at the end."""
    try:
        with path.open("rb") as file:
            data = file.read(size).partition(b"\0")[0]
    except FileNotFoundError:
        return b""
    return data[: data.rfind(b"\n") + 1]


def header(name: str, data: bytes) -> list[str]:
    return data[: data.index(b"\n")].decode().split(",") if data else list(COLUMNS[name])


def to_frame(name: str, data: bytes) -> pandas.DataFrame:
    import pyarrow.csv

    columns = header(name, data)
    counts = _COUNTS.intersection(COLUMNS[name]) if name == "telemetry" else _COUNTS  # a probe names its own
    types = {column: "int64" if column in counts else "float64" for column in columns}
    table = pyarrow.csv.read_csv(
        io.BytesIO(data or encode([columns])),
        read_options=pyarrow.csv.ReadOptions(use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types),
    )
    return table.to_pandas(use_threads=False)
