"""The cuts that halving has made. Each is a file in `cuts/`, and can be worked out again from the trials."""

from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass
from pathlib import Path

from streamrl.records.files import read_json, write_json
from streamrl.records.record import RECORD

_FORECAST = "forecast.json"


@dataclass(frozen=True)
class Standing:
    """One configuration at a rung."""

    ids: tuple[str, ...]  # its trials, over seeds and games
    score: float | None  # None where it has none, as when a trial has failed


@dataclass(frozen=True)
class Cut:
    method: str
    step: int
    kept: tuple[Standing, ...]  # best first
    pruned: tuple[Standing, ...]

    @property
    def ids(self) -> set[str]:
        return {trial_id for standing in self.kept + self.pruned for trial_id in standing.ids}


def read_cuts(folder: Path) -> list[Cut]:
    """By method and step, without those whose pruned trials have all gone on since."""
    standing = [
        cut
        for cut in stored_cuts(folder).values()
        if any(_is_pruned(folder, trial_id) for loser in cut.pruned for trial_id in loser.ids)
    ]
    return sorted(standing, key=lambda cut: (cut.method, cut.step))


def stored_cuts(folder: Path) -> dict[str, Cut]:
    """Every cut, by its name."""
    cuts = {}
    for path in sorted(folder.glob("cuts/[!.]*.json")):
        if stored := read_json(path):
            kept, pruned = (
                tuple(Standing(tuple(entry["ids"]), entry["score"]) for entry in stored[side])
                for side in ("kept", "pruned")
            )
            cuts[path.stem] = Cut(stored["method"], stored["step"], kept, pruned)
    return cuts


def write_cut(folder: Path, name: str, cut: Cut) -> None:
    (folder / "cuts").mkdir(exist_ok=True)
    write_json(folder / "cuts" / f"{name}.json", asdict(cut))


def remove_cut(folder: Path, name: str) -> None:
    (folder / "cuts" / f"{name}.json").unlink(missing_ok=True)


def read_forecast(folder: Path) -> dict[str, int]:
    """For the time left: where halving is expected to stop the trials that won't run to their end."""
    return read_json(folder / _FORECAST) or {}


def write_forecast(folder: Path, stops: Mapping[str, int], of: Set[str]) -> None:
    """Replaces what it says `of` these trials."""
    before = read_forecast(folder)
    after = {trial_id: step for trial_id, step in before.items() if trial_id not in of} | dict(stops)
    if after != before:
        write_json(folder / _FORECAST, after, durable=False)


def _is_pruned(folder: Path, trial_id: str) -> bool:
    return (read_json(folder / "trials" / trial_id / RECORD) or {}).get("state") == "pruned"
