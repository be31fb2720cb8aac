"""Offline runs, written by the real client and read back by its own tools."""

import subprocess
import sys

import pytest

from streamrl.cli.main import main
from tests.tracking.helpers import RETURN, contents, offline_runs, train, trial
from tests.tracking.stand_in import KEY


@pytest.fixture(autouse=True)
def offline(server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")


def test_each_step_is_there_once_after_kills_and_two_syncs(server, folder):
    command = ["sync", str(folder.path), "--wandb", "study"]
    for attempt, until in enumerate([200, 500, 700], 1):
        train(folder, trial(), until, score=attempt, lost=200)
        assert main(command) == 0
    train(folder, trial(), score=4)
    assert main(command) == 0
    before = contents(folder.path)
    assert main(command) == 0
    assert contents(folder.path) == before

    (run,) = offline_runs(folder.path)
    assert (run["project"], run["exits"]) == ("study", [0])
    assert [row["_step"] for row in run["history"]] == list(range(100, 1001, 100))
    assert [row[RETURN] for row in run["history"]] == [1, 1, 2, 2, 2, 3, 3, 4, 4, 4]
    assert not server.requests
    assert not any(KEY.encode() in data for _, data in before.values())
    assert len(contents(folder.path / "wandb")) == 3  # the project, the run and its mark


def test_wandbs_own_sync_and_ours_meet_in_one_run(server, folder, monkeypatch):
    train(folder, trial(), until=400)
    assert main(["sync", str(folder.path)]) == 0
    monkeypatch.delenv("WANDB_MODE")
    paths = list(folder.path.glob("wandb/offline-run-*"))
    subprocess.run([sys.executable, "-m", "wandb", "sync", *paths], check=True, cwd=folder.path)
    assert server.run_of(trial().id).steps == [100, 200, 300, 400]

    train(folder, trial())
    assert main(["sync", str(folder.path)]) == 0
    assert server.run_of(trial().id).steps == list(range(100, 1001, 100))


def test_a_run_is_written_again_if_it_is_lost_or_the_project_changes(folder):
    train(folder, trial())
    assert main(["sync", str(folder.path), "--wandb", "a"]) == 0
    (path,) = folder.path.glob("wandb/*/*.wandb")
    path.unlink()
    assert main(["sync", str(folder.path)]) == 0
    assert path.exists()
    assert main(["sync", str(folder.path), "--wandb", "b"]) == 0
    assert [run["project"] for run in offline_runs(folder.path)] == ["b"]
