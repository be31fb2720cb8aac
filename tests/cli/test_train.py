import signal
import subprocess

import pytest

from streamrl.cli.main import main
from tests.sweep.commands import Command, outcome, outcome_alone, trials

SETTINGS = ("agent=stream_q", "env=minatar/breakout", "hidden=16")


def test_each_stop_signal_checkpoints_and_the_same_command_carries_on(tmp_path):
    out, reached = tmp_path / "run", [0]
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        with Command("train", *SETTINGS, "steps=1e9", "--out", out) as train:
            train.wait_for(lambda: any(record.step > reached[-1] for record in trials(out)))
            train.process.send_signal(number)
            assert train.finish() == 75, train.output
        [record] = trials(out)
        assert (record.state, record.checkpoint_step) == ("interrupted", record.step)
        reached.append(record.step)
    assert [attempt["step"] for attempt in record.attempts] == reached[:-1]


def test_a_disk_that_is_really_full_gives_a_message_and_loses_nothing(tmp_path):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "disk").mkdir()
    # Room for the records, but not for a checkpoint. The folder is then copied to a larger disk.
    script = 'mount -t tmpfs -o size=64k none disk && "$@"; status=$?; cp -r disk/run run; exit $status'
    words = ["train", *SETTINGS, "steps=3000", "checkpoint_seconds=0.01", "--out"]
    with Command(
        *words, "disk/run", prefix=("unshare", "-rm", "sh", "-c", script, "sh"), cwd=tmp_path
    ) as train:
        assert train.finish() == 1
        assert "No space left" in train.output and "Traceback" not in train.output
    assert main([*words, str(tmp_path / "run")]) == 0
    [record] = trials(tmp_path / "run")
    assert outcome(record) == outcome_alone(record, tmp_path / "alone")


@pytest.mark.parametrize(
    ("word", "hint"), [("epz=0.1", "eps"), ("steps=-1", "steps"), ("env=gym/Nope-v0", "Nope")]
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, capsys, word, hint):
    settings = dict(pair.split("=") for pair in ("agent=adaptive_q", "env=minatar/breakout", word))
    assert main(["train", *map("=".join, settings.items()), "--out", str(tmp_path / "run")]) == 2
    assert hint in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_network_that_is_refused_leaves_no_trial_behind(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def network(shape, outputs): return 'no network'")
    words = [*SETTINGS[:2], f"network={tmp_path}/mine.py:network", "--out", str(tmp_path / "run")]
    assert main(["train", *words]) == 2
    assert "torch.nn.Module" in capsys.readouterr().err and trials(tmp_path / "run") == []
