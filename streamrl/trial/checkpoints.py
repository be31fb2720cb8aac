"""What a checkpoint holds, and where a trial keeps them."""

import shutil
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from streamrl.records import archive
from streamrl.records.archive import FINAL as FINAL
from streamrl.records.archive import StoredRecord
from streamrl.records.writer import Snapshot
from streamrl.seeds import GlobalState

SCRATCH = "scratch"


class Checkpoint(TypedDict):
    record: StoredRecord
    tables: Snapshot
    learner: object
    window: dict[str, float]
    evaluation_due: bool
    random: NotRequired[GlobalState]  # the first release had none


def load(path: Path) -> Checkpoint | None:
    return cast(Checkpoint | None, archive.load(path))


def path_for(trial: Path, step: int) -> Path:
    return trial / f"checkpoint-{step:015d}.pt"


def newest_first(trial: Path) -> list[Path]:
    return sorted(trial.glob("checkpoint-*.pt"), reverse=True)


def drop_all(trial: Path) -> None:
    for path in newest_first(trial):
        path.unlink()
    shutil.rmtree(trial / SCRATCH, ignore_errors=True)
