"""The commands as users run them: real training, the real client and a stand-in server."""

from streamrl.cli.main import main
from tests.sweep.commands import Command, trials
from tests.tracking.helpers import RETURN, offline_runs


def test_a_trial_that_was_killed_and_resumed_holds_each_step_once(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    out = tmp_path / "runs"
    settings = ["agent=stream_q", "env=minatar/breakout", "steps=100000", "checkpoint_seconds=0.3"]
    with Command("train", *settings, "--out", out) as first:
        first.wait_for(lambda: any(record.checkpoint_step for record in trials(out)))
    assert trials(out)[0].state == "interrupted"
    assert main(["sync", str(out)]) == 0
    with Command("train", *settings, "--out", out) as second:
        assert second.finish() == 0, second.output
    assert main(["sync", str(out)]) == main(["sync", str(out)]) == 0

    (run,) = offline_runs(out)
    telemetry = trials(out)[0].table("telemetry")
    assert [row["_step"] for row in run["history"]] == list(range(500, 100_001, 500))
    for key, column in ((RETURN, "mean_return"), ("telemetry/update_norm", "update_norm")):
        assert [row[key] for row in run["history"] if key in row] == telemetry[column].dropna().tolist()
    assert not server.requests


def test_a_sweep_ends_beside_a_hung_server_and_sends_only_when_asked(server, tmp_path):
    sweep = ["sweep", "quickstart", "agent=stream_q", "seeds=1", "steps=2000", "--out", tmp_path / "runs"]
    server.fault = lambda operation: "hang"
    with Command(*sweep, "--wandb", "study") as hung:
        assert hung.finish() == 0, hung.output
        assert "streamrl sync" in hung.output
    assert server.requests

    server.fault = lambda operation: None
    server.requests.clear()
    with Command(*sweep) as unasked:
        assert unasked.finish() == 0
    assert not server.requests

    assert main(["sync", str(tmp_path / "runs")]) == 0
    runs = [server.run_of(record.id) for record in trials(tmp_path / "runs")]
    assert [(run.project, run.state, len(run.steps)) for run in runs] == [("study", "finished", 200)] * 2
    assert runs[0].about["groupName"] == runs[1].about["groupName"]
