"""A sweep as it was submitted: a folder in DIR/slurm with the space, and streamrl itself in one archive."""

import hashlib
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import streamrl
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.records.files import read_json, write_json
from streamrl.shipped import shipped
from streamrl.spaces import Space, TrialSpec
from streamrl.sweep.request import Request
from streamrl.sweep.resources import wants_gpu


@dataclass(frozen=True)
class Snapshot:
    words: list[str]  # of `streamrl sweep`
    gpu_trials: list[str]
    cpu_trials: list[str]
    needs_gpu: bool  # whether a trial has device=cuda
    # The script and options of a job with no GPUs, for what a job with GPUs leaves.
    without_gpus: list[str]

    @classmethod
    def take(
        cls,
        path: Path,
        request: Request,
        space: Space,
        specs: list[TrialSpec],
        without_gpus: Sequence[str] = (),
    ) -> Self:
        RunFolder.create(request.out).add(specs)  # which keeps the users' code too
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        _archive_package(path / "code.zip")
        (path / "space.yaml").write_text(space.to_yaml(), encoding="utf-8")
        snapshot = cls(
            replace(request, space=str(path / "space.yaml"), overrides=[]).words(),
            [spec.id for spec in specs if wants_gpu(spec.config)],
            [spec.id for spec in specs if not wants_gpu(spec.config)],
            any(spec.config.get("device") == "cuda" for spec in specs),
            list(without_gpus),
        )
        write_json(path / "request.json", asdict(snapshot))
        return snapshot

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None unless it was taken to the end."""
        stored = read_json(path / "request.json")
        return cls(**stored) if stored else None

    @property
    def digest(self) -> str:
        """The same for every submission of the same trials."""
        return hashlib.sha256(" ".join(sorted(self.gpu_trials + self.cpu_trials)).encode()).hexdigest()[:12]


def unpacked(folder: Path, job_id: str) -> Path:
    """Where slurm/sweep.sbatch unpacks the archive, for one allocation."""
    return folder / "slurm" / f"{job_id}.code"


def check_libraries(snapshot: Path, now: Mapping[str, str]) -> None:
    """Libraries are too large to copy, so this refuses any but those of the first allocation."""
    first = read_json(snapshot / "libraries.json")
    if first is None:
        write_json(snapshot / "libraries.json", now)
    elif changes := [
        f"{name} {old} -> {now.get(name)}" for name, old in first.items() if old != now.get(name)
    ]:
        raise BadInput(
            f"libraries have changed since this job began: {', '.join(changes)}. "
            "Put them back or accept them, then submit again. Nothing is lost."
        )


def _archive_package(path: Path) -> None:
    package = Path(streamrl.__file__).parent
    files = {file.relative_to(package): file for file in package.rglob("*") if file.is_file()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        # The doctor's advice quotes a file in cluster/.
        for name, file in (
            files | {Path("cluster", f.name): f for f in shipped("cluster").iterdir()}
        ).items():
            if "__pycache__" not in name.parts:
                archive.write(file, "streamrl" / name)
