"""Which W&B project a run folder goes to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.records.files import read_json, write_json

DEFAULT_PROJECT = "streamrl"
_NAME = re.compile(r"([\w.-]+/)?(?!\s)[^/\\#?%:\x00-\x1f]{1,128}(?<!\s)")  # the client's own rule
_FILE = Path("wandb", "project.json")


def check_project(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise BadInput(
            f"{name!r} can't be a W&B project. Write PROJECT or ENTITY/PROJECT, where PROJECT has 1 to 128 "
            "characters, none of / \\ # ? % : and no space at either end."
        )


def choose_project(folder: Path, given: str | None) -> str:
    """The project given, else the one that the folder last went to, else W&B's variable or the default."""
    name = given
    if name is None:
        stored = read_json(folder / _FILE) or {}
        name = stored.get("project") or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    check_project(name)
    # The entity is part of the name, because the next machine to sync may not have the variable.
    entity = os.environ.get("WANDB_ENTITY")
    return f"{entity}/{name}" if entity and "/" not in name else name


def remember_project(folder: Path, name: str) -> None:
    with suppress(OSError):  # a colleague's read-only folder can still be sent
        if read_json(folder / _FILE) != {"project": name}:
            (folder / _FILE).parent.mkdir(exist_ok=True)
            write_json(folder / _FILE, {"project": name})


def split_project(name: str) -> tuple[str | None, str]:
    entity, _, project = name.rpartition("/")
    return entity or None, project
