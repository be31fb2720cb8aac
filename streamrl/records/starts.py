"""The trials that others start from. `start_from=FOLDER` resolves to `ID@DIGEST`, of its agent."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.paths import expanded
from streamrl.records import archive
from streamrl.records.files import replacing

_PINNED = re.compile(r"[0-9a-f]{12}@([0-9a-f]{12})")

_known: dict[str, Path] = {}


def pin(given: str, beside: Path | None = None) -> str:
    if _PINNED.fullmatch(given):
        return given
    folder = expanded(given)
    folder = beside / folder if beside and (beside / folder).exists() else folder
    folder = folder.parent if folder.name == archive.FINAL else folder
    final = archive.read_final(folder)
    if final["record"]["state"] == "diverged":
        raise BadInput(f"start_from: the trial in {folder} diverged, so its weights are of no use")
    digest = hashlib.sha256()
    for part in _parts({key: value for key, value in final.items() if key not in ("record", "tables")}):
        digest.update(part)
    pinned = f"{final['record']['id']}@{digest.hexdigest()[:12]}"
    _known[pinned] = folder.absolute() / archive.FINAL
    return pinned


def load(pinned: str) -> archive.Final:
    return archive.read_final(_path(pinned).parent)


def keep(pinned: str, folder: Path) -> None:
    """The copy serves other nodes, and outlasts the source."""
    target = folder / pinned.partition("@")[2] / archive.FINAL
    if not target.exists():
        with _path(pinned).open("rb") as source:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as file:
                shutil.copyfileobj(source, file)


def _path(pinned: str) -> Path:
    path = user_code.kept_file(pinned.partition("@")[2], archive.FINAL) or _known.get(pinned)
    if path is None:
        raise BadInput(f"this folder has no copy of start_from={pinned}; give that trial's DIR/trials/ID")
    return path


def _parts(content: object) -> Iterator[bytes]:
    """Its values alone. The file's bytes also hold times and host names."""
    import torch

    match content:
        case torch.Tensor():
            yield f"{content.dtype}{content.shape}".encode()
            yield content.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        case Mapping():
            yield from _parts(list(content.items()))
        case list() | tuple():
            yield from (part for item in content for part in _parts(item))
        case _:
            yield content if isinstance(content, bytes) else repr(content).encode()
