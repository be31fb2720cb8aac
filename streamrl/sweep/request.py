"""The arguments of `streamrl sweep`, and their one check. Light to import."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from streamrl.errors import BadInput
from streamrl.paths import absolute

if TYPE_CHECKING:
    from streamrl.records import RunFolder
    from streamrl.settings import Config
    from streamrl.spaces import Space, TrialSpec


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("space", metavar="SPACE", help="a YAML file, or the name of a shipped space")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as seeds=7 steps=1e5 'grid.eps=[0.1,1]'")
    add("--out", required=True, metavar="DIR", help="the run folder; only what it lacks is run")
    add("--wandb", metavar="PROJECT", help="mirror the sweep to this W&B project")
    add("--trials-per-gpu", type=_count, metavar="N", help="the most PPO and DQN trials on each GPU (1)")
    add("--cores-per-gpu-trial", type=_count, metavar="N", help="cores for each (an even share)")
    add("--only", choices=("gpu", "cpu"), help="take only the trials that can use a GPU, or only the others")
    add("--exit-when-idle", action="store_true", help="don't wait for trials that other commands are running")


@dataclass(frozen=True)
class Request:
    space: str
    overrides: list[str]
    out: Path
    wandb: str | None = None
    trials_per_gpu: int | None = None
    cores_per_gpu_trial: int | None = None
    only: Literal["gpu", "cpu"] | None = None
    exit_when_idle: bool = False

    @classmethod
    def of(cls, args: Namespace) -> Self:
        given = {field.name: getattr(args, field.name) for field in fields(cls)}
        given["out"] = absolute(args.out)
        return cls(**given)

    @classmethod
    def parse(cls, words: list[str]) -> Self:
        parser = ArgumentParser(prog="streamrl sweep")
        add_arguments(parser)
        return cls.of(parser.parse_intermixed_args(words))

    def words(self) -> list[str]:
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in vars(self).items()
            if value and name not in ("space", "overrides")
        ]
        return [self.space, *self.overrides, *flags]

    def takes(self, config: Config) -> bool:
        from streamrl.sweep.resources import wants_gpu

        return self.only is None or wants_gpu(config) == (self.only == "gpu")

    def check(self) -> tuple[Space, list[TrialSpec]]:
        """The space and all its trials, whatever `only` says. Refuses what can't run, and writes nothing."""
        from streamrl import user_code
        from streamrl.records import RunFolder
        from streamrl.spaces import load_space
        from streamrl.trial.preflight import preflight

        if self.wandb is not None:
            from streamrl.tracking.mirror import check_project

            check_project(self.wandb)
        folder = RunFolder.preview(self.out)
        user_code.search(folder.code)
        space = load_space(self.space, self.overrides)
        specs = space.trials(folder.defaults)
        _refuse_unwritable(folder, specs)
        preflight([spec.config for spec in specs])
        return space, specs


def _refuse_unwritable(folder: RunFolder, specs: list[TrialSpec]) -> None:
    """A colleague's folder, say, in which every trial would fail."""
    shared = [folder.path / name for name in ("", "trials", "locks", "claims", "spaces", "cuts")]
    own = [folder.path / "trials" / spec.id for spec in specs]
    if closed := [path for path in shared + own if path.exists() and not os.access(path, os.W_OK)]:
        finished = {record.path for record in folder.trials(spec.id for spec in specs) if record.finished}
        if len(finished) < len(specs) and (needed := [path for path in closed if path not in finished]):
            raise BadInput(f"can't write to {needed[0]}. Choose another folder, or have its owner share it.")


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise ArgumentTypeError(f"must be a whole number from 1 to 1000, not '{text}'")
    return int(text)
