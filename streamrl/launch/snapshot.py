"""A sweep as it was submitted: a folder in DIR/slurm with copies of streamrl and of the space."""

import argparse
import shutil
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import streamrl
from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.paths import absolute
from streamrl.records import RunFolder
from streamrl.records.files import read_json, write_json
from streamrl.shipped import shipped
from streamrl.spaces import Space, TrialSpec, load_space
from streamrl.trial.preflight import preflight
from streamrl.trial.provenance import LIBRARIES


@dataclass(frozen=True)
class Request:
    """The arguments of `streamrl sweep`."""

    space: str
    overrides: list[str]
    out: Path
    wandb: str | None = None
    trials_per_gpu: int | None = None
    cores_per_gpu_trial: int | None = None

    @classmethod
    def parse(cls, words: list[str]) -> Request:
        parser = argparse.ArgumentParser(prog="sweep.sbatch")
        parser.add_argument("space")
        parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
        parser.add_argument("--out", required=True, type=absolute)
        parser.add_argument("--wandb")
        parser.add_argument("--trials-per-gpu", type=int)
        parser.add_argument("--cores-per-gpu-trial", type=int)
        return cls(**vars(parser.parse_intermixed_args(words)))

    def words(self) -> list[str]:
        options = {name: value for name, value in vars(self).items() if name not in ("space", "overrides")}
        flags = [
            f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None
        ]
        return [self.space, *self.overrides, *flags]

    def check(self) -> tuple[Space, list[TrialSpec]]:
        """Refuses now what the job would refuse after its wait in the queue. Writes nothing."""
        from streamrl.tracking.mirror import check_project

        if self.wandb:
            check_project(self.wandb)
        folder = RunFolder.preview(self.out)
        user_code.search(folder.code)
        space = load_space(self.space, self.overrides)
        specs = space.trials(folder.defaults)
        preflight([spec.config for spec in specs])
        return space, specs

    def has_ended(self) -> bool:
        """Whether every trial is a result or has failed."""
        folder = RunFolder.open(self.out)
        user_code.search(folder.code)
        specs = load_space(self.space, self.overrides).trials(folder.defaults)
        return all(r.finished or r.state == "failed" for r in folder.trials(spec.id for spec in specs))


def take(request: Request, space: Space, specs: list[TrialSpec], snapshot: Path) -> None:
    RunFolder.create(request.out).add(specs)  # which keeps the users' code too
    shutil.rmtree(snapshot, ignore_errors=True)
    package = Path(streamrl.__file__).parent
    shutil.copytree(package, snapshot / "streamrl", ignore=shutil.ignore_patterns("__pycache__"))
    # The doctor's advice names a file in it.
    shutil.copytree(shipped("cluster"), snapshot / "streamrl" / "cluster", dirs_exist_ok=True)
    (snapshot / "space.yaml").write_text(space.to_yaml(), encoding="utf-8")
    frozen = replace(request, space=str(snapshot / "space.yaml"), overrides=[])
    write_json(snapshot / "request.json", {"words": frozen.words()})


def request_in(snapshot: Path) -> Request | None:
    """None unless the snapshot was taken to the end."""
    stored = read_json(snapshot / "request.json")
    return Request.parse(stored["words"]) if stored else None


def check_libraries(snapshot: Path) -> None:
    """Libraries are too large to copy, so this refuses any but those of the first allocation."""
    now = {name: version(name) for name in LIBRARIES}
    first = read_json(snapshot / "libraries.json")
    if first is None:
        write_json(snapshot / "libraries.json", now)
    elif changes := [f"{name} {first[name]} -> {now[name]}" for name in now if first[name] != now[name]]:
        raise BadInput(
            f"libraries have changed since this job began: {', '.join(changes)}. "
            "Put them back or accept them, then submit again. Nothing is lost."
        )
