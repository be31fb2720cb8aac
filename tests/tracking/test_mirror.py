"""The live mirror: it follows a folder, and neither stalls nor outlives what it runs beside."""

import itertools
import subprocess
import sys

import psutil
import pytest

from streamrl.tracking import mirror
from streamrl.tracking.mirror import mirrored
from streamrl.tracking.sync import syncing
from tests.tracking.helpers import begin, checkpoint, contents, offline_runs, play, train, trial, wait_for
from tests.tracking.stand_in import KEY

STEPS = list(range(100, 1001, 100))


def mirror_processes(parent=None):
    (worker,) = [p for p in psutil.Process(parent).children() if "streamrl.tracking.worker" in p.cmdline()]
    return [worker, *worker.children(recursive=True)]


def all_ended(processes):
    return not any(process.is_running() and process.status() != "zombie" for process in processes)


def test_committed_rows_go_up_while_training_and_the_rest_at_the_end(server, folder, monkeypatch, capsys):
    monkeypatch.setattr(mirror, "GRACE_SECONDS", 120)
    with folder.writer(trial()) as writer:
        begin(writer)
        play(writer, 300, 1.0)
        checkpoint(writer)
        play(writer, 500, 1.0)
        with mirrored(folder.path, "study"):
            wait_for(lambda: any("rows" in run.summary for run in list(server.runs.values())))
            run = server.run_of(trial().id)
            assert (run.state, run.steps) == ("running", [100, 200, 300])
            processes = mirror_processes()
            checkpoint(writer)
            play(writer, 1000, 1.0)
            checkpoint(writer, "done")
            train(folder, trial(seed=1))
    assert [(run.state, run.steps) for run in server.runs.values()] == [("finished", STEPS)] * 2
    assert all_ended(processes)
    assert "not up to date" not in capsys.readouterr().err
    assert not any(KEY.encode() in data for _, data in contents(folder.path.parent).values())


def test_an_open_run_grows_and_survives_being_deleted(server, folder):
    with folder.writer(trial()) as writer, syncing(folder, "study") as sync:
        begin(writer)
        for until in (200, 400, 600):
            play(writer, until, 1.0)
            checkpoint(writer)
            for _ in range(3 if until == 600 else 1):  # a run that isn't listed may only be late
                sync.round(folder.trials(), live=True)
            wait_for(
                lambda until=until: [r.steps for r in list(server.runs.values())] == [STEPS[: until // 100]]
            )
            if until == 400:
                assert server.requests.count("RunResumeStatus") == 1
                server.delete(server.run_of(trial().id))


@pytest.mark.parametrize("fault", ["hang", 403, 429])
def test_a_bad_server_holds_up_nothing(server, folder, monkeypatch, capsys, fault):
    monkeypatch.setattr(mirror, "GRACE_SECONDS", 0.5)
    requests = itertools.count()
    server.fault = lambda operation: fault if next(requests) >= 3 else None
    train(folder, trial())
    with mirrored(folder.path, "study"):
        wait_for(lambda: len(server.requests) > 3)
        processes = mirror_processes()
    assert len(processes) == 2
    assert all_ended(processes)
    assert f"streamrl sync '{folder.path}'" in capsys.readouterr().err


def test_the_mirror_ends_when_its_sweep_is_killed(server, folder):
    server.fault = lambda operation: "hang" if operation == "file_stream" else None
    train(folder, trial())
    script = "import sys, streamrl.tracking.mirror as m\nwith m.mirrored(sys.argv[1], 'p'): sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, folder.path], stdin=subprocess.PIPE) as sweep:
        wait_for(lambda: "file_stream" in server.requests)
        processes = mirror_processes(sweep.pid)
        sweep.kill()
    wait_for(lambda: all_ended(processes), seconds=15)  # the client itself would wait for 20


def test_a_dead_mirror_raises_nothing_and_the_bodys_error_passes(folder, tmp_path, capsys):
    with mirrored(folder.path, "study"):
        wait_for(lambda: any("streamrl.tracking.worker" in p.cmdline() for p in psutil.Process().children()))
        mirror_processes()[0].kill()
    assert "not up to date" in capsys.readouterr().err
    with mirrored(tmp_path / "missing", "study"):
        assert "did not start" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError), mirrored(folder.path, "study"):
        raise ZeroDivisionError


def test_offline_it_writes_runs_inside_the_folder(server, folder, monkeypatch):
    monkeypatch.setattr(mirror, "GRACE_SECONDS", 120)
    monkeypatch.setenv("WANDB_MODE", "offline")
    with mirrored(folder.path, "study"):
        train(folder, trial(), until=300, lost=200)
    (run,) = offline_runs(folder.path)
    assert [row["_step"] for row in run["history"]] == [100, 200, 300]
    assert not server.requests


def test_the_sweeps_own_process_loads_no_client():
    script = (
        "import sys, streamrl.tracking.mirror; sys.exit('wandb' in sys.modules or 'pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
