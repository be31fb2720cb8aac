import csv
import json
import subprocess
import sys

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import resolve

SPECS = [
    resolve({"agent": "stream_q", "env": "minatar/breakout", "steps": 100, "lr": lr}, variant="=fast")
    for lr in (0.1, 0.2, 0.3, 0.4)
]
IDS = [spec.id for spec in SPECS]


@pytest.fixture
def out(tmp_path):
    """A trial that is done, one that failed, one whose process died, and one that is pending."""
    folder = RunFolder.create(tmp_path / "run")
    folder.add(SPECS)
    attempts = [
        {"exact": exact, "versions": {"torch": torch}} for exact, torch in ((True, "1"), (False, "2"))
    ]
    with folder.writer(SPECS[0]) as writer:
        writer.append("episodes", [(40, 1.5, 40), (90, -2.0, 50)])
        writer.append(
            "telemetry", [(100, 9.0, 2, -0.25, 7.0)], (*writer.record.columns("telemetry"), "td_error")
        )
        writer.commit(state="done", step=100, attempts=attempts, steps_per_second=12345.6)
    with folder.writer(SPECS[1]) as writer:
        writer.update(state="failed", error="ValueError: [bold]no\n\nTraceback")
    with folder.writer(SPECS[2]) as writer:
        writer.append("telemetry", [(50, 8.0, 0, float("nan"))])
        writer.update(state="running", step=50)
    return str(folder.path)


def test_status_shows_state_progress_speed_error_and_changes(out, capsys):
    assert main(["status", out]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    for text in ("done", "100%", "12,346", "lr=0.1", "1 inexact", "torch 1 -> 2"):
        assert text in lines[IDS[0]]
    assert lines[IDS[1]].endswith("ValueError: [bold]no")
    assert lines["4"] == "4 trials: 1 done, 1 failed, 1 interrupted, 1 pending"


def test_a_large_folder_gets_a_summary_and_filters_give_the_rows(out, capsys):
    specs = [resolve({"agent": "adaptive_q", "env": "minatar/asterix", "seed": seed}) for seed in range(30)]
    RunFolder.open(out).add(specs)
    assert main(["status", out]) == 0
    summary = capsys.readouterr().out
    assert [line.split() for line in summary.splitlines()[:3]] == [
        ["method", "trials", "done", "failed", "interrupted", "pending", "steps", "time", "left"],
        ["=fast", "4", "1", "1", "1", "1", "37%"],
        ["adaptive_q", "30", "30", "0%"],
    ]
    assert f"1 trial, {IDS[1]}: ValueError: [bold]no" in summary and IDS[0] not in summary
    for filters, expected in {
        ("lr=1e-1",): IDS[:1],
        ("LR=[.2, 0.3]", "state=Failed"): IDS[1:2],
        ("method==fast", "state=pending", "state=done"): [IDS[0], IDS[3]],
        (IDS[2][:6],): IDS[2:3],
        ("agent=adaptive_q", "seed=7"): [specs[7].id],
    }.items():
        assert main(["status", out, *filters, "--json"]) == 0
        assert [trial["id"] for trial in json.loads(capsys.readouterr().out)["trials"]] == expected


@pytest.mark.parametrize(
    "filters", [[], ["lrr=0.1"], ["state=faild"], ["lr="], ["lr=7"], ["zzz"], [IDS[0], "zzz"]]
)
def test_forget_removes_nothing_on_a_doubtful_request(out, filters):
    assert main(["forget", out, *filters]) == 2
    assert len(RunFolder.open(out).trials()) == 4


def test_forget_says_which_and_asks_on_a_terminal(out, capsys, monkeypatch):
    def left():
        return {path.name for path in (RunFolder.open(out).path / "trials").iterdir()}

    assert main(["forget", out, "state=failed", "--dry-run"]) == 0 and left() == set(IDS)
    assert main(["forget", out, "state=failed"]) == 0 and left() == set(IDS) - {IDS[1]}
    assert capsys.readouterr().out.count(IDS[1]) == 2
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    for answer, count in (("", 3), ("y", 2)):
        monkeypatch.setattr("builtins.input", lambda _, answer=answer: answer)
        assert main(["forget", out, IDS[0]]) == 0 and len(left()) == count


def test_logs(out, capsys):
    (RunFolder.open(out).trial(IDS[1]).path / "output.log").write_bytes(b"caf\xe9 [red]\n")
    assert main(["logs", out, IDS[1][:5]]) == 0
    assert capsys.readouterr() == ("caf\ufffd [red]\n", "Its last failure: ValueError: [bold]no\n")
    assert main(["logs", out, "zzz"]) == 2


def test_status_as_json(out, capsys):
    assert main(["status", out, "--json"]) == 0
    shown = [
        (t["id"], t["state"], t["step"], t["config"]) for t in json.loads(capsys.readouterr().out)["trials"]
    ]
    states = ("done", "failed", "interrupted", "pending")
    assert shown == list(zip(IDS, states, (100, 0, 50, 0), (spec.config for spec in SPECS), strict=True))


def test_status_imports_nothing_heavy(out):
    script = "import sys; from streamrl.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, "status", out], text=True)
    assert not {"torch", "ray", "pandas", "numba"} & set(printed.splitlines()[-1].split())


def test_export_gives_episodes_and_says_that_some_trials_are_unfinished(out, capsys):
    assert main(["export", out]) == 0
    printed = capsys.readouterr()
    trial = f"{IDS[0]},stream_q,minatar/breakout,0"
    assert printed.out == f"trial,agent,env,seed,step,return\n{trial},40,1.5\n{trial},90,-2.0\n"
    assert "3 of 4" in printed.err and "1 failed" in printed.err


def test_export_lines_up_columns_and_keeps_names_as_text(out, capsys):
    def exported(table, *columns):
        assert main(["export", out, "--table", table]) == 0
        rows = csv.DictReader(capsys.readouterr().out.splitlines())
        return {row["trial"]: [row[column] for column in columns] for row in rows}

    assert exported("telemetry", "mean_return", "td_error") == {IDS[0]: ["-0.25", "7.0"], IDS[2]: ["", ""]}
    assert exported("trials", "variant", "state", "lr")[IDS[3]] == ["'=fast", "pending", "0.4"]


def test_a_reader_that_stops_early_causes_no_traceback(out):
    with RunFolder.open(out).writer(SPECS[3]) as writer:
        writer.append("episodes", [(step, 0.0, 1) for step in range(50_000)])
    command = [sys.executable, "-m", "streamrl", "export", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        export.stdout.readline()
        export.stdout.close()
        assert export.wait() == 0 and b"Error" not in export.stderr.read()
