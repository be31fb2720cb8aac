"""Raising `steps`: a new trial goes on from a shorter one's end, where that is the same as starting again.

A finished trial keeps its last state, and is listed in `ends/` under its settings less its length.
"""

import shutil
import sys
import tarfile
from collections import Counter
from collections.abc import Collection, Sequence
from compression.zstd import ZstdError
from contextlib import suppress
from pathlib import Path

from streamrl.envs.families import family_of
from streamrl.records import RunFolder, TrialRecord, archive
from streamrl.records.files import replacing
from streamrl.records.spec import TrialSpec, digest_of
from streamrl.settings import OPERATIONAL, Config
from streamrl.spaces import typed
from streamrl.trial import checkpoints
from streamrl.trial.algorithm import algorithm
from streamrl.trial.checkpoints import SCRATCH, Checkpoint

END, END_SCRATCH = "end.pt", "end-scratch.tar.zst"


def keep_end(folder: RunFolder, record: TrialRecord, state: Checkpoint) -> None:
    if any((record.path / SCRATCH).glob("*")):  # DQN's replay
        with replacing(record.path / END_SCRATCH) as file, tarfile.open(fileobj=file, mode="w:zst") as packed:
            packed.add(record.path / SCRATCH, SCRATCH)
    archive.save(record.path / END, state)
    listed = _ends(folder, record.config)
    listed.mkdir(parents=True, exist_ok=True)
    (listed / record.id).touch()


def shorter_trial(folder: RunFolder, spec: TrialSpec, until: int = sys.maxsize) -> TrialRecord | None:
    """The longest finished trial that this one can continue, without passing `until`."""
    records = folder.trials(path.name for path in _ends(folder, spec.config).glob("*"))
    usable = [r for r in records if _is_shorter(r, spec) and r.step <= until and _why_not(r, spec) is None]
    return max(usable, key=lambda record: (record.step, record.id), default=None)


def borrow(source: TrialRecord, trial: Path) -> Checkpoint | None:
    """Copies its tables and scratch files to a new trial, and gives its last state."""
    with suppress(FileNotFoundError):  # it has just been forgotten
        for name in source.committed:
            shutil.copyfile(source.path / name, trial / name)
    return end_of(source.path, trial)


def end_of(trial: Path, unpack_in: Path) -> Checkpoint | None:
    """None if it is missing or damaged."""
    try:
        if (trial / END_SCRATCH).exists():
            with tarfile.open(trial / END_SCRATCH) as packed:
                packed.extractall(unpack_in, filter="data")
    except FileNotFoundError, tarfile.TarError, EOFError, ZstdError:
        return None
    return checkpoints.load(trial / END)


def has_a_past(config: Config) -> bool:
    """Whether the environment may change as it is played, so that evaluation needs its last state."""
    return family_of(str(config["env"])).name == "gym"


def owes_evaluation(shorter: TrialRecord, every: int) -> bool:
    """PPO's last rollout may pass a step at which only a longer run evaluates."""
    if not every or shorter.step // every == int(shorter.config["steps"]) // every:
        return False
    return f"\n{shorter.step},".encode() not in shorter.csv("evaluations")


def notices(folder: RunFolder, specs: Sequence[TrialSpec]) -> list[str]:
    """What will become of the new trials that are longer runs of finished ones."""
    records = folder.trials()
    begun = {record.id for record in records if record.attempts}
    new = [spec for spec in specs if spec.id not in begun]
    said: Counter[str] = Counter()
    for shares in {spec.shares for spec in new}:
        done: dict[str, list[TrialRecord]] = {}
        for record in (record for record in records if record.state == "done"):
            done.setdefault(_lineage(record.config, shares), []).append(record)
        for spec in (spec for spec in new if done and spec.shares == shares):
            if shorter := [r for r in done.get(_lineage(spec.config, shares), []) if _is_shorter(r, spec)]:
                said[_notice(folder, spec, max(shorter, key=lambda record: record.step))] += 1
    return [f"{count:,} trial{'s' * (count != 1)} will {words}" for words, count in said.items()]


def schedules(spec: TrialSpec) -> list[str]:
    """What ties this trial to its length, each with the way to untie it."""
    shares = [key for key in spec.shares if key not in OPERATIONAL]
    return [f"{key} follows steps; give it as a number" for key in shares] + typed(
        spec.config
    ).follows_steps()


def _notice(folder: RunFolder, spec: TrialSpec, shorter: TrialRecord) -> str:
    if source := shorter_trial(folder, spec):
        return f"go on from step {source.step:,}, where a shorter one ended. That result stays too."
    reason = _why_not(shorter, spec) or "that one was copied from another folder"
    return f"start again from step 0, and not from the {shorter.step:,} already trained: {reason}."


def _why_not(shorter: TrialRecord, spec: TrialSpec) -> str | None:
    if reasons := typed(spec.config).follows_steps() or typed(shorter.config).follows_steps():
        return "; ".join(reason.rstrip(".") for reason in reasons)
    moved = [k for k in spec.shares if k not in OPERATIONAL and shorter.config.get(k) != spec.config[k]]
    if moved:
        fixed = " ".join(f"{key}={shorter.config[key]}" for key in moved)
        return f"{' and '.join(moved)} would change with steps. To go on from there, give {fixed}"
    if {attempt["versions"]["code"] for attempt in shorter.attempts} != {algorithm(spec.config)}:
        return "streamrl's training code has changed since"
    if shorter.inexact_resumes or not (shorter.path / END).exists():
        return f"it has no {END} to go on from exactly. start_from=DIR/trials/ID begins from its agent"
    return None


def _is_shorter(record: TrialRecord, spec: TrialSpec) -> bool:
    return record.state == "done" and int(record.config["steps"]) < int(spec.config["steps"]) > record.step


def _lineage(config: Config, ignored: Collection[str] = ()) -> str:
    return digest_of(
        {k: v for k, v in config.items() if not (k == "steps" or k in OPERATIONAL or k in ignored)}
    )


def _ends(folder: RunFolder, config: Config) -> Path:
    return folder.path / "ends" / _lineage(config)
