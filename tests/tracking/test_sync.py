"""`streamrl sync`, with the real client and a stand-in server."""

import itertools
import math
import random
import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from streamrl.cli.main import main
from streamrl.envs.families import REFERENCE_SCORES
from streamrl.records import RunFolder
from streamrl.records.cuts import Cut, Standing, write_cut
from streamrl.tracking import client, content, online, sync
from tests.tracking.helpers import (
    RETURN,
    TELEMETRY,
    begin,
    checkpoint,
    contents,
    play,
    train,
    trial,
    wait_for,
)
from tests.tracking.stand_in import KEY

STEPS = list(range(100, 1001, 100))
WRITES = {"UpsertBucket", "file_stream"}


def send(folder, *options):
    return main(["sync", str(folder.path), *options])


def test_a_run_has_its_settings_curves_telemetry_and_summary(server, folder):
    spec = trial(steps=300, eval_every=150, eval_episodes=2, eps=0.01)
    with folder.writer(spec) as writer:
        begin(writer)
        rows = [(100, 9.0, 2, 1.5, 0.25), (200, 9.0, 0, math.nan, 0.5), (300, 9.0, 1, 4.0, math.inf)]
        writer.append("telemetry", rows, TELEMETRY)
        writer.append("evaluations", [(150, 0, 1.0), (150, 1, 2.0), (300, 0, 5.0), (300, 1, 7.0)])
        writer.commit(state="done", step=300)
    folder.add([trial(seed=9)])  # pending, so not sent

    assert send(folder, "--wandb", "study") == 0
    (run,) = server.runs.values()
    assert (run.entity, run.project, run.state) == ("lab", "study", "finished")
    assert spec.config.items() <= run.config.items()
    assert run.config["trial"] == spec.id

    def curve(key):
        return {row["_step"]: row[key] for row in run.history if key in row}

    assert run.steps == [100, 150, 200, 300]
    assert curve(RETURN) == {100: 1.5, 300: 4.0}  # no episode ended by 200, and that is not a zero
    assert curve("evaluation/minatar_breakout") == {150: 1.5, 300: 6.0}
    assert curve("telemetry/grad_norm") == {100: 0.25, 200: 0.5}
    assert (run.summary["state"], run.summary["score"]) == ("done", 6.0)
    random, replay_dqn = REFERENCE_SCORES["minatar/breakout"]
    assert run.summary["normalised_score"] == pytest.approx((6 - random) / (replay_dqn - random))


def test_a_trial_preempted_three_times_is_one_run_from_the_attempts_that_survived(server, folder):
    for attempt, until in enumerate([200, 500, 700], 1):
        train(folder, trial(), until, score=attempt, lost=200)
        assert send(folder) == 0
        assert server.run_of(trial().id).state == "preempted"
    train(folder, trial(), score=4)
    assert send(folder) == 0

    (run,) = server.runs.values()
    assert run.steps == STEPS
    assert [row[RETURN] for row in run.history] == [1, 1, 2, 2, 2, 3, 3, 4, 4, 4]
    assert (run.state, run.summary["attempts"]) == ("finished", 4)


def test_a_failure_goes_up_without_its_traceback(folder):
    with folder.writer(trial()) as writer:
        writer.commit(state="failed", error='KeyError: 1\n\nTraceback:\n  File "/home/me/rule.py"')
        assert content.summary(writer.record, {})["error"] == "KeyError: 1"


def test_a_second_sync_changes_nothing(server, folder, capsys):
    train(folder, trial(seed=0))
    train(folder, trial(seed=1), until=300)
    trials = contents(folder.path / "trials")
    assert send(folder) == 0
    assert contents(folder.path / "trials") == trials
    before = contents(folder.path)
    server.requests.clear()
    assert send(folder) == 0
    assert not WRITES & set(server.requests)
    assert contents(folder.path) == before
    assert "0 sent, 2 already there" in capsys.readouterr().out


def test_a_moved_folder_goes_on_and_an_old_copy_sets_nothing_back(server, folder, tmp_path, monkeypatch):
    train(folder, trial(), until=400)
    copy = RunFolder.open(shutil.copytree(folder.path, tmp_path / "copy"))
    monkeypatch.setenv("WANDB_ENTITY", "team")
    assert send(folder, "--wandb", "study") == 0
    monkeypatch.delenv("WANDB_ENTITY")
    moved = RunFolder.open(folder.path.rename(tmp_path / "moved"))
    train(moved, trial())
    assert send(moved) == 0
    assert send(copy, "--wandb", "team/study") == 0

    (run,) = server.runs.values()
    assert (run.entity, run.project, run.steps, run.summary["state"]) == ("team", "study", STEPS, "done")


def test_one_trial_in_two_folders_or_projects_is_never_spliced(server, folder, tmp_path):
    other = RunFolder.create(tmp_path / "other")
    train(folder, trial(), until=400, score=1)
    train(other, trial(), score=2)
    assert send(folder, "--wandb", "a") == send(other, "--wandb", "a") == send(other, "--wandb", "b") == 0
    found = sorted((run.project, [row[RETURN] for row in run.history]) for run in server.runs.values())
    assert found == [("a", [1] * 4), ("a", [2] * 10), ("b", [2] * 10)]


def test_a_deleted_run_goes_up_whole_under_a_new_id(server, folder):
    train(folder, trial(), until=300)
    for _ in range(2):
        assert send(folder) == 0
        server.delete(server.run_of(trial().id))
    assert send(folder) == 0
    train(folder, trial())
    assert send(folder) == 0
    (run,) = server.runs.values()
    assert run.id.endswith("_3")
    assert run.steps == STEPS


@pytest.mark.parametrize(
    ("operations", "fault", "message"),
    [
        (None, 401, "Unauthorized"),
        (None, 429, "429"),
        (None, "drop", "EOF"),
        (None, "hang", "Failed to verify"),
        ({"UpsertBucket"}, 403, "Forbidden"),
        ({"file_stream"}, "hang", "has not stored"),
        ({"file_stream"}, 400, "has not stored"),  # the client itself says nothing of this one
    ],
)
def test_a_failed_sync_says_why_and_the_backlog_goes_up_later(
    server, folder, monkeypatch, capsys, operations, fault, message
):
    train(folder, trial())
    with monkeypatch.context() as impatient:
        impatient.setattr(sync, "PATIENCE_SECONDS", 0.01)
        impatient.setattr(client, "TIMEOUT_SECONDS", 2 if fault == "hang" else 20)
        server.fault = lambda operation: fault if operations is None or operation in operations else None
        assert send(folder) == 1
    assert message in capsys.readouterr().err
    server.fault = lambda operation: None
    assert send(folder) == 0
    assert server.run_of(trial().id).steps == STEPS


def test_one_sync_gets_through_a_rate_limit(server, folder, monkeypatch):
    monkeypatch.setattr(sync, "BATCH_TRIALS", 4)
    for seed in range(10):
        train(folder, trial(seed=seed))
    draws, count = random.Random(0), itertools.count()
    server.fault = lambda operation: 429 if next(count) > 5 and draws.random() < 0.4 else None
    assert send(folder) == 0
    assert [run.steps for run in server.runs.values()] == [STEPS] * 10


@pytest.mark.parametrize("killed", [False, True])
def test_a_server_whose_counts_lag_gets_each_row_once(server, folder, monkeypatch, killed):
    monkeypatch.setattr(online, "SETTLE_SECONDS", 30)
    draws = random.Random(0)
    server.lag = lambda: draws.uniform(2, 4)
    for seed in range(5):
        train(folder, trial(seed=seed), until=400)
    if killed:  # before it saw its rows counted
        with sync.syncing(folder, "streamrl") as earlier:
            earlier.round(folder.trials(), live=False)
        train(folder, trial(seed=0))
    assert send(folder) == 0
    assert sorted(run.steps for run in server.runs.values()) == [STEPS[:4]] * 4 + [
        STEPS[: 10 if killed else 4]
    ]


def test_following_sends_trials_as_they_go_and_ends_with_the_last(server, folder, monkeypatch):
    monkeypatch.setattr(sync, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(sync, "IDLE_PER_SCAN", 0)
    train(folder, trial(), until=300)
    folder.add([trial(seed=1)])

    def finish():
        wait_for(lambda: any(run.steps == STEPS[:3] for run in list(server.runs.values())))
        train(folder, trial())
        train(folder, trial(seed=1))

    training = threading.Thread(target=finish)
    training.start()
    assert send(folder, "--follow") == 0
    training.join()
    assert [(run.steps, run.summary["state"]) for run in server.runs.values()] == [(STEPS, "done")] * 2


def test_a_pruned_trial_says_how_near_it_came_and_goes_on_as_the_same_run(server, folder):
    with folder.writer(trial()) as writer:
        begin(writer)
        play(writer, 300, 1.0)
        writer.commit(state="pruned", paused_at=300)
    write_cut(folder.path, "a", Cut("m", 300, (Standing(("x",), 0.75),), (Standing((trial().id,), 0.5),)))
    assert send(folder) == 0
    run = server.run_of(trial().id)
    assert (run.state, "score" in run.summary) == ("finished", False)
    assert [run.summary[key] for key in ("state", "pruned_at", "pruned_by")] == ["pruned", 300, 0.25]
    train(folder, trial())
    assert send(folder) == 0
    assert (run.steps, run.summary["score"], run.summary.get("pruned_at")) == (STEPS, 1, None)


def test_a_run_that_was_refused_is_tried_again_by_the_same_sync(server, folder):
    train(folder, trial())
    refusals = iter([403, 403])
    server.fault = lambda operation: next(refusals, None) if operation == "UpsertBucket" else None
    assert send(folder) == 0
    assert server.run_of(trial().id).steps == STEPS


def test_an_unreadable_trial_holds_back_no_other(server, folder, monkeypatch, capsys):
    monkeypatch.setattr(sync, "PATIENCE_SECONDS", 0.01)
    for seed in range(3):
        train(folder, trial(seed=seed))
    table = folder.trial(trial(seed=0).id).path / "telemetry.csv"
    table.write_bytes(table.read_bytes().replace(b"5000.0", b"broken"))
    assert send(folder) == 1
    assert trial(seed=0).id in capsys.readouterr().err
    assert server.run_of(trial(seed=1).id).steps == server.run_of(trial(seed=2).id).steps == STEPS


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_sync_killed_half_way_is_completed_by_the_next(server, folder, tmp_path, monkeypatch, number):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for seed in range(12):
        train(folder, trial(seed=seed))
    uploads = itertools.count()
    server.fault = lambda operation: "hang" if operation == "file_stream" and next(uploads) >= 5 else None
    with subprocess.Popen([sys.executable, "-m", "streamrl", "sync", folder.path]) as process:
        wait_for(lambda: server.requests.count("file_stream") > 6)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert not any(KEY.encode() in data for _, data in contents(tmp_path).values())
    assert bool(list(tmp_path.glob("streamrl-*"))) == (number == signal.SIGKILL)

    server.fault = lambda operation: None
    assert send(folder) == 0
    assert [run.steps for run in server.runs.values()] == [STEPS] * 12
    assert {run.summary["state"] for run in server.runs.values()} == {"done"}


def test_no_login_is_a_message_and_not_a_prompt(server, folder, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    train(folder, trial())
    done = subprocess.run(
        [sys.executable, "-m", "streamrl", "sync", folder.path], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "wandb login" in done.stderr
    assert not server.requests


def test_another_programs_variables_are_ignored(server, folder, monkeypatch):
    for name, value in {
        "SWEEP_ID": "x",
        "RUN_ID": "y",
        "RESUME": "must",
        "NAME": "z",
        "PROJECT": "p",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    train(folder, trial())
    assert send(folder, "--wandb", "study") == 0
    (run,) = server.runs.values()
    assert (run.project, run.about["displayName"]) == ("study", "stream_dqn minatar/breakout seed 0")


@pytest.mark.parametrize("name", ["", " a", "a/b/c", "a/", "/a", "a?b", "a:b", "a\nb", "x" * 129])
def test_a_bad_project_is_refused(server, folder, name):
    assert send(folder, "--wandb", name) == 2
    assert not server.requests
    assert not (folder.path / "wandb").exists()


def test_a_folder_of_something_else_is_refused(tmp_path, capsys):
    assert main(["sync", str(tmp_path)]) == 2
    assert "not a run folder" in capsys.readouterr().err


def test_an_evaluation_that_follows_a_checkpoint_at_the_same_step_is_not_lost(server, folder):
    with folder.writer(trial(eval_every=500)) as writer:
        begin(writer)
        play(writer, 500, 1.0)
        checkpoint(writer)
        assert send(folder) == 0
        writer.append("evaluations", [(500, 0, 7.0)])
        play(writer, 1000, 1.0)
        checkpoint(writer, "done")
    assert send(folder) == 0
    (run,) = server.runs.values()
    assert run.steps == STEPS
    assert run.history[4]["evaluation/minatar_breakout"] == 7.0
