import errno
import os
import pickle
import random
import shutil
from contextlib import suppress
from itertools import count

import pytest
import torch

from streamrl import load_final
from streamrl.records import RunFolder, archive, writer
from streamrl.trial import provenance
from streamrl.trial.loop import Trial
from tests.trial.scripted import advance_to, run, spec_of

SPEC = spec_of(eval_every=20, eval_episodes=2)


class Killed(BaseException):
    """Leaves a trial with nothing saved or recorded."""


def result(record):
    tables = [record.csv(name) for name in ("episodes", "evaluations", "profile")]
    telemetry = record.table("telemetry").drop(columns="steps_per_second").to_csv()
    files = sorted(path.name for path in record.path.iterdir())
    return record.state, tables, telemetry, files, int(load_final(record.path)["network"]["weight"])


@pytest.fixture
def expected(tmp_path, learner):
    return result(run(RunFolder.create(tmp_path / "uninterrupted"), SPEC))


@pytest.fixture
def killed(folder, monkeypatch):
    """A trial with checkpoints at steps 30 and 60, and rows up to step 80."""
    monkeypatch.setattr("streamrl.trial.loop.PUBLISH_SECONDS", 0)
    with suppress(Killed), Trial(folder, SPEC) as trial:
        for step in (30, 60):
            advance_to(trial, step)
            trial.checkpoint()
        advance_to(trial, 80)
        raise Killed
    return folder.trial(SPEC.id)


def test_rows_past_the_checkpoint_are_shown_but_never_twice(folder, killed, expected):
    assert (killed.state, killed.step, killed.checkpoint_step) == ("interrupted", 80, 60)
    assert killed.table("episodes").step.max() == 77
    assert killed.table("episodes", committed_only=True).step.max() == 56
    assert result(run(folder, SPEC)) == expected


def test_stopping_after_every_slice_changes_nothing(folder, expected):
    while not folder.trials() or not folder.trial(SPEC.id).finished:
        with Trial(folder, SPEC) as trial:
            trial.advance()
    assert result(folder.trial(SPEC.id)) == expected


@pytest.mark.parametrize("fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_fault_at_any_write_loses_no_checkpoint(tmp_path, expected, monkeypatch, fault, call):
    real = {"fsync": lambda descriptor: None, "replace": os.replace}[call]
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for allowed in count():
        folder, calls, safe = RunFolder.create(tmp_path / str(allowed)), count(), 0

        def failing(*arguments, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise fault
            real(*arguments)

        with monkeypatch.context() as patch, suppress(type(fault)):
            patch.setattr(os, call, failing)
            safe = run(folder, SPEC, until=50).step
            run(folder, SPEC)
            break
        record = run(folder, SPEC)
        assert result(record) == expected
        assert record.attempts[-1]["step"] >= safe
    assert allowed > 5


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize(
    ("name", "resumed_from"),
    [("checkpoint-*60.pt", 30), ("checkpoint-*", 0), ("*.csv", 60), ("trial.json", 60), ("*.json", 60)],
)
def test_files_that_are_cut_short_are_repaired(folder, killed, expected, name, resumed_from, kept):
    for path in killed.path.glob(name):
        os.truncate(path, int(kept * path.stat().st_size))
    record = run(folder, SPEC)
    assert result(record) == expected
    assert [attempt["step"] for attempt in record.attempts] == [0, resumed_from]


@pytest.mark.parametrize("name", ["episodes.csv", "trial.json"])
def test_a_finished_trial_is_repaired_without_training(folder, expected, learner, name):
    os.truncate(run(folder, SPEC).path / name, 40)
    assert folder.trial(SPEC.id).state == "interrupted"
    learner.raise_at = 1
    assert result(run(folder, SPEC)) == expected


@pytest.mark.parametrize(("reach", "attempts"), [(1000, 1), (10, 2)])
def test_a_table_that_an_editor_saved_again_is_never_misread(folder, expected, monkeypatch, reach, attempts):
    monkeypatch.setattr(writer, "TAIL_BYTES", reach)
    table = run(folder, SPEC).path / "episodes.csv"
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
    assert "edited" in folder.trial(SPEC.id).error
    record = run(folder, SPEC)
    assert result(record) == expected and len(record.attempts) == attempts


def test_a_table_cut_beyond_a_checkpoints_reach_starts_the_trial_again(folder, expected, monkeypatch):
    monkeypatch.setattr(writer, "TAIL_BYTES", 10)
    os.truncate(run(folder, SPEC, until=60).path / "episodes.csv", 20)
    record = run(folder, SPEC)
    assert result(record) == expected
    assert record.attempts[-1]["step"] == 0


def test_a_corrupt_checkpoint_is_never_loaded(tmp_path):
    path, rng, content = tmp_path / "checkpoint.pt", random.Random(0), torch.arange(100.0)
    archive.save(path, {"weights": content})
    assert torch.equal(torch.load(path)["weights"], content)
    whole = path.read_bytes()
    for place in rng.sample(range(len(whole)), 300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        assert archive.load(path) is None


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    archive.save(tmp_path / "checkpoint.pt", {"learner": Payload()})
    with pytest.raises(pickle.UnpicklingError):
        archive.load(tmp_path / "checkpoint.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("error", [EOFError, MemoryError])
def test_only_damage_gives_a_checkpoint_up(folder, killed, learner, error):
    restore = learner.restore

    def failing(self, state):
        if state["step"] == 60:
            raise error
        return restore(self, state)

    learner.restore = failing
    with suppress(MemoryError):
        run(folder, SPEC)
    learner.restore = restore
    assert run(folder, SPEC).attempts[-1]["step"] == {EOFError: 30, MemoryError: 60}[error]


def test_a_copy_of_a_running_folder_resumes_by_itself(tmp_path, folder, expected):
    with Trial(folder, SPEC) as trial:
        advance_to(trial, 50)
        trial.checkpoint()
        copy = RunFolder.open(shutil.copytree(folder.path, tmp_path / "a copy [1]"))
        assert copy.trial(SPEC.id).state == "interrupted"
        assert result(run(copy, SPEC)) == expected
    assert folder.trial(SPEC.id).step == 50


def test_inexact_resumes_and_changed_versions_are_recorded(folder, learner, monkeypatch):
    before = run(folder, SPEC, until=50)
    now = provenance.versions()
    monkeypatch.setattr(provenance, "versions", lambda: now | {"torch": "99"})
    learner.exact = False
    assert provenance.changes_since([before]) == [f"torch {now['torch']} -> 99"]
    record = run(folder, SPEC)
    assert record.changed_versions == {"torch": [now["torch"], "99"]}
    assert record.inexact_resumes == 1
